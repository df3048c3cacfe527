"""Minimal echo programs, written directly on each framework."""
