"""Compares our table of record bodies with the real Tracekit's schema, on seeded changes to every member of every type.

Each change is signed into a bundle, so that only the schema can object to it. The exit is 1 on any disagreement.
"""

import argparse
import collections
import copy
import json
import os
import random
import re
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from events import BODIES, draw
from features import Signer
from reference import SCHEMA, exporter, validator

Place = tuple[str | int, ...]
ABSENT = object()
OF_EVERY_TYPE: list[Any] = [ABSENT, None, True, False, 0, 1, -1, 0.5, 1.0, "", "x", [], ["x"], {}, {"x": 1}]
# A report lists 20 problems, and one change can cause a few.
BAD_RECORDS_IN_A_BUNDLE = 12
# The log writer needs these to place a record. The stories change them.
PLACING = {"seq", "run_seq", "tenant", "run_id", "type", "data"}


def shapes(shape: Any) -> list[Any]:
    """The alternatives of a shape, with references followed."""
    if "$ref" in shape:
        return shapes(SCHEMA["$defs"][shape["$ref"].rpartition("/")[2]])
    return [own for choice in shape["oneOf"] for own in shapes(choice)] if "oneOf" in shape else [shape]


def near_bounds(rng: random.Random, shape: Any) -> Iterator[Any]:
    """Values on each side of each of the shape's own rules."""
    sample = draw(rng, shape)
    yield sample
    yield from shape.get("enum", [])
    for bound in {"minimum", "maximum"} & shape.keys():
        yield from (value for value in (shape[bound] + step for step in (-1, 0, 1)) if abs(value) < 2**53)
    if "maxItems" in shape:
        item = draw(rng, shape["items"])
        lengths = {shape["maxItems"], shape["maxItems"] + 1, shape.get("minItems", 1) - 1, shape.get("minItems", 0)}
        yield from ([item] * length for length in sorted(lengths))
    if "maxLength" in shape:
        yield from (letter * (shape["maxLength"] + step) for letter in "aé" for step in (0, 1))
    if isinstance(sample, str) and shape.keys() & {"pattern", "enum", "const"}:
        at = rng.randrange(len(sample))
        yield from (sample[:at] + letter + sample[at + 1 :] for letter in "Ag0_:=/ ")
        yield from [sample + "\n", sample + "a", sample + "==", sample + "===", sample[:-1], sample.upper()]
    if isinstance(sample, dict):
        yield sample | {"unknown": 1}
        yield sample | {"A": 1}


def changes(rng: random.Random, shape: Any) -> Iterator[tuple[Place, Any]]:
    """Each changed form of a value of this shape, with the place in it that was changed."""
    yield from (((), value) for value in OF_EVERY_TYPE)
    for own in shapes(shape):
        yield from (((), value) for value in near_bounds(rng, own))
        members = own.get("properties", {})
        if isinstance(own.get("additionalProperties"), dict):
            members = {"any": own["additionalProperties"]}
        for name, member in members.items():
            for place, value in changes(rng, member):
                others = {other: kept for other, kept in draw(rng, own).items() if other != name}
                yield (name, *place), others if value is ABSENT else others | {name: value}
        for place, value in changes(rng, own["items"]) if "items" in own else []:
            if value is not ABSENT:
                yield (0, *place), [value, *draw(rng, own)[1:]]


def cases(rng: random.Random) -> Iterator[tuple[Place, str, Any, dict[str, Any]]]:
    """The place changed, and a record's type, body and other members."""
    for kind, body in BODIES.items():
        for place, data in changes(rng, body):
            if isinstance(data, dict):
                yield (kind, *place), kind, data, {}
    for name, member in SCHEMA["properties"].items():
        for place, value in changes(rng, member) if name not in PLACING else []:
            if value is not ABSENT:
                yield ("event", name, *place), "error", {"message": ""}, {name: value}


class Batch:
    def __init__(self, rng: random.Random, folder: Path) -> None:
        self.signer = Signer(rng, folder, mistakes=0)
        self.run, _ = self.signer.register()
        self.events: dict[int, Any] = {}
        self.refused: set[int] = set()

    def add(self, kind: str, data: Any, fields: dict[str, Any]) -> bool:
        """Gives whether the reference accepts the record."""
        event = self.signer.log.emit(self.run, kind, copy.deepcopy(data), **fields).event
        self.events[event["seq"]] = event
        if validator.validate(event):
            self.refused.add(event["seq"])
        return event["seq"] not in self.refused

    def disagreements(self) -> list[str]:
        self.signer.export()
        command = [os.environ["ONLOOKER"], "verify", "--json", "bundle.tkb", "--trust", "trust.json"]
        report = json.loads(subprocess.run(command, cwd=self.signer.folder, capture_output=True, check=False).stdout)
        problems = next(check["problems"] for check in report["checks"] if check["check"] == "signatures")
        refused = {int(found[1]) for problem in problems if (found := re.match(r"seq (\d+): event", problem))}
        # Nothing is known of the records after the last problem that is listed.
        known = max(refused) if len(problems) > 20 else sys.maxsize
        if known < max(self.events):
            return self.one_by_one()
        return [
            f"only {'we' if seq in refused else 'they'} refuse {json.dumps(self.events[seq])[:2000]}"
            for seq in refused ^ self.refused
        ]

    def one_by_one(self) -> list[str]:
        found = []
        for event in self.events.values():
            batch = Batch(self.signer.rng, self.signer.folder)
            fields = {name: value for name, value in event.items() if name not in PLACING | {"log_id"}}
            batch.add(event["type"], event["data"], fields)
            found += batch.disagreements()
        return found


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=0)
    rng = random.Random(parser.parse_args().seed)
    # The exporter works the version out from the bodies, and trips over a bad one.
    exporter.needs = lambda *_: ("1.0.0", "1.0.0")
    verdicts = collections.defaultdict[Place, set[bool]](set)
    disagreements: list[str] = []
    count = 0
    with tempfile.TemporaryDirectory() as folder:
        batch = Batch(rng, Path(folder))
        for place, kind, data, fields in cases(rng):
            if len(batch.refused) == BAD_RECORDS_IN_A_BUNDLE:
                disagreements += batch.disagreements()
                batch = Batch(rng, Path(folder))
            verdicts[place].add(batch.add(kind, data, fields))
            count += 1
        disagreements += batch.disagreements()
    # A member that is refused whatever its value would show nothing of its own rules.
    untested = [place for place, seen in verdicts.items() if True not in seen]
    print(*disagreements[:50], *(f"never accepted: {place}" for place in untested), sep="\n")
    print(f"{count} changes at {len(verdicts)} places in {len(BODIES)} types: {len(disagreements)} disagreement(s)")
    return int(bool(disagreements or untested))


if __name__ == "__main__":
    sys.exit(main())
