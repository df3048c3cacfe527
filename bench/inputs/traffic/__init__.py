"""The traffic of a real program: its messages, joined into requests, and the files that hold it."""
