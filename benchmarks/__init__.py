"""`make peers`: lanebench measured beside other tools, and against its own targets.

Each module here is one benchmark, which is found by its file name and has a function
`run(bench: Bench) -> None`. `harness`, and modules whose names start with `_`, are what they share.
"""
