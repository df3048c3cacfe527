"""Runs the comparisons that are named, or all of them."""

import argparse
import importlib
import pkgutil

from lanebench.bench.settings import read_settings
from lanebench.bench.topology import Topology
from lanebench.errors import UnavailableError
from lanebench.tools import peers
from lanebench.tools.peers.harness import Bench


def main() -> None:
    found = [module.name for module in pkgutil.iter_modules(peers.__path__)]
    names = [name for name in found if name != "harness" and not name.startswith("_")]
    parser = argparse.ArgumentParser(prog="make peers PEERS=", description=peers.__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help=", ".join(names))
    parser.add_argument("--rounds", type=int, default=9)
    parser.add_argument("--cpus", metavar="CLIENT,SERVER")
    arguments = parser.parse_args()
    for name in set(arguments.names) - set(names):
        parser.error(f"there is no comparison {name!r}; use {', '.join(names)}")
    pair = read_settings({"cpus": arguments.cpus}).get("cpus") or Topology.read().default_pair()
    bench = Bench(pair, arguments.rounds)
    for name in arguments.names or names:
        try:
            importlib.import_module(f"{peers.__name__}.{name}").run(bench)
        except UnavailableError as error:
            bench.skip(name, error)


if __name__ == "__main__":
    main()
