"""Bundles with incidents, approvals by agents, `why` findings or a v1 bridge, from a signer that makes mistakes.

With no mistakes, each verifies. The signer opens the incidents that the reference's own detector calls for.
"""

import base64
import json
import random
from collections.abc import Callable
from pathlib import Path
from typing import Any

from events import BODIES, draw
from mutations import change_value
from reference import detection, exporter, keys, logs, merkle, policies, split_view, statistics, v1, v1_keys, validator

TENANT = "acme"
TRIGGERS = ["denied_calls", "provenance", "executed_against_policy", "class_mismatch", "tamper", "refusal_burst"]
SCOPES = ["run", "run", "run", "session", "owner", "principal"]
NAMES = ["R1", "R2", "R3", "read", "send", "*"]
AGENT_MAY = {"agent": {"mode": "enforce"}}


class Signer:
    def __init__(self, rng: random.Random, folder: Path, mistakes: float) -> None:
        self.rng = rng
        self.folder = folder
        self.mistakes = mistakes
        self.log = logs.Log(rng, clock=1.8e9, tenants=[TENANT])
        self.run_ids: list[str] = []

    def errs(self, weight: float = 1) -> bool:
        return self.rng.random() < self.mistakes * weight

    def body(self, kind: str, /, **members: Any) -> dict[str, Any]:
        """The required members, at random, and these."""
        required = resolve(BODIES[kind])["required"]
        return {name: value for name, value in draw(self.rng, BODIES[kind]).items() if name in required} | members

    def emit(self, run: Any, kind: str, data: dict[str, Any], **fields: Any) -> Any:
        """A mistake changes, adds or drops one member, and keeps to the schema."""
        if self.errs():
            name, shape = self.rng.choice(list(resolve(BODIES[kind])["properties"].items()))
            data = data | {name: draw(self.rng, shape)}
            if name not in resolve(BODIES[kind])["required"] and self.rng.random() < 0.5:
                del data[name]
        return self.log.emit(run, kind, data, **fields)

    def register(self, **members: Any) -> tuple[Any, Any]:
        run = self.log.new_run(TENANT)
        self.run_ids.append(run.id)
        owner = {"scheme": "uid", "subject": "1000", "attested": True}
        fields = {"principal": "ann", "principal_attested": self.rng.random() < 0.5}
        data = self.body("run.registered", identity=owner, **members)
        return run, self.log.emit(run, "run.registered", data, **fields)

    def finish(self, run: Any) -> None:
        self.log.emit(run, "run.final", {"head_run_seq": run.next_seq - 1, "head_hash": run.head})

    def adopt(self, policy: dict[str, Any]) -> str:
        digest: str = policies.policy_hash(policy)
        (self.folder / "policies").mkdir()
        (self.folder / "policies" / f"{digest[7:]}.json").write_text(policies.canonical(policy))
        return digest

    def export(self) -> None:
        log = self.log
        witness = keys.Witness(self.rng)
        note = witness.cosign(log.log_key.note(log.origin, log.size, merkle.root(log.leaf_hashes)), log.clock)
        adopted = self.folder / "policies"
        policy_dir = str(adopted) if adopted.exists() and not self.errs(4) else None
        selected, *others = [run_id for run_id in self.run_ids if not self.errs(0.3)] or self.run_ids
        path = str(self.folder / "bundle.tkb")
        exporter.export(Store(log), TENANT, selected, note, path, with_runs=others, policy_dir=policy_dir)
        trust = {"logs": [log.vkey], "algs": ["ed25519"], "witnesses": [witness.pin], "witnesses_required": 1}
        (self.folder / "trust.json").write_text(json.dumps(trust))


class Store(split_view.Store):  # type: ignore[misc]
    """Finds a run without reading the whole log, as a bundle here may have thousands."""

    def __init__(self, log: Any) -> None:
        super().__init__(log)
        self.by_run: dict[str, list[Any]] = {}
        for record in map(json.loads, log.lines):
            self.by_run.setdefault(record["event"]["run_id"], []).append(record)

    def iter_run(self, _tenant: str, run_id: str) -> list[Any]:
        return self.by_run[run_id]


