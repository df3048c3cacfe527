"""The engine: workers on any host, taken through shuffled blocks."""
