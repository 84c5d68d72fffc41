"""The witness's throughput with each key backend and store, and on PostgreSQL beside Sunlight."""

from __future__ import annotations

import contextlib
import json
import os
import shlex
import shutil
import statistics
import subprocess
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

from harness import ONLOOKER, TOOLS, Command, free_port, serving, table

NAME = "witness.example/bench"
SOFTHSM = "/usr/lib/softhsm/libsofthsm2.so"
LOGS, ROUNDS = "1000", 3


def output(*command: str | Path) -> str:
    return subprocess.run(command, check=True, capture_output=True, text=True, timeout=600).stdout.strip()


def wait_for(*probe: str | Path) -> None:
    deadline = time.monotonic() + 60
    while subprocess.run(probe, check=False, capture_output=True).returncode:
        if time.monotonic() > deadline:
            raise TimeoutError(probe)
        time.sleep(0.05)


@contextlib.contextmanager
def postgresql() -> Iterator[list[str]]:
    """A server with default settings. Yields the witness's flags."""
    with tempfile.TemporaryDirectory() as home:
        user = []
        if os.geteuid() == 0:
            shutil.chown(home, "nobody")
            user = ["setpriv", "--reuid=nobody", "--regid=nogroup", "--clear-groups", "env", "-C", home]
        output(*user, "initdb", "-D", home, "-U", "postgres", "-A", "trust", "-E", "UTF8")
        port = free_port()
        url = f"postgresql://postgres@127.0.0.1:{port}/postgres"
        with serving([*user, "postgres", "-D", home, "-h", "127.0.0.1", "-k", "", "-p", str(port)], port):
            wait_for("pg_isready", "-d", url)
            yield ["--database", url]


@contextlib.contextmanager
def ssh_agent(work: Path) -> Iterator[list[str]]:
    socket, key = work / "agent", work / "id"
    output("ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", key)
    with subprocess.Popen(["ssh-agent", "-D", "-a", socket], stdout=subprocess.DEVNULL) as agent:
        try:
            wait_for("env", f"SSH_AUTH_SOCK={socket}", "ssh-add", key)
            fingerprint = output("ssh-keygen", "-l", "-f", key).split()[1]
            yield ["--ssh-agent", str(socket), "--key", f"ssh-agent:{fingerprint}"]
        finally:
            agent.terminate()


def softhsm(work: Path) -> list[str]:
    (work / "tokens").mkdir()
    (work / "softhsm.conf").write_text(f"directories.tokendir = {work / 'tokens'}\n")
    os.environ.update(SOFTHSM2_CONF=str(work / "softhsm.conf"), ONLOOKER_PKCS11_PIN="123456")
    output("openssl", "genpkey", "-algorithm", "ed25519", "-out", work / "key.pem")
    tool: Command = ["softhsm2-util", "--pin", "123456", "--label", "bench"]
    output(*tool, "--init-token", "--free", "--so-pin", "654321")
    output(*tool, "--import", work / "key.pem", "--token", "bench", "--id", "01")
    return ["--key", f"pkcs11:object=bench?module-path={SOFTHSM}"]


def throughput(load: Path, logs: Path, flags: list[str], requests: int) -> list[str]:
    """Cosignatures a second and the p99 over 64 connections, then the p50 over one."""
    with tempfile.TemporaryDirectory() as state:
        identity, port = ["--state", state, "--name", NAME, *flags], free_port()
        vkey = output(ONLOOKER, "witness", "init", *identity).split()[0]
        with serving([ONLOOKER, "witness", *identity, "--listen", f"127.0.0.1:{port}", "--logs", logs], port) as url:

            def medians(log_count: str, connections: int, requests: int) -> dict[str, float]:
                shape = ["--logs", log_count, "--connections", str(connections), "--requests", str(requests)]
                runs = [json.loads(output(load, "run", "--url", url, "--vkey", vkey, *shape)) for _ in range(ROUNDS)]
                figures = ("requests_per_s", "p50_ms", "p99_ms")
                return {figure: statistics.median(run[figure] for run in runs) for figure in figures}

            busy, single = medians(LOGS, 64, requests), medians("1", 1, 200)
    return [f"{busy['requests_per_s']:,.0f}", f"{busy['p99_ms']:.1f}", f"{single['p50_ms']:.2f}"]


def backends_and_stores() -> None:
    load = Path(output(TOOLS / "witness-bench", "install")).parents[2] / "target/release/witness-load"
    with tempfile.TemporaryDirectory() as folder, contextlib.ExitStack() as stack:
        work = Path(folder)
        (work / "logs").write_text(output(load, "logs", "--logs", LOGS) + "\n")
        cases = [
            ("File", "SQLite", [], 20_000),
            ("File, and ML-DSA-44", "SQLite", ["--ml-dsa-44"], 6_000),
            ("SoftHSM", "SQLite", softhsm(work), 4_000),
            ("ssh-agent", "SQLite", stack.enter_context(ssh_agent(work)), 1_000),
            ("File", "PostgreSQL", stack.enter_context(postgresql()), 20_000),
            ("File, and ML-DSA-44", "PostgreSQL", ["--ml-dsa-44", *stack.enter_context(postgresql())], 6_000),
        ]
        rows = [[key, store, *throughput(load, work / "logs", flags, count)] for key, store, flags, count in cases]
    table(["Key", "Store", "Cosignatures a second", "p99 ms", "One client, p50 ms"], rows)


def postgresql_beside_sunlight() -> None:
    for shape in ("busy", "wide"):
        with postgresql() as flags:
            command = shlex.join([ONLOOKER, "witness", *flags])
            print(output(TOOLS / "witness-bench", "compare", "--command", command, "--shape", shape), end="\n\n")


if __name__ == "__main__":
    backends_and_stores()
    postgresql_beside_sunlight()
