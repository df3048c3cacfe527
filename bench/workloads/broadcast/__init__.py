"""`broadcast` sends each message from one writer to many readers."""
