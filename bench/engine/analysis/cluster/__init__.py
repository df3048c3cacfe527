"""What only a cluster's results have: links, ranks, and a collective to compare with."""
