"""What the benchmarks share: timing a command, serving a folder on loopback, and printing a table."""

from __future__ import annotations

import contextlib
import os
import socket
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
ONLOOKER = os.environ.get("ONLOOKER", str(ROOT / "target/release/onlooker"))
TOOLS = Path(os.environ.get("SHARED", ROOT.parent / "shared")) / "tools"
# Generated inputs are kept here between runs.
INPUTS = Path(os.environ.get("BENCH_INPUTS", ROOT / "target/bench"))

Command = Sequence[str | Path]


@dataclass(frozen=True)
class Cost:
    seconds: float
    cpu_seconds: float
    mib: float


def measure(command: Command) -> Cost:
    """Runs `command`, which must succeed. GNU time reads its memory, as a child of ours would inherit our peak."""
    with tempfile.NamedTemporaryFile("r") as usage:
        timed = ["time", "--format", "%U %S %M", "--output", usage.name, *command]
        started = time.perf_counter()
        done = subprocess.run(timed, check=False, capture_output=True, text=True)
        seconds = time.perf_counter() - started
        if done.returncode:
            sys.exit(f"{command} exited {done.returncode}:\n{done.stdout[-2000:]}{done.stderr[-2000:]}")
        user, system, kib = map(float, usage.read().split())
    return Cost(seconds, user + system, kib / 1024)


def median(rounds: int, run: Callable[[], Cost]) -> Cost:
    costs = [run() for _ in range(rounds)]
    return Cost(
        statistics.median(cost.seconds for cost in costs),
        statistics.median(cost.cpu_seconds for cost in costs),
        max(cost.mib for cost in costs),
    )


def cached(name: str, write: Callable[[Path], object]) -> Path:
    """An input that `write` makes once."""
    path = INPUTS / name
    if not path.exists():
        INPUTS.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=INPUTS) as staging:
            write(Path(staging) / name)
            (Path(staging) / name).rename(path)
    return path


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return int(probe.getsockname()[1])


@contextlib.contextmanager
def serving(command: Command, port: int) -> Iterator[str]:
    """Keeps a server running, and yields its URL once it listens."""
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as server:
        try:
            deadline = time.monotonic() + 60
            while not listens(port):
                if server.poll() is not None or time.monotonic() > deadline:
                    sys.exit(f"{command} did not start")
                time.sleep(0.02)
            yield f"http://127.0.0.1:{port}"
        finally:
            server.terminate()


def listens(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def table(header: Sequence[str], rows: Sequence[Sequence[str]]) -> None:
    """In Markdown, as docs/performance.md has them."""
    for row in [header, ["---"] * len(header), *rows]:
        print("| " + " | ".join(row) + " |")
    print(flush=True)
