"""Plain messages: `pingpong` answers each one, and `stream` sends them one way."""
