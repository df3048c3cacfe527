"""Regions over the Mooncake Transfer Engine, through its Python package."""
