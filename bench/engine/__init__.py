"""Plans, runs, records and analyses cases. It knows no workload by name."""
