"""The transport interface and its implementations."""
