"""From measurements to typed results, and their files."""
