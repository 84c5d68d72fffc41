"""`onlooker audit` on many small bundles, beside a loop of `tracekit verify`."""

from __future__ import annotations

import contextlib
import functools
import importlib
import json
import random
import sys
import tempfile
from pathlib import Path
from typing import Any

from harness import ONLOOKER, TOOLS, Cost, cached, free_port, measure, median, serving, table

sys.path.insert(0, str(TOOLS))
# The shared log writer and the reference's exporter, which have no type stubs.
writer: Any = importlib.import_module("monitor_scenarios.split_view")

BUNDLES = 1000
CALLS = 4
RUNS_PER_CHECKPOINT = 10


def write_inputs(out: Path) -> None:
    """A log as static files in `log/`, a bundle of each of its runs in `bundles/`, and `trust.json`."""
    rng = random.Random(BUNDLES)
    log = writer.Log(rng)
    witness = writer.Witness(rng)
    (out / "bundles").mkdir(parents=True)
    for first in range(0, BUNDLES, RUNS_PER_CHECKPOINT):
        runs = [log.open_run() for _ in range(RUNS_PER_CHECKPOINT)]
        for run in runs:
            for _ in range(CALLS):
                log.decide(run)
                log.complete(run)
            log.finalise(run)
        store = writer.Store(log)
        note = writer.publish(log, [(witness, 1)]).records.note
        for number, run in enumerate(runs, first):
            writer.bundle_v2.export(store, run.tenant, run.id, note, str(out / f"bundles/{number:04}.tkb"))
    writer.write_static(out / "log", log, [witness])
    trust = {"logs": [log.vkey], "algs": ["ed25519"], "witnesses": [witness.pin], "witnesses_required": 1}
    (out / "trust.json").write_text(json.dumps(trust))


def static_server(folder: Path) -> contextlib.AbstractContextManager[str]:
    port = free_port()
    return serving([sys.executable, "-m", "http.server", "--bind", "127.0.0.1", "--directory", folder, str(port)], port)


def audit(bundles: list[Path], trust: Path, monitor: str) -> Cost:
    with tempfile.TemporaryDirectory() as out:
        return measure([ONLOOKER, "audit", *bundles, "--trust", trust, "--monitors", monitor, "--out", out])


def reference_loop(bundles: list[Path], trust: Path) -> Cost:
    loop = 'trust=$1; shift; for bundle; do tracekit verify "$bundle" --trust "$trust" || exit; done'
    return measure(["sh", "-c", loop, "sh", trust, *bundles])


def main() -> None:
    inputs = cached(f"audit-{BUNDLES}", write_inputs)
    bundles = sorted((inputs / "bundles").iterdir())
    sample = bundles[::10]
    with tempfile.TemporaryDirectory() as scratch:
        state = Path(scratch) / "monitor"
        trust = Path(scratch) / "trust.json"
        trust.write_text((inputs / "trust.json").read_text())
        key = json.loads(trust.read_text())["logs"][0]
        with static_server(inputs / "log") as url:
            measure([ONLOOKER, "monitor", "--once", "--log", url, "--log-key", key, "--state", state])
        measure([ONLOOKER, "pin", "--trust", trust, "--monitor", state, "--class", "customer"])
        with static_server(state / "public") as url:
            few = median(3, functools.partial(audit, sample, trust, url))
            ours = median(3, functools.partial(audit, bundles, trust, url))
    # The loop starts one process for each bundle, so a tenth of them gives its cost for a bundle.
    theirs = reference_loop(sample, inputs / "trust.json")
    rows = [
        [name, f"{count:,}", f"{cost.seconds:.2f} s", f"{cost.cpu_seconds:.2f} s", f"{cost.mib:.0f} MiB"]
        for name, count, cost in [
            ("`onlooker audit`, with a monitor", len(sample), few),
            ("`onlooker audit`, with a monitor", BUNDLES, ours),
            ("A loop of `tracekit verify`", len(sample), theirs),
        ]
    ]
    table(["Command", "Bundles", "Time", "CPU time", "Memory"], rows)
    scale = BUNDLES / len(sample)
    in_time = scale * theirs.seconds / ours.seconds
    in_cpu_time = scale * theirs.cpu_seconds / ours.cpu_seconds
    print(f"For each bundle, `audit` is {in_time:.0f} times as fast, and {in_cpu_time:.0f} times in CPU time.\n")


if __name__ == "__main__":
    main()
