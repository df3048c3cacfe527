"""`make test-gpu`: runs all that needs a GPU, and writes the outcome to the named file."""

import subprocess
import sys
from pathlib import Path

from device_support import lack_of_gpu

PYTHON = [sys.executable, "-m"]
ABOUT = [
    ["git", "describe", "--always", "--dirty"],
    [*PYTHON, "torch.utils.collect_env"],
    ["nvidia-smi", "topo", "-m"],
    ["ucx_info", "-v"],
]
TESTS = [*PYTHON, "pytest", "-m", "gpu", "-v", "--tb=short"]
MEASUREMENTS = [
    [*PYTHON, "benchmarks", "gpu", "--rounds", "5"],
    [*PYTHON, "lanebench", "run", "--buffers", "cuda", "--transport", "shm", "--details"],
]
LONGEST_STEP_S = 3600


def record(command, report):
    """Runs the command with its output in the report, and returns whether it succeeded."""
    for file in (sys.stdout, report):
        print(f"$ {' '.join(command)}", file=file, flush=True)
    try:
        done = subprocess.run(command, stdout=report, stderr=report, timeout=LONGEST_STEP_S)
        outcome = done.returncode
    except (OSError, subprocess.TimeoutExpired) as error:
        outcome = error
    print(f"(it ended with: {outcome})\n", file=report, flush=True)
    return outcome == 0


def main(path):
    if reason := lack_of_gpu():
        sys.exit(f"Nothing was run: this {reason}.")
    with path.open("w") as report:
        for command in ABOUT:
            record(command, report)
        passed = record(TESTS, report)
        for command in MEASUREMENTS:
            record(command, report)
    print(f"The GPU tests {'passed' if passed else 'failed'}. Please send back {path}.")
    sys.exit(not passed)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
