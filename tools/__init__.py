"""What people touch: the command line, reports, the RDMA lab and comparisons."""
