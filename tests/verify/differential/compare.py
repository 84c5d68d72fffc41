"""Compares `onlooker verify` with the real `tracekit verify`, on seeded mutations and on random signed logs.

Each BUNDLE is checked against the trust.json beside it. A disagreement is kept in a folder, and the exit is 1.
"""

import argparse
import collections
import json
import os
import random
import re
import shutil
import subprocess
import sys
import tempfile
import zipfile
from pathlib import Path
from typing import Any

from features import FEATURES, write_feature
from mutations import mutate
from reference import verifier
from stories import write_story

# The format allows no such entry, though the reference's zip library lets it pass.
STRICTER = re.compile("is longer than its entry says|has bytes after its deflate stream|cannot be unpacked|is shorter")

# Tracekit 1.8 fails these, and the reference that can be installed is older.
FAILED_SINCE_1_8 = re.compile(
    "no bundle holds such a file|but its file is|one for each leaf|which has none|: not a v2 record"
    "|points to a missing or different record"
)
# On these lines every word must be the reference's, whether or not the bundle fails.
WORD_FOR_WORD = re.compile("incident|approvals by|findings|replay runs|format bridge")


def lines(checks: list[Any]) -> list[tuple[str, ...]]:
    """We give one line for each file of ignored revocations, and 1.8's warning of a manifest that asks too little."""
    kept = [check for check in checks if "ignored" not in check["detail"] and check["check"] != "verifier minimum"]
    return [(check["check"], check["status"], check["detail"]) for check in kept]


def whole_lines(checks: list[Any]) -> list[Any]:
    return [check | {"problems": check["problems"][:20]} for check in checks if WORD_FOR_WORD.match(check["check"])]


def retires_a_key_twice(bundle: str) -> bool:
    """The reference lets the second retirement give back what the first took. The format does not."""
    with zipfile.ZipFile(bundle) as archive:
        events = [json.loads(line)["event"] for line in archive.read("keys/records.jsonl").splitlines()]
    kids = [event["data"]["kid"] for event in events if event["type"] == "key.retire"]
    return len(set(kids)) < len(kids)


def compare(folder: Path, is_mutated: bool) -> str:
    """Names the outcome. One that starts with DISAGREE is a fault."""
    bundle, trust, revocations, ledger, key = (
        str(folder / name) for name in ["bundle.tkb", "trust.json", "revocations.jsonl", "ledger.jsonl", "signer.pub"]
    )
    command = [os.environ["ONLOOKER"], "verify", "--json", bundle, "--trust", trust, "--revocations", revocations]
    bridge = [ledger, key] if Path(ledger).exists() else []
    if bridge:
        command += ["--v1-ledger", ledger, "--v1-key", key]
    theirs, their_code = verifier.verify(bundle, trust, *bridge, revocations=[revocations])
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    if done.stderr:
        return f"DISAGREE: {done.stderr}"
    ours = json.loads(done.stdout)
    if (their_code, done.returncode) == (0, 2) and STRICTER.search(ours["checks"][0]["detail"]):
        return "we refuse a damaged deflate stream"
    if their_code == 0 and ours["failures"] == ["rekor anchor"] and "is missing or malformed" in done.stdout:
        return "we refuse an anchor whose unsigned wrapping is malformed"
    if their_code != 1 == done.returncode and is_mutated and FAILED_SINCE_1_8.search(done.stdout):
        return "we fail what Tracekit 1.8 fails"
    if their_code != 1 and "after its key.retire" in done.stdout and retires_a_key_twice(bundle):
        return "we hold a key to its first retirement"
    if (their_code, theirs.integrity) != (done.returncode, ours["integrity"]):
        return f"DISAGREE: {theirs.integrity} {theirs.failures}, but we say {ours['integrity']} {ours['failures']}"
    is_sound = not {"signatures", "run chain", "bundle structure"} & {*theirs.failures, *ours["failures"]}
    if is_sound and whole_lines(theirs.checks) != whole_lines(ours["checks"]):
        return f"DISAGREE: {whole_lines(theirs.checks)}, but we say {whole_lines(ours['checks'])}"
    if not theirs.failures:
        expected = [*lines(theirs.checks), theirs.assurance, getattr(theirs, "findings", None), theirs.notes]
        found = [*lines(ours["checks"]), ours["assurance"], ours.get("findings"), ours["notes"]]
        if expected != found:
            missing = [line for line in expected if line not in found]
            return f"DISAGREE: we lack {missing} and add {[line for line in found if line not in expected]}"
        if ("ignored" in str(theirs.checks)) != ("ignored" in str(ours["checks"])):
            return "DISAGREE: on whether a revocation is ignored"
    return f"both exit {their_code}"


def write_case(rng: random.Random, folder: Path, source: Path | str) -> None:
    """Writes a copy of a bundle, a bundle of a feature, or a story."""
    (folder / "revocations.jsonl").write_text("")
    if isinstance(source, Path):
        shutil.copyfile(source, folder / "bundle.tkb")
        shutil.copyfile(source.with_name("trust.json"), folder / "trust.json")
    elif source in FEATURES:
        write_feature(source, rng, folder, size=rng.choice([2, 5, 10, 40]), mistakes=rng.choice([0, 0.01, 0.05]))
    else:
        write_story(rng, folder / "bundle.tkb", folder / "trust.json", folder / "revocations.jsonl")


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("bundles", metavar="BUNDLE", type=Path, nargs="+")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--cases", type=int, default=3000)
    args = parser.parse_args()
    outcomes = collections.Counter[str]()
    for case in range(args.cases):
        rng = random.Random(f"{args.seed}/{case}")
        is_original = case < len(args.bundles)
        sources = [rng.choice(args.bundles), "story", rng.choice(list(FEATURES))]
        source = args.bundles[case] if is_original else sources[case % 3]
        is_mutated = not is_original and (isinstance(source, Path) or source == "story" and rng.random() < 0.25)
        with tempfile.TemporaryDirectory() as name:
            folder = Path(name)
            write_case(rng, folder, source)
            if is_mutated:
                (folder / "bundle.tkb").write_bytes(mutate(rng, (folder / "bundle.tkb").read_bytes()))
            outcome = compare(folder, is_mutated)
            if outcome.startswith("DISAGREE"):
                kept = shutil.copytree(folder, tempfile.mkdtemp(prefix="disagreement-"), dirs_exist_ok=True)
                print(f"case {case}, kept in {kept}: {outcome}")
        outcomes[outcome.partition(":")[0]] += 1
    for outcome, count in outcomes.most_common():
        print(f"{count:6} {outcome}")
    # A run in which nearly everything fails, or nothing does, would show little.
    varied = all(outcomes[f"both exit {code}"] > args.cases // 100 for code in range(3))
    return int(outcomes["DISAGREE"] > 0 or not varied)


if __name__ == "__main__":
    sys.exit(main())
