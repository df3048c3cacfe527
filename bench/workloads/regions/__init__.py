"""One-sided operations on the server's memory: `get`, `put`, `atomic` and `cas`."""
