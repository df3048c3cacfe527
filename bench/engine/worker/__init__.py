"""What runs inside a pinned process: its part in each case of one trial."""
