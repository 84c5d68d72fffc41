"""`onlooker verify` beside `tracekit verify`, on one run of each length."""

from __future__ import annotations

import functools
import importlib
import json
import random
import sys
from pathlib import Path
from typing import Any

from harness import ONLOOKER, TOOLS, cached, measure, median, table

sys.path.insert(0, str(TOOLS))
# The shared log writer and the reference's exporter, which have no type stubs.
writer: Any = importlib.import_module("monitor_scenarios.split_view")


def bundle(records: int) -> Path:
    """A folder with `run.tkb`, one run of tool calls, and its `trust.json`."""

    def write(out: Path) -> None:
        rng = random.Random(records)
        log, witness = writer.Log(rng), writer.Witness(rng)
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


def main() -> None:
    rows = []
    for records, rounds in [(10, 9), (10_000, 3), (100_000, 1)]:
        folder = bundle(records)
        arguments: list[str | Path] = ["verify", folder / "run.tkb", "--trust", folder / "trust.json"]
        ours = median(max(rounds, 3), functools.partial(measure, [ONLOOKER, *arguments]))
        theirs = median(rounds, functools.partial(measure, ["tracekit", *arguments]))
        costs = [f"{cost.seconds:.3f} s, {cost.mib:.0f} MiB" for cost in (ours, theirs)]
        rows.append([f"{records:,}", *costs, f"{theirs.seconds / ours.seconds:.0f}x"])
    table(["Records in the run", "onlooker verify", "tracekit verify", "Ratio"], rows)


if __name__ == "__main__":
    main()
