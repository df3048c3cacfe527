"""What the workloads that play a user's trace have in common."""
