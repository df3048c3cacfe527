"""What runs inside a pinned process: one end of one trial."""
