"""What the timed loops do with each message."""
