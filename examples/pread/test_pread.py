from lanebench.transports.conformance import RegionConformance


class TestPread(RegionConformance):
    transport = "pread"
