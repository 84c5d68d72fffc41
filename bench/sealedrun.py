"""SealedRun: catch-up and `verify` beside `python -m sealedrun`, and an idle poll of a real recorder."""

from __future__ import annotations

import os
import shutil
import subprocess
import tempfile
from pathlib import Path

from harness import ONLOOKER, Command, Cost, cached, free_port, measure, median, serving, table

INPUTS = Path(__file__).with_name("sealedrun_inputs.py")
# -P keeps this file from standing in for the package of the same name.
PYTHON = ["sealedrun-python", "-P"]
RECORDER_RUNS = 10_000


def written(what: str, runs: int, records: int) -> Path:
    def write(path: Path) -> None:
        subprocess.run([*PYTHON, INPUTS, what, path, str(runs), str(records)], check=True)

    return cached(f"sealedrun-{what}-{runs}x{records}", write)


def monitor(log: str | Path, principal: str, state: str | Path) -> Command:
    return [ONLOOKER, "monitor", "--once", "--kind=sealedrun", "--log", log, "--principal", principal, "--state", state]


def shown(cost: Cost) -> str:
    return f"{cost.seconds:.3f} s, {cost.mib:.0f} MiB"


def bundle_row(runs: int, records: int) -> list[str]:
    folder = written("bundles", runs, records)
    bundle, principal = folder / "runs.zip", (folder / "principal").read_text()
    peer = measure([*PYTHON, "-m", "sealedrun", bundle, "--", principal])
    with tempfile.TemporaryDirectory() as work:
        trust = Path(work) / "trust.json"
        trust.write_text(f'{{"principals": ["{principal}"]}}')
        catch_up = median(3, lambda: measure(monitor(folder, principal, tempfile.mkdtemp(dir=work))))
        verify = median(3, lambda: measure([ONLOOKER, "verify", bundle, "--trust", trust]))
    ours = [f"{shown(cost)} ({peer.seconds / cost.seconds:.1f}x)" for cost in (catch_up, verify)]
    return [f"{runs:,} of {records:,} records", shown(peer), *ours]


def bundles() -> None:
    rows = [bundle_row(runs, records) for runs, records in [(1, 10), (2, 10_000), (1_000, 10)]]
    table(["Runs", "`python -m sealedrun`", "Monitor catch-up", "`onlooker verify`"], rows)


def recorder() -> None:
    data, port = written("recorder", RECORDER_RUNS, 3), free_port()
    principal = (data / "principal").read_text()
    with tempfile.TemporaryDirectory() as work:
        shutil.copytree(data, Path(work) / "data")
        settings = [
            "SEALEDRUN_ANCHORS=[]",
            "SEALEDRUN_HOST=127.0.0.1",
            f"SEALEDRUN_PORT={port}",
            "SEALEDRUN_DATA_DIR=data",
        ]
        os.environ["SEALEDRUN_API_TOKEN"] = "bench"
        with serving(["env", f"--chdir={work}", *settings, "sealedrun-recorder"], port) as url:
            poll = monitor(url, principal, Path(work) / "state")
            costs = {"First poll": measure(poll), "Nothing new": median(5, lambda: measure(poll))}
    rows = [[name, shown(cost), f"{cost.cpu_seconds:.2f} s"] for name, cost in costs.items()]
    table([f"A recorder with {RECORDER_RUNS:,} runs of 3 records", "Time, memory", "The monitor's CPU"], rows)


if __name__ == "__main__":
    bundles()
    recorder()
