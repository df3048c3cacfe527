"""The C core and its Python bindings."""
