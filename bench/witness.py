"""The witness beside Sunlight, and its start and throughput as the logs grow. Arguments pick parts by name."""

from __future__ import annotations

import base64
import contextlib
import functools
import hashlib
import http.client
import json
import shlex
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from harness import ONLOOKER, TOOLS, cached, free_port, serving, table

ROUNDS = 7
REQUESTS = 20_000


@functools.cache
def witness_load() -> Path:
    peers = subprocess.run([TOOLS / "witness-bench", "install"], check=True, capture_output=True, text=True).stdout
    return Path(peers.strip()).parents[2] / "target/release/witness-load"


def log_list(logs: int) -> Path:
    def write(path: Path) -> None:
        with path.open("w") as out:
            subprocess.run([witness_load(), "logs", "--logs", str(logs)], check=True, stdout=out)

    return cached(f"witness-logs-{logs}.txt", write)


def load(url: str, logs: int, requests: int) -> dict[str, float]:
    command = [str(witness_load()), "run", "--url", url, "--logs", str(logs), "--requests", str(requests)]
    done = subprocess.run([*command, "--connections", "64"], check=True, capture_output=True, text=True)
    report: dict[str, float] = json.loads(done.stdout)
    return report


@contextlib.contextmanager
def witness(state: Path, logs: int) -> Iterator[tuple[str, float]]:
    """Yields the URL, and the seconds from launch to the first cosignature."""
    port, listing = free_port(), log_list(logs)
    flags = ["--state", str(state), "--name", "witness.example/bench", "--listen", f"127.0.0.1:{port}"]
    started = time.perf_counter()
    with serving([ONLOOKER, "witness", *flags, "--logs", listing], port) as url:
        load(url, logs, 1)
        yield url, time.perf_counter() - started


def peer() -> None:
    for shape in ["busy", "wide", "single"]:
        command = ["compare", "--command", shlex.join([ONLOOKER, "witness"]), "--shape", shape]
        subprocess.run([TOOLS / "witness-bench", *command], check=True)
        print(flush=True)


def scale() -> None:
    sizes = [1_000, 40_000, 1_000_000]
    witness_load()
    with tempfile.TemporaryDirectory() as work, contextlib.ExitStack() as running:
        starts: dict[int, list[float]] = {logs: [] for logs in sizes}
        urls = {}
        for logs in sizes:
            with witness(Path(work) / str(logs), logs) as (_, seconds):
                starts[logs].append(seconds)
        for logs in sizes:
            urls[logs], seconds = running.enter_context(witness(Path(work) / str(logs), logs))
            starts[logs].append(seconds)
        rounds = [{logs: load(urls[logs], logs, REQUESTS) for logs in sizes} for _ in range(ROUNDS)]

    def row(logs: int) -> list[str]:
        rate = statistics.median(each[logs]["requests_per_s"] for each in rounds)
        share = statistics.median(each[logs]["requests_per_s"] / each[sizes[0]]["requests_per_s"] for each in rounds)
        p99 = statistics.median(each[logs]["p99_ms"] for each in rounds)
        return [f"{logs:,}", *(f"{s:.2f} s" for s in starts[logs]), f"{rate:,.0f}", f"{share:.0%}", f"{p99:.1f} ms"]

    header = ["Logs", "Start, all new", "Start, all known", "Cosignatures a second", "Against 1,000 logs", "p99"]
    table(header, [row(logs) for logs in sizes])


def registration(key: Ed25519PrivateKey, origin: str) -> dict[str, str]:
    """What a Tracekit signer posts for an empty log."""
    material = b"\x01" + key.public_key().public_bytes_raw()
    key_id = hashlib.sha256(f"{origin}\n".encode() + material).digest()[:4]
    text = f"{origin}\n0\n{base64.b64encode(hashlib.sha256().digest()).decode()}\n"
    signature = base64.b64encode(key_id + key.sign(text.encode())).decode()
    vkey = f"{origin}+{key_id.hex()}+{base64.b64encode(material).decode()}"
    return {"origin": origin, "vkey": vkey, "checkpoint": f"{text}\n— {origin} {signature}\n"}


def register() -> None:
    key = Ed25519PrivateKey.generate()
    port = free_port()
    flags = ["--name", "witness.example/bench", "--listen", f"127.0.0.1:{port}"]
    pin = ["--log", registration(key, "log.example")["vkey"]]
    seconds = []
    with (
        tempfile.TemporaryDirectory() as state,
        serving([ONLOOKER, "witness", "--state", state, *flags, *pin], port),
        contextlib.closing(http.client.HTTPConnection("127.0.0.1", port)) as connection,
    ):
        for tenant in range(40_000):
            body = json.dumps(registration(key, f"log.example/registry/{tenant:032x}")).encode()
            started = time.perf_counter()
            connection.request("POST", "/register", body)
            reply = connection.getresponse()
            answer = reply.read()
            seconds.append(time.perf_counter() - started)
            if reply.status != 200:
                sys.exit(f"/register answered {reply.status}: {answer!r}")
    medians = {end: statistics.median(seconds[end - 1000 : end]) for end in [1_000, 10_000, 40_000]}
    rows = [[f"{end:,}", f"{median * 1000:.2f}", f"{median / medians[1_000]:.2f}"] for end, median in medians.items()]
    table(["Registries", "One more, median ms", "Against 1,000"], rows)


if __name__ == "__main__":
    parts = {part.__name__: part for part in [peer, scale, register]}
    for name in sys.argv[1:] or parts:
        parts[name]()
