"""The setting that key files and traces share: whether the first row is a header."""

from dataclasses import replace

from lanebench.settings import SWITCH, Role, Setting

# Unlike a switch it takes a value, because leaving it out is a third choice.
_YES_OR_NO = replace(SWITCH, metavar="yes|no", show=lambda said: "yes" if said else "no")

HEADER = Setting(
    "header",
    _YES_OR_NO,
    "Whether the first row of --keys or --trace is a header, where it could be either.",
    role=Role.CASE | Role.READING,
    many=False,
)
