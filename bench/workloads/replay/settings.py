"""The settings that only `replay` has, and what it knows of a captured program."""

from dataclasses import replace

from lanebench.bench.engine.case import MAX_LINKS
from lanebench.settings import COUNT, TEXT, Role, Setting

#: A case has this if it plays the trace as the program that made it, over so many lanes. Any other
#: case sends the trace's messages over one lane, to a server that takes one at a time.
LANES = Setting[int | None](
    "trace_lanes", COUNT, "", limits=(1, MAX_LINKS), role=Role.CASE, label="{} connection{s}"
)
#: The lane that stands for the transport which the program used, if the trace says which that was.
OWN_TRANSPORT = Setting[str | None](
    "own_transport", replace(TEXT, metavar="NAME"), "", role=Role.CASE, label="captured on {}"
)
