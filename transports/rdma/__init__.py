"""RDMA over real verbs, through pyverbs."""
