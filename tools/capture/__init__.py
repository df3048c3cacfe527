"""Recording traffic: from outside a program (watch.py), or from inside it (the other files)."""
