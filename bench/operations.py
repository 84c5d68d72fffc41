"""What `--publish` adds to a poll."""

from __future__ import annotations

import tempfile
import time

import inputs
from harness import ONLOOKER, median, table

from monitor import Watch, nginx


def publishing() -> None:
    rows = []
    for records, tenants in [(1_000, 8), (200_000, 8), (200_000, 10_000)]:
        log = inputs.tracekit_log(records, tenants)
        with nginx(log) as url, tempfile.TemporaryDirectory() as work:
            alone = Watch(ONLOOKER, url, log, work)
            copying = Watch(ONLOOKER, url, log, work, "--publish", f"{work}/copy")
            alone.poll()
            # A note that was written in the second of the last copy is sent again.
            time.sleep(1)
            costs = [median(3, alone.poll), copying.poll(), median(3, copying.poll)]
        rows.append([f"{records:,} records, {tenants:,} tenants", *(f"{cost.seconds:.2f} s" for cost in costs)])
    table(["Log", "An idle poll", "With a first copy to a folder", "With a later copy"], rows)


if __name__ == "__main__":
    publishing()
