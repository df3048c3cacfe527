"""One-sided operations on the server's memory: `get`, `put` and `atomic`."""
