"""Writes the inputs of sealedrun.py with SealedRun's own library. It runs under that library's Python.

bundles DIR RUNS RECORDS    one bundle of RUNS runs, and the principal's ID in DIR/principal
recorder DIR RUNS RECORDS   a recorder's data folder with as many closed runs
"""

from __future__ import annotations

import importlib
import sys
from pathlib import Path

# Imported by name, as the type checker runs where these are not installed.
sealedrun = importlib.import_module("sealedrun")
keystore = importlib.import_module("sealedrun_recorder.keystore")
db = importlib.import_module("sealedrun_recorder.db")
live = importlib.import_module("sealedrun_recorder.live")
TARGET = {"type": "tool", "name": "read_file", "location": "local"}


def main(what: str, folder: Path, runs: int, records: int) -> None:
    identity = keystore.load_identity(folder)
    (folder / "principal").write_text(identity.principal_id)
    if what == "recorder":
        recorder = live.LiveRuns(db.session_factory(db.make_engine(f"sqlite:///{folder}/sealedrun.db")), identity)
        for _ in range(runs):
            run_id = recorder.start()["run_id"]
            for _ in range(records - 2):
                recorder.append(run_id, "tool_call", target=TARGET)
            recorder.end(run_id)
        return
    writers = [sealedrun.RunWriter(identity.agent, identity.delegation) for _ in range(runs)]
    for writer in writers:
        writer.start()
        for _ in range(records - 2):
            writer.append("tool_call", target=TARGET)
        writer.end()
    with (folder / "runs.zip").open("wb") as out:
        sealedrun.write_bundle(
            out,
            exporter=identity.agent,
            software="bench",
            delegations=[identity.delegation],
            runs=[writer.records for writer in writers],
        )


if __name__ == "__main__":
    main(sys.argv[1], Path(sys.argv[2]), int(sys.argv[3]), int(sys.argv[4]))
