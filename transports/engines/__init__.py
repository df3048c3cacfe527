"""Lanes over the transfer engines that people deploy. Each uses only the plug-in interface."""
