"""The monitor's catch-up and its idle polls, beside `tracekit monitor`. Arguments pick parts by name."""

from __future__ import annotations

import contextlib
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
import urllib.request
from collections.abc import Iterator
from pathlib import Path

import inputs
from harness import ONLOOKER, Command, Cost, free_port, measure, median, serving, table

SURFACES = ["`/report.json?size=N`", "Status page", "`/metrics`"]


def signer_like(log: Path, delay: float = 0) -> contextlib.AbstractContextManager[str]:
    port = free_port()
    return serving([sys.executable, Path(__file__).with_name("signer_like.py"), str(port), log, str(delay)], port)


@contextlib.contextmanager
def nginx(log: Path, rules: str = "", requests: Path | None = None) -> Iterator[str]:
    port = free_port()
    with tempfile.TemporaryDirectory() as work:
        paths = "".join(f"{kind}_temp_path {work};" for kind in ["client_body", "proxy", "fastcgi", "uwsgi", "scgi"])
        site = f"listen 127.0.0.1:{port}; root {log}; {rules}"
        server = f"access_log {requests or 'off'}; sendfile on; {paths} server {{ {site} }}"
        config = Path(work) / "nginx.conf"
        config.write_text(f"daemon off; master_process off; pid {work}/pid; events {{}} http {{ {server} }}")
        with serving(["nginx", "-e", "stderr", "-c", config], port) as url:
            yield url


class Watch:
    """One monitor program on one log."""

    def __init__(self, program: str, url: str, log: Path, work: str, *flags: str) -> None:
        self.state = Path(work) / Path(program).name
        key = (log / "log.vkey").read_text().strip()
        self.command: Command = [program, "monitor", "--log", url, "--log-key", key, "--state", self.state, *flags]

    def poll(self) -> Cost:
        return measure([*self.command, "--once"])

    def catch_up(self) -> Cost:
        shutil.rmtree(self.state, ignore_errors=True)
        subprocess.run(["sync"], check=True)
        return self.poll()


def size_of(folder: Path) -> int:
    return sum(path.stat().st_size for path in folder.rglob("*") if path.is_file())


def beside_tracekit() -> None:
    rows = []
    for records, delay in [(1_000, 0), (200_000, 0), (50_000, 0.05)]:
        log = inputs.tracekit_log(records)
        with signer_like(log, delay) as url, tempfile.TemporaryDirectory() as work:
            ours, theirs = (Watch(program, url, log, work) for program in (ONLOOKER, "tracekit"))
            pairs = {"catch-up": (median(3, ours.catch_up), median(3, theirs.catch_up))}
            if records == 200_000:
                pairs["a poll with nothing new"] = (median(5, ours.poll), median(3, theirs.poll))
        for work_done, (us, them) in pairs.items():
            name = f"{records:,} records, {work_done}" + (f", {delay * 1000:.0f} ms a request" if delay else "")
            cells = [f"{cost.seconds:.2f} s, {cost.mib:,.0f} MiB" for cost in (us, them)]
            rows.append([name, *cells, f"{them.seconds / us.seconds:.1f}x"])
    table(["Work", "onlooker", "`tracekit monitor`", "Ratio"], rows)


def growth() -> None:
    logs = {
        "200,000 records": (inputs.tracekit_log(200_000), 200_000),
        "2,000,000 records": (inputs.tracekit_log(2_000_000), 2_000_000),
        "200,000 records, 10,000 tenants": (inputs.tracekit_log(200_000, 10_000), 200_000),
        "2,000,000 records, 10,000 tenants": (inputs.tracekit_log(2_000_000, 10_000), 2_000_000),
        "600 records of 1 MiB": (inputs.large_records(600), 600),
    }
    rows = []
    for name, (log, records) in logs.items():
        with nginx(log) as url, tempfile.TemporaryDirectory() as work:
            watch = Watch(ONLOOKER, url, log, work)
            cost, idle = median(1 if records > 1e6 else 3, watch.catch_up), median(3, watch.poll)
            per_byte, state = cost.seconds * 1e9 / size_of(log), size_of(watch.state) / records
        cells = [f"{cost.seconds:.1f} s", f"{per_byte:.1f} ns", f"{cost.mib:.0f} MiB", f"{state:.0f} B"]
        rows.append([name, *cells, f"{idle.seconds * 1000:,.0f} ms"])
    table(["Log", "Catch-up", "A byte served", "Memory", "State a record", "Idle poll"], rows)


def tiles() -> None:
    rows = []
    for entries in (10_000, 5_000_000):
        log = inputs.tiled_log(entries)
        with nginx(log) as url, tempfile.TemporaryDirectory() as work:
            cost = median(3, Watch(ONLOOKER, url, log, work, "--kind", "tlog-tiles").catch_up)
        rows.append([f"{entries:,}", f"{cost.seconds:.2f} s", f"{entries / cost.seconds:,.0f}", f"{cost.mib:.0f} MiB"])
    table(["Entries", "Catch-up", "Entries a second", "Memory"], rows)


def latency(url: str) -> str:
    times = []
    for _ in range(50):
        started = time.perf_counter()
        urllib.request.urlopen(url).read()
        times.append(time.perf_counter() - started)
    return f"{statistics.median(times) * 1000:.1f} ms"


def surfaces() -> None:
    rows = []
    for records, caught_up in [(1_000, True), (2_000_000, True), (2_000_000, False)]:
        log, port = inputs.tracekit_log(records), free_port()
        with nginx(log) as url, tempfile.TemporaryDirectory() as work:
            watch = Watch(ONLOOKER, url, log, work)
            if caught_up:
                watch.poll()
            with serving([*watch.command, "--listen", f"127.0.0.1:{port}"], port) as served:
                sized = latency(f"{served}/report.json?size={records // 3}") if caught_up else "none yet"
                name = f"{records:,} records" + ("" if caught_up else ", during catch-up")
                rows.append([name, sized, latency(served), latency(f"{served}/metrics")])
    table(["Log", *SURFACES], rows)


def many_logs() -> None:
    log, port = inputs.tracekit_log(1_000), free_port()
    with nginx(log) as url, tempfile.TemporaryDirectory() as work:
        keys = f'log = "{url}"\nlog-key = "{(log / "log.vkey").read_text().strip()}"\n'
        monitors = "".join(f"[monitor.log-{number}]\n{keys}" for number in range(1000))
        config = Path(work) / "onlooker.toml"
        config.write_text(f'state = "state"\nlisten = "127.0.0.1:{port}"\n{monitors}')
        with serving([ONLOOKER, "run", "--config", config], port) as served:
            deadline = time.monotonic() + 300
            while len(list(Path(work).glob("state/**/public/report.json"))) < 1000:
                if time.monotonic() > deadline:
                    sys.exit("not every log was checked")
                time.sleep(2)
            times = [latency(served + path) for path in ["/logs/log-7/report.json?size=300", "/", "/metrics"]]
    table(["Log", *SURFACES], [["A node with 1,000 logs", *times]])


if __name__ == "__main__":
    for part in (beside_tracekit, growth, tiles, surfaces, many_logs):
        if part.__name__ in sys.argv[1:] or len(sys.argv) == 1:
            part()
