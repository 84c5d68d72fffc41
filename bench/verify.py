"""`onlooker verify` beside `tracekit verify`, on a plain run and on each feature of the format, at two or three sizes."""

from __future__ import annotations

import functools
import importlib
import json
import os
import random
import sys
import zipfile
from pathlib import Path
from typing import Any

from harness import ONLOOKER, ROOT, TOOLS, cached, measure, median, table

sys.path.insert(0, str(TOOLS))
# The shared log writer and the reference's exporter, which have no type stubs.
writer: Any = importlib.import_module("monitor_scenarios.split_view")
# The differential tests' writer of bundles with each feature.
os.environ.setdefault("SHARED", str(TOOLS.parent))
sys.path.insert(0, str(ROOT / "tests/verify/differential"))
features: Any = importlib.import_module("features")

# In pairs of calls, approvals, replay runs or v1 records.
SIZES = {
    "incidents": [2_000, 20_000],
    "approvals by agents": [1_000, 10_000],
    "why findings": [100, 1_000],
    "v1 bridge": [10_000, 100_000],
}


def bundle(records: int) -> Path:
    """A folder with `run.tkb`, one run of tool calls, and its `trust.json`."""

    def write(out: Path) -> None:
        rng = random.Random(records)
        log = writer.Log(rng)
        witness = writer.Witness(rng)
        run = log.open_run()
        for _ in range((records - 2) // 2):
            log.decide(run)
            log.complete(run)
        log.finalise(run)
        out.mkdir()
        note = writer.publish(log, [(witness, 1)]).records.note
        writer.bundle_v2.export(writer.Store(log), run.tenant, run.id, note, str(out / "run.tkb"))
        trust = {"logs": [log.vkey], "algs": ["ed25519"], "witnesses": [witness.pin], "witnesses_required": 1}
        (out / "trust.json").write_text(json.dumps(trust))

    return cached(f"bundle-{records}", write)


def feature_bundle(name: str, size: int) -> Path:
    def write(out: Path) -> None:
        out.mkdir()
        features.write_feature(name, random.Random(0), out, size, mistakes=0)
        (out / "bundle.tkb").rename(out / "run.tkb")

    return cached(f"{name.replace(' ', '-')}-{size}", write)


def row(name: str, folder: Path) -> list[str]:
    arguments: list[str | Path] = ["verify", folder / "run.tkb", "--trust", folder / "trust.json"]
    with zipfile.ZipFile(folder / "run.tkb") as archive:
        records = sum(archive.read(entry).count(b"\n") for entry in archive.namelist() if entry.startswith("runs/"))
    if (folder / "ledger.jsonl").exists():
        arguments += ["--v1-ledger", folder / "ledger.jsonl", "--v1-key", folder / "signer.pub"]
        records += (folder / "ledger.jsonl").read_bytes().count(b"\n")
    rounds = 9 if records < 1_000 else 3 if records < 20_000 else 1
    ours = median(max(rounds, 3), functools.partial(measure, [ONLOOKER, *arguments]))
    theirs = median(rounds, functools.partial(measure, ["tracekit", *arguments]))
    costs = [f"{cost.seconds:.3f} s, {cost.mib:.0f} MiB" for cost in (ours, theirs)]
    # GNU time counts CPU in hundredths of a second.
    by_cpu = f"{theirs.cpu_seconds / ours.cpu_seconds:.0f}x" if ours.cpu_seconds >= 0.05 else ""
    return [name, f"{records:,}", *costs, f"{theirs.seconds / ours.seconds:.0f}x", by_cpu]


def main() -> None:
    rows = [row("tool calls", bundle(records)) for records in [10, 10_000, 100_000]]
    rows += [row(name, feature_bundle(name, size)) for name, sizes in SIZES.items() for size in sizes]
    table(["Bundle", "Records", "onlooker verify", "tracekit verify", "Ratio", "Ratio in CPU time"], rows)


if __name__ == "__main__":
    main()
