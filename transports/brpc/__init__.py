"""Apache bRPC, through the adapter in native/brpc."""
