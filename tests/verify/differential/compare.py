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

from mutations import mutate
from reference import verifier
from stories import write_story

# The format allows no such entry, though the reference's zip library lets it pass.
STRICTER = re.compile("is longer than its entry says|has bytes after its deflate stream|cannot be unpacked|is shorter")


def types_by_seq(bundle: Path) -> dict[str, str]:
    with zipfile.ZipFile(bundle) as archive:
        texts = [archive.read(name) for name in archive.namelist() if name.endswith(".jsonl")]
    events = [json.loads(line)["event"] for text in texts for line in text.splitlines()]
    return {str(event["seq"]): event["type"] for event in events}


def fails_only_for_unvalidated_bodies(theirs: Any, ours: Any, bundle: Path) -> bool:
    """Whether each of the reference's reasons lies in a body that our report names as not validated."""
    # The reference goes on to read such a body, and may then trip over it.
    if theirs.failures not in (["signatures"], ["signatures", "bundle structure"]):
        return False
    named = set(re.findall(r"([a-z_.]+) \d+", ours["notes"][0]))
    problems = next(check["problems"] for check in theirs.checks if check["check"] == "signatures")
    seqs = [re.match(r"seq (\d+): event\.data", problem) for problem in problems]
    return all(seq and types_by_seq(bundle)[seq[1]] in named for seq in seqs)


def lines(checks: list[Any]) -> list[tuple[str, ...]]:
    """We give one line for each file of ignored revocations, where the reference gives one for each."""
    kept = [check for check in checks if "ignored" not in check["detail"]]
    return [(check["check"], check["status"], check["detail"]) for check in kept]


def compare(bundle: Path, trust: Path, revocations: Path) -> str:
    """Names the outcome. One that starts with DISAGREE is a fault."""
    theirs, their_code = verifier.verify(str(bundle), str(trust), revocations=[str(revocations)])
    command = [os.environ["ONLOOKER"], "verify", "--json", str(bundle), "--trust", str(trust)]
    done = subprocess.run([*command, "--revocations", str(revocations)], capture_output=True, text=True, check=False)
    if done.stderr:
        return f"DISAGREE: {done.stderr}"
    ours = json.loads(done.stdout)
    if "not checked by this verifier" in ours["integrity"]:
        return "we say that we cannot check it"
    if (their_code, done.returncode) == (0, 2) and STRICTER.search(ours["checks"][0]["detail"]):
        return "we refuse a damaged deflate stream"
    if their_code == 0 and ours["failures"] == ["rekor anchor"] and "is missing or malformed" in done.stdout:
        return "we refuse an anchor whose unsigned wrapping is malformed"
    if their_code == 1 != done.returncode and fails_only_for_unvalidated_bodies(theirs, ours, bundle):
        return "it fails a body that we say we did not validate"
    if (their_code, theirs.integrity) != (done.returncode, ours["integrity"]):
        return f"DISAGREE: {theirs.integrity} {theirs.failures}, but we say {ours['integrity']} {ours['failures']}"
    if not theirs.failures:
        expected = [*lines(theirs.checks), theirs.assurance, getattr(theirs, "findings", None), bool(theirs.warnings)]
        found = [*lines(ours["checks"]), ours["assurance"], ours.get("findings"), bool(ours["warnings"])]
        if expected != found:
            missing = [line for line in expected if line not in found]
            return f"DISAGREE: we lack {missing} and add {[line for line in found if line not in expected]}"
    return f"both exit {their_code}"


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("bundles", metavar="BUNDLE", type=Path, nargs="+")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--cases", type=int, default=3000)
    args = parser.parse_args()
    outcomes = collections.Counter[str]()
    with tempfile.TemporaryDirectory() as folder:
        bundle, trust, revocations = (Path(folder, name) for name in ["bundle.tkb", "trust.json", "revocations.jsonl"])
        for case in range(args.cases):
            rng = random.Random(f"{args.seed}/{case}")
            if case < len(args.bundles) or case % 3 == 0:
                original = args.bundles[case] if case < len(args.bundles) else rng.choice(args.bundles)
                shutil.copyfile(original, bundle)
                shutil.copyfile(original.with_name("trust.json"), trust)
                revocations.write_text("")
            else:
                write_story(rng, bundle, trust, revocations)
            if case >= len(args.bundles) and (case % 3 == 0 or rng.random() < 0.25):
                bundle.write_bytes(mutate(rng, bundle.read_bytes()))
            outcome = compare(bundle, trust, revocations)
            if outcome.startswith("DISAGREE"):
                kept = shutil.copytree(folder, tempfile.mkdtemp(prefix="disagreement-"), dirs_exist_ok=True)
                print(f"case {case}, kept in {kept}: {outcome}")
            outcomes[outcome.partition(":")[0]] += 1
    for outcome, count in outcomes.most_common():
        print(f"{count:6} {outcome}")
    # A run in which nearly everything fails, or nothing does, would show little.
    varied = all(outcomes[f"both exit {code}"] > args.cases // 50 for code in range(3))
    return int(outcomes["DISAGREE"] > 0 or not varied)


if __name__ == "__main__":
    sys.exit(main())
