"""Messages and regions over libfabric, in C."""
