"""`replay` plays a user's trace of requests and replies."""
