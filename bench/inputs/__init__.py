"""Readers for the files that users bring: keys, traces and jobs."""
