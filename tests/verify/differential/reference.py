"""The real Tracekit and the shared log writer, neither of which has type stubs."""

import importlib
import json
import os
import sys
from pathlib import Path
from typing import Any

sys.dont_write_bytecode = True
sys.path.insert(0, str(Path(os.environ["SHARED"]) / "tools"))

verifier: Any = importlib.import_module("tracekit.verify.v2")
exporter: Any = importlib.import_module("tracekit.bundle_v2")
merkle: Any = importlib.import_module("tracekit.merkle")
certificates: Any = importlib.import_module("tracekit.format.cert")
validator: Any = importlib.import_module("tracekit.schema")
detection: Any = importlib.import_module("tracekit.signer.detect")
policies: Any = importlib.import_module("tracekit.policy2.compile")
statistics: Any = importlib.import_module("tracekit.why.replay")
v1: Any = importlib.import_module("tracekit.core")
v1_keys: Any = importlib.import_module("tracekit.crypto")
keys: Any = importlib.import_module("monitor_scenarios.keys")
logs: Any = importlib.import_module("monitor_scenarios.log")
split_view: Any = importlib.import_module("monitor_scenarios.split_view")

SCHEMA: Any = json.loads((Path(exporter.__file__).parent / "schema/tracekit.event.v2.json").read_text())
