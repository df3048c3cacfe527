"""What is measured and how: plans, the driver, workloads, statistics and records."""
