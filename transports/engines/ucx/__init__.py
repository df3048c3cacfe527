"""Messages and regions over UCX, in C."""
