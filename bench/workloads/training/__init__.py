"""Summing gradients, through parameter servers (`pushpull`) or among the workers (`allreduce`)."""
