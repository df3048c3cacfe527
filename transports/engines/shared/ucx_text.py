"""Reads which transports UCX uses from what it prints, since no call of its API says so."""

import math
import re

_LANE = re.compile(r"lane\[(\d+)\]:\s*\d+:(\w+)/(.*)")
_SHARED_MEMORY = ("sysv", "posix", "xpmem")
_UNITS = {"": 1, "K": 2**10, "M": 2**20, "G": 2**30, "T": 2**40}
_ROW = re.compile(r"\|\s*(\d+[KMGT]?)(?:\.\.(\d+[KMGT]?|inf))?\s*\|([^|]*)\|([^|]*)\|")
#: The words in the heading of each operation's table.
_HEADINGS = {
    "message": "tagged message",
    "GET": "remote memory read",
    "PUT": "remote memory write",
    "ADD": "atomic",
    "SWAP": "atomic",
}


def path_in(text: str, operation: str, size_bytes: int, mapped: bool = False) -> list[str]:
    """The transports for a "message", or for an Operation of that name, of this size.

    `mapped` says whether UCX has mapped the peer's region into this process.
    """
    if request := re.search(r"^operation: .* length \d+ (.*/.*)", text, re.MULTILINE):
        return _transports(request[1])
    if "|" in text:
        return _from_tables(text, _HEADINGS[operation], size_bytes)
    return _from_lanes(text, operation, size_bytes, mapped)


def tables_of(context: str, log: str) -> str:
    """The tables in a log that are those of one context's peers, and not of its own loopback."""
    tables = re.split(r"\| (?=\S+ \S+ cfg#)", log)
    return "".join(each for each in tables if re.match(rf"{re.escape(context)} (?!self)", each))


def _transports(text: str) -> list[str]:
    """Those in a text such as "50% on rc_mlx5/mlx5_0:1 and 50% on rc_mlx5/mlx5_1:1/path0"."""
    return list(dict.fromkeys(re.findall(r"(?<![\w/:.])([a-z]\w*)/", text)))


def _size(text: str) -> float:
    digits = text.rstrip("KMGT")
    return math.inf if text == "inf" else int(digits) * _UNITS[text[len(digits) :]]


def _from_tables(text: str, heading: str, size_bytes: int) -> list[str]:
    """From 1.16, UCX prints a table for each operation that it has made, with a row for each range
    of sizes. The row's last cell names the transports."""
    found: list[str] = []
    wanted = False
    for line in text.splitlines():
        if row := _ROW.search(line):
            if wanted and _size(row[1]) <= size_bytes <= _size(row[2] or row[1]):
                found = _transports(row[4])
        elif " by ucp_" in line or any(words in line for words in _HEADINGS.values()):
            wanted = heading in line
    return found


def _from_lanes(text: str, operation: str, size_bytes: int, mapped: bool) -> list[str]:
    """Earlier releases print the roles of their lanes, and the size at which rendezvous begins."""
    lanes = _LANE.findall(text)

    def having(role: str) -> list[str]:
        return [name for _, name, rest in lanes if re.search(rf" {role}(#\d+)?( |$)", rest)]

    if operation == "message":
        rendezvous = re.search(r" tag_send: .*?(\d+)\.\.<rndv>", text)
        large = rendezvous and size_bytes >= int(rendezvous[1])
        found = (having("rkey_ptr") or having("rma_bw") or having("am_bw")) if large else []
    else:
        direct = [name for number, name, _ in lanes if f" put[{number}]:" in text]
        usable = direct if operation in ("GET", "PUT") else having("amo")
        found = [name for name in usable if mapped or name not in _SHARED_MEMORY][:1]
    return list(dict.fromkeys(found or having("am")))
