"""Regions over NIXL, through its Python package."""
