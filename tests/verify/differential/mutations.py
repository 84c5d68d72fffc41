"""What anyone can do to a bundle without a key."""

import hashlib
import io
import json
import random
import zipfile
from collections.abc import Iterator
from typing import Any

Files = dict[str, bytes]
POINTED = "registry/records.jsonl"
ODD_VALUES: list[Any] = [None, True, False, 0, 1, -1, 1.5, "", "x", "AAAA", "x" * 5000, [], [[]], {}, {"x": 1}]


def places(value: Any) -> Iterator[tuple[Any, Any]]:
    """Each container in `value` with each of its keys or indexes."""
    keys = list(value) if isinstance(value, dict) else range(len(value)) if isinstance(value, list) else []
    for key in keys:
        yield value, key
        yield from places(value[key])


def change_value(rng: random.Random, document: Any) -> None:
    container, key = rng.choice(list(places(document)) or [({0: 0}, 0)])
    old, way = container[key], rng.randrange(5)
    if way == 0:
        del container[key]
    elif way == 1 and isinstance(old, dict):
        old["extra"] = 1
    elif way == 1 and isinstance(old, list):
        old.append(old[0] if old else 1)
    elif way <= 3 and type(old) is int:
        container[key] = rng.choice([old + 1, old - 1, float(old), str(old)])
    elif way <= 3 and isinstance(old, str) and old:
        at = rng.randrange(len(old))
        container[key] = rng.choice([old[:at] + rng.choice("aB0=/ é\n") + old[at + 1 :], old[:at], old.upper()])
    else:
        container[key] = json.loads(json.dumps(rng.choice(ODD_VALUES)))


def change_json(rng: random.Random, text: bytes) -> bytes:
    document = json.loads(text)
    if rng.random() < 0.8:
        change_value(rng, document)
    return json.dumps(document, sort_keys=rng.random() < 0.5).encode()


def change_lines(rng: random.Random, name: str, text: bytes) -> bytes:
    lines = text.splitlines(keepends=True) or [b"{}\n"]
    at, other, way = rng.randrange(len(lines)), rng.randrange(len(lines)), rng.randrange(9)
    if way == 0:
        del lines[at]
    elif way == 1:
        lines.insert(other, lines[at])
    elif way == 2:
        lines[at], lines[other] = lines[other], lines[at]
    elif way == 3:
        del lines[at:]
    elif way == 4:
        lines[at] = lines[at][:-1] + rng.choice([b"", b"\r\n", b"\n\n", b" \n"])
    elif name.endswith(".jsonl"):
        lines[at] = change_json(rng, lines[at]) + b"\n"
    else:
        lines[at] = flip(rng, lines[at])
    return b"".join(lines)


def flip(rng: random.Random, data: bytes) -> bytes:
    at = rng.randrange(len(data))
    return data[:at] + bytes([data[at] ^ 1 << rng.randrange(8)]) + data[at + 1 :]


def split_run(rng: random.Random, files: Files) -> None:
    name = rng.choice([name for name in files if name.startswith("runs/")])
    lines = (files[name] if rng.random() < 0.1 else files.pop(name)).splitlines(keepends=True)
    cut = rng.randint(0, len(lines))
    numbers = rng.choice([("0001", "0002")] * 4 + [("0002", "0001"), ("0001", "0003"), ("0000", "0001"), ("1", "2")])
    for number, part in zip(numbers, [lines[:cut], lines[cut:]], strict=True):
        files[name.replace(".jsonl", f".part-{number}.jsonl")] = b"".join(part)


def add_unsigned_record(rng: random.Random, files: Files) -> None:
    """A changed copy of a run's record, where no leaf need point to it."""
    lines = [line for name in files if name.startswith("runs/") for line in files[name].splitlines()]
    record = json.loads(rng.choice(lines))
    record["event"]["ext"] = {}
    files[POINTED] = json.dumps(record).encode() + b"\n" + files[POINTED]


def change_files(rng: random.Random, files: Files) -> None:
    name, way = rng.choice(list(files)), rng.randrange(12)
    if way == 0:
        del files[name]
    elif way == 1:
        files[rng.choice(["runs/copy.jsonl", "policies/a.json", "notes.txt", "a/../b", ".hidden"])] = files[name]
    elif way == 2 and any(name.startswith("runs/") for name in files):
        split_run(rng, files)
    elif way == 4 and POINTED in files and any(name.startswith("runs/") for name in files):
        add_unsigned_record(rng, files)
    elif way == 3 or name.endswith(".tsr"):
        files[name] = flip(rng, files[name] or b" ")
    elif name.endswith(".json"):
        files[name] = change_json(rng, files[name])
    else:
        files[name] = change_lines(rng, name, files[name])


def mutate(rng: random.Random, bundle: bytes) -> bytes:
    """One change. The manifest is nearly always made to agree, as a forger would."""
    if rng.random() < 0.15:
        return flip(rng, bundle)
    with zipfile.ZipFile(io.BytesIO(bundle)) as archive:
        files = {name: archive.read(name) for name in archive.namelist()}
    manifest = json.loads(files.pop("manifest.json"))
    if rng.random() < 0.05:
        change_value(rng, manifest)
    else:
        change_files(rng, files)
        if rng.random() < 0.95:
            manifest["files"] = {name: hashlib.sha256(data).hexdigest() for name, data in files.items()}
    out = io.BytesIO()
    with zipfile.ZipFile(out, "w", rng.choice([zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED])) as archive:
        for name, data in {"manifest.json": json.dumps(manifest).encode(), **files}.items():
            archive.writestr(name, data)
    return out.getvalue()
