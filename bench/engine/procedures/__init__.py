"""A procedure decides which blocks a case plays next, and makes a result of what they show."""