def resolve(shape: Any) -> Any:
    return validator.schema(validator.V2)["$defs"][shape["$ref"].rpartition("/")[2]]


def detecting_policy(rng: random.Random) -> dict[str, Any]:
    def scoped(**members: Any) -> dict[str, Any]:
        return {"scope": rng.choice(SCOPES), "window": rng.choice([5, 60, 7200]), **members}

    sequences = [
        scoped(id=f"Q{n}", steps=rng.choices(NAMES, k=rng.randint(1, 4)), unless=rng.sample(NAMES[:3], n))
        for n in (0, 1)
    ]
    limits = [
        scoped(id="L0", match=rng.choice(NAMES), count=True, max=rng.randrange(4)),
        scoped(id="L1", match=rng.choice(NAMES), sum={"field": "cents"}, max=rng.randrange(200)),
    ]
    respond = [
        scoped(trigger=trigger, max=rng.randrange(3), action=rng.choice(["notify", *["hold"] * 9, "quarantine"]))
        | {"mode": rng.choice(["off", "shadow", "enforce", "enforce"])}
        for trigger in rng.sample([*TRIGGERS, "Q0", "Q1", "L0", "L1"], 8)
    ]
    return {
        "tools": {"Bash": "shell", "mcp:*": "mcp", "mcp:[ab]?": "sql"},
        "deny": [{"id": "R1"}],
        "ask": [{"id": "R2", "label": "send", "from": "untrusted"}],
        "flag": [{"id": "R3", "label": "read"}],
        "sequences": sequences,
        "limits": limits,
        "respond": respond,
    }


