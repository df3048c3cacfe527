"""What several workloads are built from. It imports none of them."""
