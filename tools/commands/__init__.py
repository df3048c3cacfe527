"""One module for each command, with a `register(app)` function.

`--help` imports them all, so each imports what does the work inside its command.
"""