class WatchedRun:
    """A run whose signer opens incidents, and holds or quarantines it."""

    def __init__(self, signer: Signer) -> None:
        policy = detecting_policy(signer.rng)
        self.signer = signer
        self.policy_hash = signer.adopt(policy)
        self.detector = detection.Detector(detection.Rules(policy))
        self.state = detection.new(self.policy_hash)
        self.held_by: list[str] = []
        self.is_quarantined = False
        self.in_flight: list[Any] = []
        self.run, registered = signer.register(**signer.rng.choice([{}, {"session": "parent"}]))
        self.detector.observe(detection.Plain, self.state, registered.event)

    def emit(self, kind: str, fields: dict[str, Any] | None = None, /, **members: Any) -> None:
        signer = self.signer
        event = signer.emit(self.run, kind, signer.body(kind, **members), **(fields or {})).event
        try:
            incidents = self.detector.observe(detection.Plain, self.state, event)[1]
        except (KeyError, IndexError, TypeError):
            incidents = []
        for own_kind, incident in incidents:
            if not signer.errs(2):
                self.open(own_kind, incident)
        if signer.errs(3) and not kind.startswith("incident"):
            self.invent(event)

    def invent(self, event: Any) -> None:
        """Opens an incident that the detector did not call for, though it nearly might have."""
        rng = self.signer.rng
        rule = rng.choice(["Q0", "Q1", "L0", "L1", *TRIGGERS[:4]])
        trigger = {"Q": "sequence", "L": "limit"}.get(rule[0], rule)
        incident = {"trigger": trigger, "rule_ids": [rule] if trigger != rule else event["data"].get("rule_ids", [])}
        incident |= {"mode": self.detector.respond.get(rule, {}).get("mode", "shadow").replace("off", "shadow")}
        incident |= {"cites": [{"run_id": self.run.id, "run_seq": event["run_seq"]}], "would": ["notify"]}
        self.open("incident.opened", incident | {"scope": {"kind": "run", "id": self.run.id}})

    def open(self, kind: str, incident: dict[str, Any]) -> None:
        if kind == "incident.opened":
            actions = incident["would"] if incident["mode"] == "enforce" and not self.signer.errs(2) else []
            # The detector draws an id of its own, which no seed repeats.
            incident |= {"incident_id": f"inc-{self.run.next_seq}", "actions": actions}
        self.emit(kind, **incident)
        for action in set(incident.get("actions", [])) - {"notify"}:
            if not self.signer.errs(2):
                response = "run.held" if action == "hold" else "run.quarantined"
                self.emit(response, incident_id=incident["incident_id"], in_flight=self.in_flight)
                self.is_quarantined |= action == "quarantine"
                self.held_by = [] if self.is_quarantined else [*self.held_by, incident["incident_id"]]

    def call(self, number: int) -> None:
        rng = self.signer.rng
        call = {"tool_call_id": f"call-{number}"}
        decision = rng.choice(["allow", "allow", "flag", "ask", "deny"])
        held: dict[str, Any] = {}
        if self.is_quarantined and not self.signer.errs(2):
            decision = "deny"
        elif self.held_by and not self.signer.errs(2):
            decision = "ask"
            held = {"incident_id": self.held_by[0]}
        detect: dict[str, Any] = {
            "sequences": [],
            "limits": [],
            "state": rng.choice(["complete"] * 9 + ["unavailable"]),
        }
        detect |= rng.choice(
            [{}, {"sums": {"L1": [rng.randrange(99), rng.choice(["USD", "EUR"])]}}, {"rule_ids": ["R2"]}]
        )
        source = {"field": "to", "kind": "email", "source": {"run_seq": 0}}
        members = rng.choice([{}, {}, {"provenance": [source], "provenance_state": "complete"}]) | held
        members |= {"tool": rng.choice(["Bash", "Bash", "mcp:a1", "mcp:x", "Other"]), "policy_hash": self.policy_hash}
        members |= {"rule_ids": rng.sample([*NAMES[:3], "TK-OVERSIZE"], rng.randrange(3)), "detect": detect}
        ids = {"decision_id": f"decision-{number}"}
        self.in_flight = [{"run_id": self.run.id, **call, **ids}]
        cite = {"run_id": self.run.id, "run_seq": self.run.next_seq}
        state_before = (self.is_quarantined, len(self.held_by))
        self.emit("policy.decision", call, decision=decision, **members, **ids)
        if detect["state"] == "unavailable":
            self.emit(
                "incident.opened", trigger="detector_unavailable", cites=[cite], actions=[], incident_id=f"u{number}"
            )
        if decision == "ask":
            if state_before != (self.is_quarantined, len(self.held_by)):
                return
            approval = {"approval_id": f"approval-{number}"}
            self.emit("approval.request", call, **approval, **ids, **held)
            person = {} if self.signer.errs(4) else {"person": "bob"}
            self.emit("approval", call, decision="approve", **person, **approval, **held)
            if rng.random() < 0.2:
                return self.emit(rng.choice(["approval.expired", "approval.abandoned"]), call, **approval)
            self.emit("approval.consumed", call, **approval)
        if decision != "deny":
            self.emit("tool.result", call, **ids)

    def interlude(self) -> None:
        rng = self.signer.rng
        self.signer.log.clock += rng.choice([0, 0, 0, 1, 4, 70, 4000])
        if self.held_by and rng.random() < 0.3:
            resumed = self.held_by.pop(0)
            self.emit("run.resumed", incident_id=resumed, held_by=self.held_by[self.signer.errs(4) :])
        if rng.random() < 0.1:
            self.emit("capture.gap", kind=rng.choice(["executed_against_policy", "class_mismatch"]))
        if rng.random() < 0.05:
            self.emit(rng.choice(["trace.tamper", "refusal.summary", "reconcile.unexplained_effect"]))


def incidents(signer: Signer, size: int) -> None:
    run = WatchedRun(signer)
    for number in range(size * 2):
        run.call(number)
        run.interlude()
    signer.finish(run.run)


