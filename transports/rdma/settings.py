"""The rdma transport's own settings, from flags, a URL's query or the peer."""

from collections.abc import Mapping
from dataclasses import dataclass, fields, replace
from typing import Any

from lanebench.errors import ConfigurationError
from lanebench.native.verbs import MAX_QPS
from lanebench.transports.rdma.devices import MTUS_BYTES
from lanebench.transports.rdma.protocol import VERBS

_RANGES = {
    "ib_port": range(1, 256),
    "gid_index": range(256),
    "qps": range(1, MAX_QPS + 1),
    "tclass": range(256),
    "sl": range(16),
}
_CHOICES = {"verb": VERBS, "loop": ("native", "python"), "mtu": MTUS_BYTES}
_TRUTHS = dict.fromkeys(("", "1", "true", "yes", "on"), True)
_TRUTHS |= dict.fromkeys(("0", "false", "no", "off"), False)
#: An end that leaves one of these out takes the other end's.
_SHARED = ("verb", "qps", "tclass", "sl")


@dataclass(frozen=True)
class Settings:
    """None means automatic."""

    verb: str | None = None
    device: str | None = None
    ib_port: int | None = None
    gid_index: int | None = None
    mtu: int | None = None
    qps: int | None = None
    tclass: int | None = None
    sl: int | None = None
    relaxed_ordering: bool = False
    loop: str | None = None

    @classmethod
    def parse(cls, values: Mapping[str, Any]) -> "Settings":
        given = {name: values[name] for name in NAMES if values.get(name) is not None}
        return cls(**{name: _value(name, str(value)) for name, value in given.items()})

    def shared(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in _SHARED}

    def agree(self, theirs: Mapping[str, Any]) -> "Settings":
        """Ours, with the gaps filled from the peer's `shared()`."""
        far = Settings.parse({name: theirs.get(name) for name in _SHARED}).shared()
        ours = {name: value for name, value in self.shared().items() if value is not None}
        for name in ("verb", "qps"):
            if name in ours and far[name] not in (None, ours[name]):
                raise ConfigurationError(
                    f"one end asks for {name}={ours[name]}, and the other for {far[name]}.",
                    "Give both the same, or set it at one end only.",
                )
        return replace(self, **(far | ours))


NAMES = tuple(field.name for field in fields(Settings))


def _value(name: str, text: str) -> Any:
    if name == "device":
        return text
    allowed: Mapping[str, Any]
    if name == "relaxed_ordering":
        allowed, remedy = _TRUTHS, "Use true or false."
    elif span := _RANGES.get(name):
        allowed, remedy = {str(n): n for n in span}, f"Use {span[0]} to {span[-1]}."
    else:
        allowed = {str(choice): choice for choice in _CHOICES[name]}
        remedy = f"Use one of {', '.join(allowed)}."
    if text.lower() not in allowed:
        raise ConfigurationError(f"rdma's {name} cannot be {text!r:.40}.", remedy)
    return allowed[text.lower()]
