"""What the monitor costs its machine: CPU, requests, fsyncs and bytes written. Arguments pick parts by name."""

from __future__ import annotations

import contextlib
import json
import os
import subprocess
import sys
import tempfile
import time
import urllib.request
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import astuple, dataclass
from pathlib import Path

import inputs
from harness import ONLOOKER, Command, free_port, serving, table

from monitor import Watch, nginx, size_of

SYNCS = "fsync,fdatasync,syncfs,sync"


@dataclass(frozen=True)
class Used:
    cpu_seconds: float
    requests: float
    fsyncs: float
    written_bytes: float

    def since(self, earlier: Used, polls: int = 1) -> Used:
        return Used(*((now - then) / polls for now, then in zip(astuple(self), astuple(earlier), strict=True)))

    def cells(self) -> list[str]:
        kilobytes = self.written_bytes / 1000
        written = f"{kilobytes:,.0f} KB" if kilobytes < 5000 else f"{kilobytes / 1000:,.0f} MB"
        return [f"{self.cpu_seconds * 1000:,.0f} ms", f"{self.requests:,.0f}", f"{self.fsyncs:,.1f}", written]


class Running:
    """A process, and the logs of its syncs and of the requests that it makes."""

    def __init__(self, pid: int, work: Path) -> None:
        self.process, self.work = Path(f"/proc/{pid}"), work

    def used(self) -> Used:
        ticks = sum(map(int, (self.process / "stat").read_text().rpartition(")")[2].split()[11:13]))
        counters = dict(line.split(": ") for line in (self.process / "io").read_text().splitlines())
        syncs = self.work / "syncs"
        return Used(
            ticks / os.sysconf("SC_CLK_TCK"),
            (self.work / "requests").read_text().count("\n"),
            syncs.read_text().count("(") if syncs.exists() else 0,
            int(counters["write_bytes"]),
        )

    def peak_mib(self) -> float:
        return int((self.process / "status").read_text().split("VmHWM:")[1].split()[0]) / 1024


@contextlib.contextmanager
def running(command: Command, work: Path, sync_ms: int | None = None) -> Iterator[Running]:
    """With `sync_ms`, strace counts each sync and makes it that much slower."""
    tracer = ["strace", "-D", "-f", "-qq", "--seccomp-bpf", "-e", f"trace={SYNCS}", "-o", str(work / "syncs")]
    slower = ["-e", f"inject={SYNCS}:delay_exit={sync_ms}ms"] if sync_ms else []
    prefix = [] if sync_ms is None else [*tracer, *slower]
    with subprocess.Popen([*prefix, *command], stderr=subprocess.DEVNULL) as process:
        try:
            yield Running(process.pid, work)
        finally:
            process.terminate()


def wait_until(condition: Callable[[], bool], pause: float = 0.05) -> None:
    deadline = time.monotonic() + 900
    while not condition():
        if time.monotonic() > deadline:
            sys.exit("the monitor did not get there")
        time.sleep(pause)


def polls(state: Path) -> int:
    status = state / "status.json"
    return int(json.loads(status.read_text())["polls"]["finished"]) if status.exists() else 0


def after_poll(monitor: Running, state: Path, number: int) -> Used:
    wait_until(lambda: polls(state) >= number)
    time.sleep(0.2)
    return monitor.used()


def idle() -> None:
    rows = []
    for name, log, count, every, has_witness in [
        ("8 tenants", inputs.tracekit_log(1_000), 40, "0.5", False),
        ("8 tenants, and a witness", inputs.tracekit_log(1_000), 40, "0.5", True),
        ("50,000 tenants", inputs.one_run_each(50_000), 3, "15", False),
    ]:
        with tempfile.TemporaryDirectory() as work, nginx(log, requests=Path(work) / "requests") as url:
            witness = json.loads((log / "trust.json").read_text())["witnesses"][0]["vkey"]
            watch = Watch(ONLOOKER, url, log, work, *(["--witness", f"{witness}@{url}"] if has_witness else []))
            watch.poll()
            first = polls(watch.state) + 1
            with running([*watch.command, "--every", every], Path(work), sync_ms=0) as monitor:
                before = after_poll(monitor, watch.state, first)
                used = after_poll(monitor, watch.state, first + count).since(before, count)
        rows.append([name, *used.cells()])
    table(["An idle poll", "CPU", "Requests", "Fsyncs", "Written"], rows)


