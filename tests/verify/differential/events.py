"""Random events of every type, drawn from the reference's own schema."""

import random
import re
from typing import Any

from reference import SCHEMA

SAMPLES = [
    *["call-1", "call-2", "a", "TK-CONSTRAINT", "re2@1.0", "2027-01-01T00:00:00.000000Z", "ab" * 8, "ab" * 16],
    *["ab" * 32, "sha256:" + "ab" * 32, "hmac-sha256:" + "ab" * 32, "ed25519:" + "ab" * 8, "amended", "né"],
]
BODIES = {rule["if"]["properties"]["type"]["const"]: rule["then"]["properties"]["data"] for rule in SCHEMA["allOf"]}
LIFECYCLE = {"run.registered", "run.final", "signer.epoch", "key.retire", "log.closed"}
# The types that give lines in the report come up more often.
REPORTED = ["policy.decision", "tool.result", "capture.gap", "approval", "constraint.added", "policy.external", "ext"]
TYPES = sorted(set(BODIES) - LIFECYCLE) + REPORTED * 12
OPTIONAL_FIELDS = sorted(set(SCHEMA["properties"]) - set(SCHEMA["required"]))


def draw(rng: random.Random, schema: Any, root: Any = SCHEMA) -> Any:
    """A value that fits `schema`, but for the rare pattern that no sample matches."""
    if "$ref" in schema:
        return draw(rng, root["$defs"][schema["$ref"].rpartition("/")[2]], root)
    if "const" in schema or "enum" in schema:
        return rng.choice(schema.get("enum") or [schema["const"]])
    if "oneOf" in schema:
        return draw(rng, rng.choice(schema["oneOf"]), root)
    kinds = schema.get("type", "string")
    kind = rng.choice(kinds) if isinstance(kinds, list) else kinds
    if kind == "object":
        properties, others = schema.get("properties", {}), schema.get("additionalProperties")
        chosen = [name for name in properties if name in schema.get("required", []) or rng.random() < 0.4]
        value = {name: draw(rng, properties[name], root) for name in chosen}
        if isinstance(others, dict) or "propertyNames" in schema:
            value[rng.choice(["read", "write", "amended"])] = draw(rng, others or {}, root)
        return value
    if kind == "array":
        count = max(schema.get("minItems", 0), rng.randrange(3))
        return [draw(rng, schema.get("items", {}), root) for _ in range(count)]
    if kind == "string":
        fitting = [text for text in SAMPLES if re.fullmatch(schema.get("pattern", ".*"), text)]
        return rng.choice([text for text in fitting if len(text) <= schema.get("maxLength", 99)] or ["a"])
    if kind in ("integer", "number"):
        return max(schema.get("minimum", 0), 0) + rng.randrange(2)
    return rng.random() < 0.3 if kind == "boolean" else None


def optional_fields(rng: random.Random) -> dict[str, Any]:
    fields = {name: draw(rng, SCHEMA["properties"][name]) for name in OPTIONAL_FIELDS if rng.random() < 0.15}
    if rng.random() < 0.4:
        fields |= {"tool_call_id": "call-1", "source": rng.choice(["sdk", "gateway"])}
    return fields


def interpreted_ext(rng: random.Random) -> tuple[str, Any, dict[str, Any]]:
    if rng.random() < 0.5:
        return "ext", {"name": "openshell.policy", "change": rng.choice(["set", "Set"]), "observer": "shell"}, {}
    data = draw(rng, BODIES["model.exchange"]) | {"phase": "request"}
    pointer = rng.choice(["/thinking/display", "/a~1b", "/a~2", "a"])
    return "model.exchange", data, {"source": "gateway", "ext": {"amended": [pointer]}}


def activity(rng: random.Random) -> tuple[str, Any, dict[str, Any]]:
    """A record's type, its body and its other fields."""
    if rng.random() < 0.05:
        return interpreted_ext(rng)
    kind = rng.choice(TYPES)
    return kind, draw(rng, BODIES[kind]), optional_fields(rng)
