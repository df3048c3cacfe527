"""What `lanebench perftest` needs to run rdma and perftest in turns between two hosts."""