def catch_up_row(name: str, log: Path) -> list[str]:
    with tempfile.TemporaryDirectory() as work, nginx(log, requests=Path(work) / "requests") as url:
        watch = Watch(ONLOOKER, url, log, work)
        with running([*watch.command, "--every", "1h"], Path(work)) as monitor:
            used, peak = after_poll(monitor, watch.state, 1), monitor.peak_mib()
        store = (watch.state / "monitor.db").stat().st_size
    cpu, requests, _, written = used.cells()
    return [name, cpu, requests, written, f"{store / 1e6:,.0f} MB", f"{peak:.0f} MiB"]


def catch_up() -> None:
    logs = {"100,000 open runs": inputs.open_runs(100_000), "50,000 tenants": inputs.one_run_each(50_000)}
    table(["Catch-up", "CPU", "Requests", "Written", "Store", "Memory"], [catch_up_row(*row) for row in logs.items()])


def most_tenants() -> None:
    row = catch_up_row("200,000 tenants", inputs.one_run_each(200_000))
    table(["Catch-up", "CPU", "Requests", "Written", "Store", "Memory"], [row])


def is_ready(port: int) -> bool:
    with contextlib.suppress(OSError):
        return bool(urllib.request.urlopen(f"http://127.0.0.1:{port}/readyz").status == 200)
    return False


def node() -> None:
    log, port, count = inputs.tracekit_log(1_000), free_port(), 1000
    with tempfile.TemporaryDirectory() as folder, nginx(log, requests=Path(folder) / "requests") as url:
        work, keys = Path(folder), f'log = "{url}"\nlog-key = "{(log / "log.vkey").read_text().strip()}"\n'
        monitors = "".join(f'[monitor.log-{number}]\n{keys}every = "20s"\n' for number in range(count))
        (work / "onlooker.toml").write_text(f'state = "state"\nlisten = "127.0.0.1:{port}"\n{monitors}')
        command: Command = [ONLOOKER, "run", "--config", work / "onlooker.toml"]

        def all_polls() -> int:
            return sum(polls(path.parent) for path in work.glob("state/*/*/monitor.db"))

        with running(command, work):
            wait_until(lambda: len(list(work.glob("state/*/*/report.json"))) == count, pause=2)
        started = time.monotonic()
        with running(command, work, sync_ms=10) as process:
            wait_until(lambda: is_ready(port))
            ready = time.monotonic() - started
            time.sleep(20)
            before, polls_before = process.used(), all_polls()
            time.sleep(60)
            used = process.used().since(before, all_polls() - polls_before)
    daily = f"{used.written_bytes * count * 1440 / 1e9:.0f} GB"
    table(["A node, 10 ms an fsync", "Ready in", "Written a day"], [["1,000 idle logs", f"{ready:.1f} s", daily]])


def auditors() -> None:
    def fetch(url: str) -> int | None:
        """The bytes that one reader at 80 Mbit/s got, or None if it was cut off."""
        curl = ["curl", "--silent", "--fail", "--compressed", "--limit-rate", "10M", "--output", os.devnull]
        done = subprocess.run([*curl, "--write-out", "%{size_download}", url], check=False, capture_output=True)
        return None if done.returncode else int(done.stdout)

    log, port = inputs.one_run_each(20_000), free_port()
    with tempfile.TemporaryDirectory() as work, nginx(log) as url:
        watch = Watch(ONLOOKER, url, log, work)
        watch.poll()
        with serving([*watch.command, "--listen", f"127.0.0.1:{port}"], port) as served, ThreadPoolExecutor(16) as pool:
            sizes = list(pool.map(fetch, [f"{served}/statement.json"] * 16))
        folder = size_of(watch.state / "public") / 1e6
    sent = max(size or 0 for size in sizes) / 1e6
    row = ["20,000 tenants", str(sizes.count(None)), f"{sent:.1f} MB", f"{folder:.0f} MB"]
    table(["16 readers of the statement", "Cut off", "Sent to each", "Public folder"], [row])


if __name__ == "__main__":
    for part in (idle, catch_up, most_tenants, node, auditors):
        if part.__name__ in sys.argv[1:] or len(sys.argv) == 1:
            part()
