"""Logs for the monitor's benchmarks, as static files with their key in `log.vkey`."""

from __future__ import annotations

import concurrent.futures
import hashlib
import importlib
import random
import subprocess
import sys
from pathlib import Path
from typing import Any

from harness import TOOLS, cached

sys.path.insert(0, str(TOOLS))
# The shared generator, which has no type stubs.
big: Any = importlib.import_module("monitor_scenarios.big")


def tracekit_log(records: int, tenants: int = 8) -> Path:
    command = [str(TOOLS / "monitor-scenarios"), "big", "--records", str(records), "--tenants", str(tenants)]
    return cached(f"log-{records}-{tenants}", lambda out: subprocess.run([*command, "--out", out], check=True))


def large_records(records: int) -> Path:
    """A Tracekit log whose records are just under 1 MiB each."""

    def write(out: Path) -> None:
        rng = random.Random(0)
        with concurrent.futures.ThreadPoolExecutor(1) as pool:
            log = big.StreamedLog(out, pool, rng)
            run = log.open_run()
            for _ in range(records):
                log.emit(run, "ext", {"name": "blob", "text": rng.randbytes(523_000).hex()})
            log.flush()
        big.write_static(out, log, [big.Witness(rng)])

    return cached(f"large-{records}", write)


def tiled_log(entries: int) -> Path:
    """A C2SP tlog-tiles log of 100-byte entries."""

    def root(hashes: list[bytes]) -> bytes:
        while len(hashes) > 1:
            pairs = [hashlib.sha256(b"\1" + a + b).digest() for a, b in zip(hashes[::2], hashes[1::2], strict=False)]
            hashes = pairs + hashes[2 * len(pairs) :]
        return hashes[0]

    def write(out: Path) -> None:
        rng, roots = random.Random(0), []
        for index, start in enumerate(range(0, entries, 256)):
            bundle = [rng.randbytes(100) for _ in range(min(256, entries - start))]
            leaves = [hashlib.sha256(b"\0" + entry).digest() for entry in bundle]
            big.write_file(out / big.tile_path("entries", index, len(bundle)), b"".join(b"\0d" + e for e in bundle))
            big.write_file(out / big.tile_path(0, index, len(bundle)), b"".join(leaves))
            roots.append(root(leaves))
        level, hashes = 1, roots[: entries // 256]
        while hashes:
            tiles = [hashes[start : start + 256] for start in range(0, len(hashes), 256)]
            for index, tile in enumerate(tiles):
                big.write_file(out / big.tile_path(level, index, len(tile)), b"".join(tile))
            level, hashes = level + 1, [root(tile) for tile in tiles if len(tile) == 256]
        key, origin = big.Key.draw(rng), "bench.example/tiles"
        (out / "checkpoint").write_text(key.note(origin, entries, root(roots)))
        (out / "log.vkey").write_text(key.vkey(origin))

    return cached(f"tiles-{entries}", write)
