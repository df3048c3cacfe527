"""Ways to look at a record. Each is a pure function of it."""
