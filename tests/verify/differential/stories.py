"""Bundles of random logs whose keys we hold, so that a wrong record can be properly signed and included."""

import contextlib
import json
import random
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from events import BODIES, activity, draw, optional_fields
from mutations import change_value
from reference import certificates, exporter, keys, logs, merkle, split_view

TENANT = "acme"


class Story:
    def __init__(self, rng: random.Random) -> None:
        self.rng, self.witnesses = rng, [keys.Witness(rng) for _ in range(3)]
        self.issuer = keys.Issuer(rng, self.witnesses[0]) if rng.random() < 0.3 else None
        self.log = logs.Log(rng, tenants=[TENANT, "globex"], issuer=self.issuer)
        self.serials: list[str] = []
        self.run_ids: list[str] = []
        self.registry_sizes = [0]

    def chance(self, probability: float) -> bool:
        return self.rng.random() < probability

    def emit(self, run: Any, kind: str, data: Any, fields: dict[str, Any] | None = None) -> Any:
        """Now and then the signer writes something that it should not."""
        event = {"data": data, **(fields or {})}
        if self.chance(0.04):
            change_value(self.rng, event)
        if self.chance(0.01):
            name = self.rng.choice(["log_id", "ts", "run_seq", "tenant", "id", "agent_id", "source"])
            event[name] = self.rng.choice(["ab" * 16, "2020-01-01T00:00:00.000000Z", 1.0, "globex"])
        return self.log.emit(run, kind, event.pop("data", {}), **event)

    def rotate(self) -> None:
        log, old, key = self.log, self.log.key, keys.Key.draw(self.rng)
        certificate = None
        if self.issuer and self.chance(0.9):
            tenants = ["globex"] if self.chance(0.1) else log.tenants
            log_id = log.random_id() if self.chance(0.05) else log.log_id
            certificate = self.issuer.certify(key, log_id, tenants, log.clock, 0 if self.chance(0.1) else 1000)
            self.serials.append(certificate["certificate"]["cert"]["serial"])
            if self.chance(0.15):
                change_value(self.rng, certificate)
        log.rotate(key, certificate)
        if self.chance(0.1):
            log.key = old

    def write_run(self, analysed: list[Any]) -> list[Any]:
        log, run = self.log, self.log.new_run(TENANT)
        registration = draw(self.rng, BODIES["run.registered"])
        for name in ["analyzes", *(["replay_of"] if self.chance(0.95) else [])]:
            registration.pop(name, None)
        if analysed:
            registration["analyzes"] = self.run_ids[0]
        self.run_ids.append(run.id)
        records = [self.emit(run, "run.registered", registration, optional_fields(self.rng))]
        for _ in range(self.rng.randrange(5)):
            records.append(self.emit(run, *(self.review(analysed) if analysed else activity(self.rng))))
            if self.chance(0.08):
                self.rotate()
            if self.chance(0.05):
                log.gap_for_all()
            log.work(self.rng.randrange(2) if self.chance(0.2) else 0)
        if self.chance(0.85):
            head = {"head_run_seq": run.next_seq - 1, "head_hash": run.head}
            self.emit(run, "run.final", draw(self.rng, BODIES["run.final"]) | head)
        self.registry_sizes.append(len(log.registry(TENANT).leaves))
        return records

    def review(self, analysed: list[Any]) -> tuple[str, Any]:
        cited = self.rng.choice(analysed)
        verdict = {"kind": self.rng.choice(["finding", "coverage"]), "rule": "TK-X201"}
        details = {"tier": "sdk", "reason": "other", "families": {"agent": ["meta"], "reviewer": None}}
        details |= {"window": {"grace_s": 1.5, "skew_s": 0}, "order": "after", "alignment": "ok"}
        details |= {"asserted": {"model": "m", "version": "1", "prompt_hash": cited.hash}}
        data = {
            "reviewer": "analyze",
            "verdict": verdict | details | {"severity": self.rng.choice(["high", "info"])},
            "cites": [{"run_seq": cited.event["run_seq"], "hash": cited.hash}],
        }
        if self.chance(0.2):
            change_value(self.rng, data)
        return "review", data

    def note(self, origin: str, hashes: list[bytes]) -> str:
        note: str = self.log.log_key.note(origin, len(hashes), merkle.root(hashes))
        for witness in self.rng.sample(self.witnesses, self.rng.choice([0, 1, 2, 2, 3, 3, 3])):
            note = witness.cosign(note, self.log.clock + self.rng.randrange(2))
        return note

    def export(self, path: Path) -> None:
        log, with_findings, run_set = self.log, self.chance(0.25), self.chance(0.35)
        first = self.write_run([])
        for _ in range(self.rng.randint(1, 2) if with_findings or run_set else 0):
            self.write_run(first if with_findings else [])
        if self.chance(0.1):
            log.close()
            log.work(self.rng.randrange(2))
        registry = log.registry(TENANT)
        hashes = [merkle.leaf_hash(leaf) for leaf in registry.leaves]
        store = split_view.Store(log)
        store.registry_merkle = lambda _tenant: RegistryTree(hashes)
        store.registry_iter = lambda _tenant: registry.leaves
        store.checkpoint_at = lambda _name, size: self.note(registry.origin, hashes[:size])
        span = (self.rng.choice(self.registry_sizes), len(hashes)) if run_set else None
        selected = self.run_ids[-1 if with_findings and self.chance(0.2) else 0]
        others = self.run_ids[1:] if selected == self.run_ids[0] else []
        note = self.note(log.origin, log.leaf_hashes)
        exporter.export(store, TENANT, selected, note, str(path), span, registry.salt, others)

    def trust(self) -> dict[str, Any]:
        classes = ["public", "customer", "operator"]
        return {
            "logs": [self.log.vkey],
            "algs": ["ed448"] if self.chance(0.01) else ["ed25519"],
            "witnesses": [witness.pin | {"class": self.rng.choice(classes)} for witness in self.witnesses],
            "witnesses_required": self.rng.choice([0, 0, 0, 1, 1] + ([] if self.issuer else [2])),
            "issuers": [self.issuer.pin] if self.issuer and self.chance(0.95) else [],
            "analyzers": [f"{scheme}:a" for scheme in ["uid", "token", "mtls"]],
        }

    def revocations(self) -> Iterator[str]:
        for serial in self.serials if self.issuer else []:
            body = {"serial": serial} | ({"last_seq": self.rng.randrange(self.log.size)} if self.chance(0.7) else {})
            signer = self.issuer.ca_key if self.issuer and self.chance(0.8) else self.log.key
            if self.chance(0.5):
                yield json.dumps(certificates.sign("revocation", body, signer.sign)) + "\n"


class RegistryTree:
    def __init__(self, hashes: list[bytes]) -> None:
        self.hashes, self.size = hashes, len(hashes)

    def root_at(self, size: int) -> Any:
        return merkle.root(self.hashes[:size])

    def inclusion_proof(self, index: int, size: int) -> Any:
        return merkle.inclusion_proof(index, self.hashes[:size])

    def consistency_proof(self, old: int, size: int) -> Any:
        return merkle.consistency_proof(old, self.hashes[:size])


def write_story(rng: random.Random, bundle: Path, trust: Path, revocations: Path) -> None:
    while True:
        # The reference's own writers refuse some of the wrong records.
        with contextlib.suppress(ValueError, TypeError, KeyError, AttributeError):
            story = Story(rng)
            story.export(bundle)
            trust.write_text(json.dumps(story.trust()))
            revocations.write_text("".join(story.revocations()))
            return
