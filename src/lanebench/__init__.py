"""Which transport, on which cores, for my workload, and where does the time go?"""

__version__ = "0.1.0"