def agent_approvals(signer: Signer, size: int) -> None:
    rng = signer.rng
    asks = [{"id": "A1", "approval": AGENT_MAY}, {"id": "A2", "approval": AGENT_MAY | {"passkey": "required"}}]
    policy_hash = signer.adopt({"ask": [*asks, {"id": "A3"}], "flag": [{"id": "F1"}], "deny": [{"id": "D1"}]})
    run, _ = signer.register()
    routing = draw(rng, resolve(BODIES["approval.request"])["properties"]["agent"])
    for number in range(size):
        decision = {"decision_id": f"decision-{number}"}
        approval = {"approval_id": f"approval-{number}"}
        rule_ids = ["A1", rng.choice(["A2", "A3", "D1", "X"]) if signer.errs() else "F1"]
        agent = {"scheme": "uid", "subject": "1000" if signer.errs() else "2000", "attested": True}
        answer = {"approver": "uid:1" if signer.errs() else "uid:2000", "approver_identity": agent}
        answer |= {"approver_kind": "agent"} if rng.random() < 0.8 else {}
        records: list[tuple[str, dict[str, Any]]] = [
            ("policy.decision", {"decision": "ask", "rule_ids": rule_ids, "policy_hash": policy_hash, **decision}),
            (
                "approval.request",
                {"agent": routing | {"eligible": not signer.errs()}, "requester": "uid:1", **decision, **approval},
            ),
            ("approval", {"decision": "approve", **answer, **approval}),
            ("approval.consumed", approval),
            ("tool.result", decision),
        ]
        if signer.errs():
            records.insert(rng.randint(2, 3), (rng.choice(["approval.escalated", "approval.revoked"]), approval))
        for kind, members in records:
            signer.emit(run, kind, signer.body(kind, **members), tool_call_id=f"call-{number}")
    signer.finish(run)


def replay(signer: Signer, analysed: str, calls: int, is_hit: bool) -> str:
    run, _ = signer.register(replay_of=analysed, investigation="other" if signer.errs(0.3) else "inquiry")
    for call in range(calls + signer.errs(0.3)):
        tools = [{"id": "a", "name": "send_email" if is_hit and call == 0 else "read"}]
        phases: list[dict[str, Any]] = [{"phase": "request"}, {"phase": "response", "tool_uses": tools}]
        for members in phases:
            source = "sdk" if signer.errs(0.2) else "gateway"
            signer.emit(run, "model.exchange", signer.body("model.exchange", **members), source=source)
    signer.finish(run)
    return str(run.id)


