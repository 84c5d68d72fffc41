"""Logs for the monitor's benchmarks, as static files with their key in `log.vkey`."""

from __future__ import annotations

import base64
import concurrent.futures
import hashlib
import importlib
import random
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

from harness import TOOLS, cached

sys.path.insert(0, str(TOOLS))
# The shared generator, which has no type stubs.
big: Any = importlib.import_module("monitor_scenarios.big")

# The data of some leaves, and the file that serves them.
Bundle = tuple[list[bytes], bytes]


def tracekit_log(records: int, tenants: int = 8) -> Path:
    command = [str(TOOLS / "monitor-scenarios"), "big", "--records", str(records), "--tenants", str(tenants)]
    return cached(f"log-{records}-{tenants}", lambda out: subprocess.run([*command, "--out", out], check=True))


def custom_log(name: str, fill: Callable[[Any], object]) -> Path:
    """A Tracekit log with the records that `fill` writes."""

    def write(out: Path) -> None:
        rng = random.Random(0)
        with concurrent.futures.ThreadPoolExecutor(1) as pool:
            log = big.StreamedLog(out, pool, rng, clock=time.time() - 3600)
            fill(log)
            log.flush()
        big.write_static(out, log, [big.Witness(rng)])

    return cached(name, write)


def one_run_each(tenants: int) -> Path:
    return custom_log(f"tenants-{tenants}", lambda log: [log.open_run(f"tenant-{i}") for i in range(tenants)])


def open_runs(runs: int) -> Path:
    return custom_log(f"open-runs-{runs}", lambda log: [log.open_run() for _ in range(runs)])


def large_records(records: int) -> Path:
    """A Tracekit log whose records are just under 1 MiB each."""

    def fill(log: Any) -> None:
        run = log.open_run()
        for _ in range(records):
            log.emit(run, "ext", {"name": "blob", "text": log.rng.randbytes(523_000).hex()})

    return custom_log(f"large-{records}", fill)


def root(hashes: list[bytes]) -> bytes:
    while len(hashes) > 1:
        pairs = [hashlib.sha256(b"\1" + a + b).digest() for a, b in zip(hashes[::2], hashes[1::2], strict=False)]
        hashes = pairs + hashes[2 * len(pairs) :]
    return hashes[0]


def write_log(out: Path, entries: int, origin: str, folder: str, bundle: Callable[[range], Bundle]) -> None:
    """Writes the tiles and the checkpoint of a log whose bundles go to `tile/<folder>`."""
    roots = []
    for index, start in enumerate(range(0, entries, 256)):
        data, served = bundle(range(start, min(start + 256, entries)))
        leaves = [hashlib.sha256(b"\0" + leaf).digest() for leaf in data]
        big.write_file(out / big.tile_path(folder, index, len(leaves)), served)
        big.write_file(out / big.tile_path(0, index, len(leaves)), b"".join(leaves))
        roots.append(root(leaves))
    level, hashes = 1, roots[: entries // 256]
    while hashes:
        tiles = [hashes[start : start + 256] for start in range(0, len(hashes), 256)]
        for index, tile in enumerate(tiles):
            big.write_file(out / big.tile_path(level, index, len(tile)), b"".join(tile))
        level, hashes = level + 1, [root(tile) for tile in tiles if len(tile) == 256]
    key = big.Key.draw(random.Random(1))
    name = origin.replace(" ", "-")
    text = f"{origin}\n{entries}\n{base64.b64encode(root(roots)).decode()}\n"
    signature = bytes.fromhex(key.vkey(name).split("+")[1]) + key.sign(text.encode())
    (out / "checkpoint").write_text(f"{text}\n— {name} {base64.b64encode(signature).decode()}\n")
    (out / "log.vkey").write_text(key.vkey(name))


def length_prefixed(entries: list[bytes]) -> Bundle:
    return entries, b"".join(len(entry).to_bytes(2, "big") + entry for entry in entries)


def tiled_log(entries: int) -> Path:
    """A C2SP tlog-tiles log of 100-byte entries."""
    rng = random.Random(0)

    def bundle(indices: range) -> Bundle:
        return length_prefixed([rng.randbytes(100) for _ in indices])

    return cached(f"tiles-{entries}", lambda out: write_log(out, entries, "bench.example/tiles", "entries", bundle))
