"""What every transport must do, as pytest tests. To run them on yours:

from lanebench.transports.conformance import Conformance

class TestMine(Conformance):
    transport = "mine"

A transport that has regions but no messages subclasses RegionConformance instead.
"""

from lanebench.transports.conformance.long_messages import LongMessages
from lanebench.transports.conformance.messages import Messages
from lanebench.transports.conformance.promises import Promises
from lanebench.transports.conformance.regions import RegionConformance
from lanebench.transports.conformance.serving import Serving

__all__ = ["Conformance", "RegionConformance"]


class Conformance(Messages, LongMessages, Promises, Serving, RegionConformance):
    pass