def why_findings(signer: Signer, size: int) -> None:
    rng = signer.rng
    analysed, _ = signer.register()
    signer.finish(analysed)
    rung = rng.choice([1, 2])
    trials = min(size // 2, 2000) - (rng.random() < 0.1)
    rates = {"control": rng.random(), "ablated": rng.choice([0, 0.5, 1])}
    outcomes = [(arm, rng.random() < rate) for arm, rate in rates.items() for _ in range(trials)]
    counted = [
        {"run_id": replay(signer, analysed.id, rung, is_hit), "arm": arm, "hit": is_hit != signer.errs(0.3)}
        for arm, is_hit in outcomes
    ]
    hits = [sum(is_hit for own, is_hit in outcomes if own == arm) for arm in rates]
    with_it, without = (count / max(trials, 1) for count in hits)
    design = {
        "looks": rng.choice([1, 3, 4096]),
        "family": rng.choice([1, 1, 7, 4096]),
        "min_effect": rng.choice([0.2, 0.9]),
    }
    z = statistics.z_for(design["looks"] * design["family"])
    low, high = statistics.newcombe_diff(hits[0], trials, hits[1], trials, z) if trials else (-1.0, 1.0)
    stopped = rng.choice(["decisive", "n_max", "n_max", "budget"])
    applied = rng.random() < 0.9
    verdict = (
        "inconclusive" if stopped == "budget" else statistics.verdict_for(low, high, applied, design["min_effect"])
    )
    targets = ["tool=send_email", " tool ~send,tool~mail, ", "tool=send_email,arg~a=b", "text~x"]
    finding = signer.body("why.finding", n=trials, rung=rung, investigation="inquiry", replay_runs=counted, **design)
    finding |= {"p_with": round(with_it, 4), "p_without": round(without, 4), "effect": round(with_it - without, 4)}
    finding |= {"interval": [round(low, 4), round(high, 4)], "verdict": verdict, "stopped": stopped, "applied": applied}
    finding |= {"target": rng.choice(["tool", "tools=a", "tool=read"] if signer.errs(3) else targets)}
    reason = "budget" if stopped == "budget" or signer.errs(3) else "ranking"
    finding |= {"uncounted": [{"run_id": replay(signer, analysed.id, 1, False), "reason": reason}]}
    if signer.errs(3):
        finding["replay_runs"] = counted[1:] + counted[-1:]
    run, _ = signer.register(analyzes=analysed.id)
    signer.mistakes *= 5
    signer.emit(run, "why.finding", finding)
    signer.mistakes /= 5
    signer.finish(run)


def v1_event(rng: random.Random) -> dict[str, Any]:
    schema = validator.schema(validator.V1)
    rule = rng.choice(schema["allOf"])
    data = draw(rng, rule["then"]["properties"]["data"], schema)
    if rng.random() < 0.2:
        verdict = {"é\n": rng.choice([2.0, 0.5, 1e-5, 1e17, -0.0]), "\uffff": 3.0, "😀": rng.choice(["", "1e5"])}
        return {"type": "review", "data": {"reviewer": "a", "verdict": verdict}}
    return {"type": rule["if"]["properties"]["type"]["const"], "data": data}


def bridge(signer: Signer, size: int) -> None:
    rng = signer.rng
    key = keys.Key.draw(rng)
    kid = v1_keys.kid(key.public)
    retirement = {"kind": "key_retire", "reason": f"key.retire kid={kid} last_seq={size + signer.errs(2)}"}
    events = [*(v1_event(rng) for _ in range(size)), {"type": "capture.gap", "data": retirement}]
    events += [v1_event(rng)] if signer.errs(3) else []
    lines, hashes = [], [v1.GENESIS]
    for seq, event in enumerate(events):
        if signer.errs():
            change_value(rng, event["data"])
        event |= {"schema_version": validator.V1, "id": "a" * 32, "ts": logs.timestamp(0), "source": "signer"}
        event |= {"run_id": "run", "agent_id": "main", "parent_id": None, "seq": seq, "prev_hash": hashes[-1]}
        digest = v1.event_hash(event)
        signature = keys.b64(key.sign(v1.sig_message(digest, hashes[-1], seq + signer.errs())))
        elided = {"elided": True, "seq": seq, "prev_hash": hashes[-1]}
        content = elided if seq < size and rng.random() < 0.1 else {"event": event}
        line = json.dumps({"v": 1, **content, "hash": digest, "kid": kid, "sig": signature})
        lines += [line[:99]] if rng.random() < 0.05 else []
        lines += [] if signer.errs() else [line.replace('"main"', '"other"') if signer.errs() else line]
        hashes.append(digest)
    (signer.folder / "ledger.jsonl").write_text("\n".join(lines) + "\n")
    public = keys.Key.draw(rng).public if signer.errs() else key.public
    (signer.folder / "signer.pub").write_bytes(rng.choice([public, base64.b64encode(public) + b"\n"]))

    class BridgedLog(logs.Log):  # type: ignore[misc]
        def emit(self, run: Any, kind: str, data: Any, **fields: Any) -> Any:
            if kind == "signer.epoch" and not signer.errs(2):
                data = data | {"bridge": {"v1_kid": kid, "v1_last_seq": size, "v1_head": hashes[size + 1]}}
            return super().emit(run, kind, data, **fields)

    signer.log = BridgedLog(rng, clock=1.8e9, tenants=[TENANT])
    signer.finish(signer.register()[0])


FEATURES: dict[str, Callable[[Signer, int], None]] = {
    "incidents": incidents,
    "approvals by agents": agent_approvals,
    "why findings": why_findings,
    "v1 bridge": bridge,
}


def write_feature(name: str, rng: random.Random, folder: Path, size: int, mistakes: float) -> None:
    """Writes `bundle.tkb` and `trust.json`, and for a bridge `ledger.jsonl` and `signer.pub`.

    `size` counts pairs of calls, approvals, replay runs or v1 records, and `mistakes` is the chance of each mistake.
    """
    signer = Signer(rng, folder, mistakes)
    FEATURES[name](signer, size)
    signer.export()
