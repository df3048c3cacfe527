"""`lanebench cluster`: workers and servers on many hosts, under MPI."""

import functools
import os
import shlex
import sys
from typing import TYPE_CHECKING

import typer

from lanebench.bench.engine.plan.cluster import known_settings
from lanebench.tools.flags import Details, Json, MeasuringCommand, typed, with_settings
from lanebench.units import printable

if TYPE_CHECKING:
    from lanebench.bench.engine.run.ranks import Ranks


def register(app: typer.Typer) -> None:
    app.command(cls=MeasuringCommand)(cluster)


@with_settings(known_settings())
def cluster(as_json: Json = False, details: Details = False, **flags: object) -> None:
    """Measure workers and parameter servers on many hosts.

    Start it with mpiexec or srun, one rank for each worker and server: mpiexec -n 4 lanebench ...
    """
    from lanebench.bench.engine.plan.given import Given
    from lanebench.bench.engine.run.ranks import take_part

    read = functools.partial(Given, typed(flags), known_settings())
    raise typer.Exit(take_part(read, functools.partial(_conduct, as_json, details)))


def _conduct(as_json: bool, details: bool, ranks: "Ranks") -> int:
    from lanebench.bench.engine.cluster import ClusterRun
    from lanebench.bench.engine.run.starters import starter
    from lanebench.errors import LanebenchError
    from lanebench.tools.exits import complain
    from lanebench.tools.measuring import carry_out

    try:
        ranks.reach()
        this = ClusterRun(ranks)
        this.claim_folder()
    except (LanebenchError, OSError, MemoryError) as error:
        return complain(error)
    if starter().feigns_terminal:
        os.environ["NO_COLOR"] = "1"
        # Said first, since after Ctrl-C it passes nothing on.
        out = str(this.record().out)
        text = (
            f"{starter().name} can drop standard output. The results will be in {out}/run.json: "
            f"lanebench report {shlex.quote(out)}"
        )
        print(printable(text), file=sys.stderr, flush=True)
    return carry_out(this, as_json, details)
