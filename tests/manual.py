"""Runs the commands that the pages in docs/jobs show, and pastes their output into the pages.

    python tests/manual.py [PAGE ...]

runs each command of a `console` block at full size, and replaces the output below it, in the
README too. test_manual.py runs the same commands made small.

The commands of a page run in order, in one temporary folder. Those of `sh` blocks show no output,
so they are always made small. One that ends in `&` runs until the page is done. A `python` block
that begins with a comment such as `# server.py` is saved under that name.
"""

import contextlib
import os
import re
import signal
import socket
import subprocess
import sys
import tempfile
from pathlib import Path

import psutil
from support import ROOT, until

PAGES = sorted((ROOT / "docs" / "jobs").glob("*.md"))
README = ROOT / "README.md"

BLOCK = re.compile(r"^```(\w*)\n(.*?)^```$", re.MULTILINE | re.DOTALL)
_LINE = r"((?:.*\\\n)*.+)\n"
#: These install something, or need real verbs at both ends. test_perftest_command.py runs perftest.
_NEVER_RUN = re.compile(r"apt-get install|pip install|lanebench perftest")
#: This boots a lab of its own, so it runs only for its output. test_lab_run.py tests it.
_ONLY_AT_FULL_SIZE = "lanebench lab run"
_MEASURES = re.compile(r"lanebench (run|sweep)\b")
_SMALL = " --repeat 1 --duration 2ms --warmup 2ms --timeout 60s"


def commands_in(language, text):
    prompt = {"sh": "", "console": r"\$ "}.get(language)
    return [] if prompt is None else re.findall(f"^{prompt}{_LINE}", text, re.MULTILINE)


def shown_commands(page):
    """The commands whose output the page shows."""
    blocks = BLOCK.findall(page.read_text())
    return [each for block in blocks if block[0] == "console" for each in commands_in(*block)]


def run_page(page, folder, full_size=False):
    """Run a page's commands, and return the output of each by its text on the page."""
    outputs = {}
    with contextlib.ExitStack() as servers:
        shell = _Shell(folder, servers)
        for language, text in BLOCK.findall(page.read_text()):
            if language == "python" and (name := re.match(r"# (\w+\.py)\n", text)):
                (folder / name[1]).write_text(shell.localised(text))
            small = not (full_size and language == "console")
            for command in commands_in(language, text):
                if not (_NEVER_RUN.search(command) or (small and _ONLY_AT_FULL_SIZE in command)):
                    outputs[command] = shell.run(command, small)
    return outputs


def pasted(text, outputs):
    """The page's text with new output in each `console` block whose commands were run."""

    def block(match):
        commands = commands_in(*match.groups())
        if match[1] != "console" or not all(each in outputs for each in commands):
            return match[0]
        return "```console\n" + "".join(f"$ {it}\n{outputs[it]}" for it in commands) + "```"

    return BLOCK.sub(block, text)


class _Shell:
    """Stands in for the reader's machines: both nodes are loopback, and ports are free ones."""

    def __init__(self, folder, servers):
        self._folder, self._servers = folder, servers
        with socket.create_server(("127.0.0.1", 0)) as free:
            self._port = str(free.getsockname()[1])
        for name in ("v1", "v2"):
            (folder / name).symlink_to(sys.prefix)
        path = f"{Path(sys.executable).parent}:{os.environ['PATH']}"
        self._options = {"cwd": folder, "env": os.environ | {"PATH": path, "COLUMNS": "100"}}

    def localised(self, text):
        for shown, here in {
            "sudo ": "",
            "7379": self._port,
            "--bind 0.0.0.0": f"--bind 127.0.0.1 --port {self._port}",
            "--peer node-b": f"--peer 127.0.0.1:{self._port}",
            "rdma,tcp": "tcp",
            "mylane": "shm",
            "shm://demo": f"shm://demo-{self._port}",
        }.items():
            text = text.replace(shown, here)
        return text

    def run(self, shown, small):
        command = self.localised(re.sub(r" +# .*", "", shown))
        if command.endswith("&"):
            self._start(command.removesuffix("&"))
            return ""
        if small:
            command = command.replace("--duration 3s", "--duration 1s")
            command += _SMALL * bool(_MEASURES.search(command))
        done = subprocess.run(
            ["bash", "-c", command], capture_output=True, text=True, timeout=280, **self._options
        )
        said = f"{command}\nexited {done.returncode}:\n{done.stdout}{done.stderr}"
        assert _ended_well(command, done, small) and "Traceback" not in done.stderr, said
        return self._neutral(done.stdout or done.stderr)

    def _start(self, command):
        quiet = {"stdout": subprocess.DEVNULL, "start_new_session": True}
        server = self._servers.enter_context(
            subprocess.Popen(["bash", "-c", f"exec {command}"], **quiet, **self._options)
        )
        self._servers.callback(_end, server)
        if f"--port {self._port}" in command:
            until(lambda: server.poll() is not None or self._listens(server))
            assert server.poll() is None, f"{command} exited {server.returncode}"

    def _listens(self, server):
        sockets = psutil.Process(server.pid).net_connections("tcp")
        return any(each.status == psutil.CONN_LISTEN for each in sockets)

    def _neutral(self, output):
        output = output.replace(f"{self._folder}/", "").replace(str(ROOT), "lanebench")
        output = re.sub(rf"\b{re.escape(socket.gethostname())}\b", "node-a", output)
        output = re.sub(rf"\b{self._port}\b", "7379", output)
        return "".join(f"{line.rstrip()}\n" for line in output.strip("\n").splitlines())


def _ended_well(command, done, small):
    """At full size a verdict must be the one that the page expects. A small run may give any."""
    if small and re.search("--require|--fail-over", command):
        return done.returncode in (0, 2, 3) and bool(re.search("PASS|FAIL", done.stdout))
    return done.returncode == (3 if "--inject" in command else 0)


def _end(server):
    if server.poll() is None:
        os.killpg(server.pid, signal.SIGKILL)


def main(pages):
    for page in pages:
        print(f"Running the commands of {page.name}.", flush=True)
        with tempfile.TemporaryDirectory() as folder:
            outputs = run_page(page, Path(folder), full_size=True)
        shown = {command: outputs[command] for command in shown_commands(page)}
        for each in (page, README):
            each.write_text(pasted(each.read_text(), shown))


if __name__ == "__main__":
    main([Path(each) for each in sys.argv[1:]] or PAGES)
