"""`links` measures every link of a cluster, and names those that stand out."""
