"""Runs the benchmarks that are named, or all of them."""

import argparse
import importlib
import pkgutil
import sys

import benchmarks
from benchmarks.harness import Bench
from lanebench.bench.engine.plan.catalogue import CPUS
from lanebench.bench.host.topology import Topology
from lanebench.errors import UnavailableError


def main() -> None:
    found = [module.name for module in pkgutil.iter_modules(benchmarks.__path__)]
    names = [name for name in found if name != "harness" and not name.startswith("_")]
    parser = argparse.ArgumentParser(prog="make peers PEERS=", description=benchmarks.__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help=", ".join(names))
    parser.add_argument("--rounds", type=int, default=9)
    parser.add_argument("--runs", type=int, help="for the benchmarks that count wrong verdicts")
    parser.add_argument("--cpus", metavar="CLIENT,SERVER")
    arguments = parser.parse_args()
    for name in set(arguments.names) - set(names):
        parser.error(f"there is no benchmark {name!r}; use {', '.join(names)}")
    pair = Topology.read().default_pair()
    if arguments.cpus:
        (client,), (server,) = CPUS.read(arguments.cpus)[0]
        pair = client, server
    bench = Bench(pair, arguments.rounds, arguments.runs)
    for name in arguments.names or names:
        try:
            importlib.import_module(f"{benchmarks.__name__}.{name}").run(bench)
        except UnavailableError as error:
            bench.skip(name, error)
    if missed := [each.name for each in bench.outcomes if not each.met]:
        sys.exit(f"Missed, or not measured: {'; '.join(missed)}")


if __name__ == "__main__":
    main()
