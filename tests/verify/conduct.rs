//! Rules that relate a run's records to each other and to a policy. Those of formats 1.6 and 1.8 are tested only here,
//! since no such reference can be installed. The differential suite has far more cases of the others.

use onlooker_evidence::documents::report::utc;
use onlooker_evidence::json::{MAX_SAFE_INTEGER, canonical};
use onlooker_evidence::tracekit::sample::Log;
use onlooker_evidence::tracekit::spell_hash;
use onlooker_tlog::Hash;
use serde_json::{Value, json};

use crate::audit::{Audit, ONLY_WITNESSED, Report, cosigned, new_log};
use crate::export::{self, TENANT};
use crate::support::Finished;
use crate::support::zip::zip;

const DAY: u64 = 86_400;
const SECRETS: &str = "secrets_access";

/// `base` with the members of `more`, of which a null removes one.
fn with(mut base: Value, more: Value) -> Value {
    let members = base.as_object_mut().unwrap();
    for (name, value) in more.as_object().unwrap() {
        match value {
            Value::Null => members.remove(name),
            _ => members.insert(name.clone(), value.clone()),
        };
    }
    base
}

fn hash_of(value: &Value) -> String {
    spell_hash(&Hash::of(canonical(value)))
}

fn commitment(of: &str) -> String {
    format!("hmac-{}", hash_of(&of.into()))
}

fn micros(time: u64) -> String {
    utc(time).replace('Z', ".000000Z")
}

/// One run being written, whose owner is `uid:1000`.
struct Run {
    log: Log,
    /// The last is in force. All are in the bundle.
    policies: Vec<Value>,
    length: u64,
}

impl Run {
    fn under(policy: Value) -> Self {
        let mut log = new_log();
        log.register(TENANT, "run");
        Self {
            log,
            policies: vec![policy],
            length: 1,
        }
    }

    fn policy_hash(&self) -> String {
        hash_of(self.policies.last().unwrap())
    }

    /// Gives the record's `run_seq`.
    fn write_with(&mut self, kind: &str, data: Value, members: Value) -> u64 {
        let event = with(self.log.event(TENANT, "run", kind, data), members);
        self.log.append(&self.log.seal(&event));
        self.length += 1;
        self.length - 1
    }

    fn write(&mut self, kind: &str, data: Value) -> u64 {
        self.write_with(kind, data, json!({}))
    }

    fn decision(&self, decision: &str, rule_ids: &[&str]) -> Value {
        json!({
            "tool_use_id": "call", "tool": "Bash", "decision": decision, "rule_ids": rule_ids,
            "decision_id": format!("d{}", self.length), "policy_hash": self.policy_hash(),
        })
    }

    fn decide(&mut self, decision: &str, rule_ids: &[&str], more: Value) -> u64 {
        let call = json!({ "tool_call_id": format!("c{}", self.length) });
        self.write_with(
            "policy.decision",
            with(self.decision(decision, rule_ids), more),
            call,
        )
    }

    /// Holds a call and asks for an approval, whose id it gives.
    fn ask(&mut self, rule: &str, more: Value) -> String {
        let decided = self.decide("ask", &[rule], json!({}));
        let id = format!("a{decided}");
        let hash = self.policy_hash();
        let expiry = micros(self.log.time);
        let request = json!({
            "approval_id": id, "policy_hash": hash, "rule_ids": [rule], "expires_at": expiry, "requester": "uid:1000",
            "decision_id": format!("d{decided}"), "binding_digest": hash,
            "agent": { "eligible": true, "reason": "", "rules": [], "conditions_hash": hash, "args_key": commitment("") },
            "binding": {
                "v": 1, "approval_id": id, "tenant": TENANT, "run_id": "run", "tool_call_id": "c", "attempt": 0,
                "tool": "Bash", "args_commitment": commitment(""), "args_source": "raw", "policy_hash": hash,
                "nonce": "0".repeat(32), "expires_at": expiry,
            },
        });
        self.write("approval.request", with(request, more));
        id
    }

    fn answer(&mut self, id: &str, more: Value) {
        let answer = json!({ "tool_use_id": "call", "approval_id": id, "decision": "approve", "approver": "uid:2", "channel": "rpc" });
        self.write("approval", with(answer, more));
    }

    fn add_label(&mut self, label: &str, source: u64) {
        self.write(
            "run.label",
            json!({ "label": label, "action": "add", "by": "signer", "source": source }),
        );
    }

    fn clear_label(&mut self, identity: &str, more: Value) {
        let clear = json!({ "label": SECRETS, "action": "clear", "by": "person", "identity": identity, "person": "p" });
        self.write("run.label", with(clear, more));
    }

    fn verify_in(&self, audit: &Audit, with_policies: bool) -> Finished {
        let mut log = self.log.clone();
        log.finish(TENANT, "run");
        let mut files = export::files(&cosigned(&log), &["run"], false);
        for text in self
            .policies
            .iter()
            .filter(|_| with_policies)
            .map(canonical)
        {
            files.insert(format!("policies/{}.json", Hash::of(&text).to_hex()), text);
        }
        audit.write("run.tkb", zip(&export::entries_asking_for("1.8.0", &files)));
        audit.verify("run.tkb --strict")
    }

    fn verify(&self) -> Finished {
        self.verify_in(&Audit::new(), true)
    }
}

#[test]
fn an_incident_must_follow_from_its_run_and_be_honoured() {
    let policy = json!({
        "tools": { "Bash": "shell" },
        "limits": [{ "id": "BURST", "match": "*", "count": true, "max": 1, "window": 60 }],
        "respond": [{ "trigger": "BURST", "mode": "enforce", "action": "hold" }],
    });
    let scope = json!({ "kind": "run", "id": "run" });
    let verify = |pause: u64, holds: bool, next_decision: &str| {
        let mut run = Run::under(policy.clone());
        run.decide("allow", &[], json!({}));
        run.log.time += pause;
        let cited = run.decide("allow", &[], json!({}));
        run.write("incident.opened", json!({
            "incident_id": "i", "trigger": "limit", "rule_ids": ["BURST"], "scope": scope, "mode": "enforce",
            "cites": [{ "run_id": "run", "run_seq": cited }], "actions": ["hold"], "would": ["hold"],
        }));
        if holds {
            run.write(
                "run.held",
                json!({ "incident_id": "i", "scope": scope, "by": "signer", "reason": "" }),
            );
        }
        run.decide(next_decision, &[], json!({}));
        run.verify()
    };
    verify(60, true, "deny").says(0, &["[PASS] incidents — 1 incident(s): 1 checked"]);
    verify(61, true, "deny").says(1, &["incident i (limit) does not follow"]);
    verify(0, false, "deny").says(
        1,
        &["incident i enforces hold on this run, which no run.held"],
    );
    verify(0, true, "allow").says(1, &["allow while the run is held by incident i"]);
}

#[test]
fn more_holds_than_can_be_followed_leave_a_run_unverifiable() {
    let mut run = Run::under(json!({}));
    let scope = json!({ "kind": "run", "id": "run" });
    for number in 0..1025 {
        run.write(
            "run.held",
            json!({ "incident_id": number.to_string(), "scope": scope, "by": "", "reason": "" }),
        );
    }
    run.verify().says(
        2,
        &[
            "not checked by this verifier: incidents",
            "more than 1,024 incidents",
        ],
    );
}

#[test]
fn an_agent_approves_only_under_rules_that_permit_agents() {
    let policy =
        json!({ "ask": [{ "id": "OPEN", "approval": { "agent": {} } }, { "id": "CLOSED" }] });
    let approved_under = |rule| {
        let mut run = Run::under(policy.clone());
        let id = run.ask(rule, json!({}));
        run.answer(&id, json!({ "approver_kind": "agent" }));
        run
    };
    approved_under("OPEN")
        .verify()
        .says(0, &["[PASS] approvals by agents — 1 approval(s)"]);
    let run = approved_under("CLOSED");
    run.verify()
        .says(1, &["rule CLOSED does not permit agents"]);

    let audit = Audit::new();
    run.verify_in(&audit, false)
        .says(3, &["bounds unchecked for 1", "[WARN] label policies"]);
    let text = String::from_utf8(canonical(&policy)).unwrap();
    audit.change_trust(|trust| trust["policies"] = json!([text]));
    run.verify_in(&audit, false)
        .says(1, &["rule CLOSED does not permit agents"]);
}

fn labelling_policy() -> Value {
    json!({
        "tools": { "Bash": "shell", "Web*": "http", "Task": "harness" },
        "untrusted": ["http"],
        "flag": [{ "id": "READ", "label": SECRETS }, { "id": "NET", "label": "egress" }],
        "ask": [
            { "id": "LEAK", "field": "labels", "pattern": r"\begress\b", "when": { "run_has": [SECRETS] } },
            { "id": "WARY", "field": "line", "pattern": "rm", "when": { "run_has": ["untrusted_content"] } },
        ],
    })
}

/// A run that has read a secret, and has been labelled for it.
fn labelled_run() -> Run {
    let mut run = Run::under(labelling_policy());
    let source = run.decide("flag", &["READ"], json!({}));
    run.add_label(SECRETS, source);
    run
}

#[test]
fn whatever_sets_a_label_must_be_followed_by_it() {
    type Cause = fn(&mut Run) -> u64;
    let causes: [(&[&str], Cause); 9] = [
        (&[SECRETS], |run| run.decide("flag", &["READ"], json!({}))),
        (&[], |run| run.decide("deny", &["READ"], json!({}))),
        (&[], |run| {
            run.decide("allow", &["READ"], json!({ "tool": "Task" }))
        }),
        (&["untrusted_content"], |run| {
            run.decide("allow", &[], json!({ "tool": "WebFetch" }))
        }),
        (&[SECRETS, "untrusted_content"], |run| {
            run.decide("flag", &["TK-OVERSIZE"], json!({}))
        }),
        (&[SECRETS, "untrusted_content"], |run| {
            run.write(
                "capture.gap",
                json!({ "kind": "tailer_lost", "reason": "" }),
            )
        }),
        (&[SECRETS], |run| {
            let id = run.ask("READ", json!({}));
            run.write("approval.consumed", json!({ "approval_id": id }))
        }),
        (&[SECRETS], |run| {
            let call =
                json!({ "tool_call_id": format!("c{}", run.decide("deny", &["READ"], json!({}))) });
            run.write_with(
                "capture.gap",
                json!({ "kind": "executed_against_policy", "reason": "" }),
                call,
            )
        }),
        (&["untrusted_content"], |run| {
            run.write("input.observed", json!({
                "source": "mail", "trust": "untrusted", "output": { "value": 1, "redacted": false }, "salt_id": "s",
                "redaction": { "rules": [], "count": 0, "client_claimed": false },
            }))
        }),
    ];
    for (labels, cause) in causes {
        for adds in [true, false] {
            let mut run = Run::under(labelling_policy());
            let source = cause(&mut run);
            labels
                .iter()
                .filter(|_| adds)
                .for_each(|label| run.add_label(label, source));
            run.decide("allow", &[], json!({}));
            let report = run.verify().stdout;
            let is_honest = adds || labels.is_empty();
            assert_eq!(
                report.contains("[PASS] run labels — 1 run(s) replayed"),
                is_honest,
                "{report}"
            );
            for label in labels.iter().filter(|_| !adds) {
                assert!(
                    report.contains(&format!("sets {label}, which no run.label adds before")),
                    "{report}"
                );
            }
        }
    }
}

#[test]
fn a_label_is_added_only_for_a_cause_and_cleared_only_by_another_person() {
    type Step = fn(&mut Run);
    let cases: [(Step, i32, &str); 8] = [
        (
            |run| run.add_label(SECRETS, 1),
            1,
            "which the run carries already",
        ),
        (
            |run| run.add_label("untrusted_content", 1),
            1,
            "citing run_seq 1, which does not set it",
        ),
        (|run| run.clear_label("uid:2", json!({})), 0, ONLY_WITNESSED),
        (
            |run| run.clear_label("uid:2", json!({ "label": "untrusted_content" })),
            1,
            "does not carry",
        ),
        (
            |run| run.clear_label("uid:1000", json!({})),
            1,
            "cleared by the run's own owner",
        ),
        (
            |run| run.clear_label("uid:1000", json!({ "self_cleared": true })),
            0,
            "Assurance: dev;",
        ),
        (
            |run| {
                run.write("run.writer", json!({ "identity": "uid:2", "stream": "s" }));
                run.clear_label("uid:2", json!({}));
            },
            1,
            "one of its writers",
        ),
        (
            |run| {
                let inherited = json!({ "run_id": "other", "run_seq": 3 });
                run.write("run.label", json!({ "label": "untrusted_content", "action": "add", "by": "signer", "inherited": inherited }));
            },
            0,
            "1 label(s) inherited",
        ),
    ];
    for (step, code, text) in cases {
        let mut run = labelled_run();
        step(&mut run);
        run.verify().says(code, &[text]);
    }
}

#[test]
fn a_decision_applies_the_rules_that_read_the_runs_labels() {
    for (rule_ids, cited, code, text) in [
        (
            &["NET", "LEAK"][..],
            json!([SECRETS]),
            0,
            "[PASS] run labels",
        ),
        (
            &["NET"],
            Value::Null,
            1,
            "LEAK applies (the call's labels are 'egress'",
        ),
        (
            &["NET", "LEAK"],
            Value::Null,
            1,
            "LEAK applied without run_labels naming secrets_access",
        ),
        (
            &["WARY"],
            json!(["untrusted_content"]),
            1,
            "which the run did not carry",
        ),
    ] {
        let mut run = labelled_run();
        run.decide("ask", rule_ids, json!({ "run_labels": cited }));
        run.verify().says(code, &[text]);
    }
}

#[test]
fn between_two_policies_a_label_that_only_one_reads_may_be_added_or_not() {
    for adds in [true, false] {
        let mut run = Run::under(json!({}));
        run.decide("allow", &[], json!({}));
        let gap = run.write("reconcile.hook_missing", json!({ "layers": [] }));
        if adds {
            run.add_label(SECRETS, gap);
        }
        run.policies.push(labelling_policy());
        run.decide("allow", &[], json!({}));
        run.verify()
            .says(3, &["[PASS] run labels — 1 run(s) replayed"]);
    }
}

#[test]
fn labels_without_a_policy_are_asserted_and_with_a_strange_one_unverifiable() {
    labelled_run()
        .verify_in(&Audit::new(), false)
        .says(3, &["1 signer-asserted", "[WARN] label policies"]);
    for (rule, cause) in [
        (
            json!({ "id": "A", "when": { "run_has": ["new_label"] } }),
            "unknown label new_label",
        ),
        (
            json!({ "id": "A", "field": "labels", "pattern": "(?=a)", "when": { "run_has": [] } }),
            "the pattern of rule A",
        ),
        (json!({ "id": 7 }), "expected a string"),
    ] {
        let mut run = Run::under(json!({ "ask": [rule] }));
        run.decide("allow", &[], json!({}));
        run.verify().says(
            2,
            &[
                "UNVERIFIABLE (not checked by this verifier: run labels)",
                cause,
            ],
        );
    }
}

/// A person answers a call, and a day later the AI approver says yes to one like it.
struct AiCase {
    persons_request: Value,
    persons_answer: Value,
    in_between: fn(&mut Run),
    relied_on: Value,
}

impl Default for AiCase {
    fn default() -> Self {
        Self {
            persons_request: json!({}),
            persons_answer: json!({}),
            in_between: |_| {},
            relied_on: json!({}),
        }
    }
}

fn ask_ai(run: &mut Run, more: Value) -> String {
    let ai = json!({
        "key": { "rules": ["TK-A025"], "tool": "Bash", "target": {}, "project": null }, "digest": commitment("like"),
        "labels": [], "clean": true, "precedents": { "approve": [], "reject": [] },
    });
    run.ask("TK-A025", json!({ "ai": with(ai, more) }))
}

impl AiCase {
    fn run(self) -> Run {
        let mut run = Run::under(json!({
            "tools": { "Bash": "shell" }, "ask": [{ "id": "TK-A025" }], "flag": [{ "id": "READ", "label": SECRETS }],
            "approval_agent": { "rules": ["TK-A025"], "run": { "clean": [SECRETS] } },
        }));
        let precedent = ask_ai(&mut run, self.persons_request);
        run.answer(
            &precedent,
            with(json!({ "run_clean": true }), self.persons_answer),
        );
        run.log.time += DAY;
        (self.in_between)(&mut run);
        let id = ask_ai(&mut run, json!({}));
        let yes = json!({ "model": "m", "decision": "approve" });
        let relied_on = json!({
            "precedents": { "approve": [precedent, "elsewhere"], "reject": [] }, "policy_hash": run.policy_hash(),
            "playbook": { "version": 0, "digest": run.policy_hash() }, "labels": [], "mode": "enforce",
            "view": commitment(""), "answers": [yes, yes],
        });
        run.answer(
            &id,
            json!({ "approver_kind": "agent", "relied_on": with(relied_on, self.relied_on) }),
        );
        run
    }
}

#[test]
fn the_ai_approver_needs_two_answers_and_a_persons_precedent() {
    AiCase::default().run().verify().says(
        0,
        &["1 AI approval(s) that decided (1 precedent(s) checked, 1 in runs"],
    );
    let request = |persons_request| AiCase {
        persons_request,
        ..AiCase::default()
    };
    let answer = |persons_answer| AiCase {
        persons_answer,
        ..AiCase::default()
    };
    let then = |in_between| AiCase {
        in_between,
        ..AiCase::default()
    };
    let relying = |relied_on| AiCase {
        relied_on,
        ..AiCase::default()
    };
    for (case, text) in [
        (
            request(json!({ "digest": commitment("unlike") })),
            "of another kind of call",
        ),
        (
            request(json!({ "clean": false })),
            "asked for in a run that was not clean",
        ),
        (
            answer(json!({ "run_clean": false })),
            "given in a run that was not clean",
        ),
        (
            answer(json!({ "decision": "timeout" })),
            "is no person's approval",
        ),
        (
            answer(json!({ "self_approved": true })),
            "was self-approved",
        ),
        (
            answer(json!({ "break_glass": true })),
            "was a break-glass answer",
        ),
        (
            then(|run| run.log.time += 29 * DAY + 1),
            "more than 30 days older",
        ),
        (
            then(|run| {
                _ = run.write(
                    "precedent.revoked",
                    json!({ "approval_id": "a1", "by": "p" }),
                )
            }),
            "was revoked",
        ),
        (
            then(|run| {
                let id = ask_ai(run, json!({}));
                run.answer(&id, json!({ "decision": "reject", "run_clean": true }));
            }),
            "a person's rejection of a call like it (a4)",
        ),
        (relying(json!({ "mode": "shadow" })), "without two answers"),
        (
            relying(json!({ "answers": [{ "model": "m", "decision": "approve" }] })),
            "without two answers",
        ),
        (
            relying(json!({ "precedents": { "approve": [], "reject": [] } })),
            "without a person's precedent",
        ),
        (
            relying(json!({ "policy_hash": hash_of(&json!(1)) })),
            "cites another policy",
        ),
    ] {
        case.run().verify().says(1, &["[FAIL] AI approvals", text]);
    }
}

#[test]
fn the_ai_approver_answers_only_in_a_run_that_its_policy_counts_as_clean() {
    let read_a_secret = |run: &mut Run| {
        let source = run.decide("flag", &["READ"], json!({}));
        run.add_label(SECRETS, source);
    };
    let run = AiCase {
        in_between: read_a_secret,
        ..AiCase::default()
    }
    .run();
    run.verify()
        .says(1, &["[FAIL] AI run bound", "carried secrets_access"]);

    let mut run = AiCase::default().run();
    read_a_secret(&mut run);
    run.verify().says(0, &[]);
    run.write("approval.consumed", json!({ "approval_id": "a4" }));
    run.verify().says(1, &["[FAIL] AI run bound"]);

    let run = AiCase {
        relied_on: json!({ "labels": ["untrusted_content"] }),
        ..AiCase::default()
    }
    .run();
    run.verify().says(0, &["[PASS] AI run bound"]);
    run.verify_in(&Audit::new(), false)
        .says(1, &["[FAIL] AI run bound", "which is not in the bundle"]);
}

/// A run with a grant of three payments to `shop`, of up to 100 each and 250 in all; and the grant's id.
fn granted(grant_changes: Value, record_changes: Value) -> (Run, String) {
    let mut run = Run::under(json!({}));
    let intent = json!({
        "pcm_schema": 0, "name": "payment.send", "grant": true,
        "fields": {
            "amount": { "type": "int", "min": 1, "max": MAX_SAFE_INTEGER },
            "currency": { "type": "id", "pattern": "[A-Z][A-Z0-9]{2,9}" },
            "payee": { "type": "id", "pattern": "[A-Za-z0-9._:@/+=-]{1,128}" },
        },
    });
    let grant = json!({
        "pcm_grant": 0, "ts": micros(run.log.time), "expires_at": micros(run.log.time + DAY), "subject": "uid:1000",
        "issuer": { "kind": "person", "id": "uid:2", "person": "ann", "run": "run", "tenant": TENANT },
        "intent": format!("payment.send@{}", hash_of(&intent)), "delegable": false, "parent": null,
        "sig": { "key": "log", "sig": "" },
        "caveats": [
            { "field": "currency", "op": "==", "value": "USD" },
            { "field": "payee", "op": "in", "value": ["shop"] },
            { "field": "amount", "op": "<", "value": 101 },
        ],
    });
    let grant = with(grant, grant_changes);
    let id = format!("g-{}", &hash_of(&grant)[7..23]);
    let record = json!({
        "name": "intent.grant", "id": id, "grant": grant, "tools": ["Bash"], "used": [0, 0], "self_approved": false,
        "limits": [{ "op": "sum", "field": "amount", "max": 250 }, { "op": "count", "max": 3 }],
    });
    run.write("ext", with(record, record_changes));
    (run, id)
}

fn payment(amount: u64) -> Value {
    json!({ "amount": amount, "currency": "USD", "payee": "shop" })
}

fn pay(run: &mut Run, id: &str, amount: u64, totals: [u64; 2], changes: Value) {
    let release = json!({ "id": id, "fields": payment(amount), "used": totals, "tier": "T1" });
    let decision = run.decision("flag", &["TK-GRANT"]);
    run.write_with(
        "policy.decision",
        decision,
        json!({ "ext": { "grant": with(release, changes) } }),
    );
}

#[test]
fn a_payment_must_keep_to_its_grant() {
    type Step = fn(&mut Run, &str);
    let cases: [(Step, i32, &str); 12] = [
        (
            |run, id| pay(run, id, 50, [250, 3], json!({})),
            0,
            "1 grant(s) by ann (0 self-approved, 0 revoked); 3 call(s)",
        ),
        (
            |run, id| pay(run, id, 51, [251, 3], json!({})),
            1,
            "the total amount would be 251",
        ),
        (
            |run, id| pay(run, id, 101, [301, 3], json!({})),
            1,
            "the amount 101 is out of its bounds",
        ),
        (
            |run, id| (3..5).for_each(|count| pay(run, id, 1, [198 + count, count], json!({}))),
            1,
            "number of payments would be 4",
        ),
        (
            |run, id| pay(run, id, 1, [1, 1], json!({})),
            1,
            "records the totals [1,1], not [201, 3]",
        ),
        (
            |run, id| pay(run, id, 1, [201, 3], json!({ "tier": "T2" })),
            1,
            "says tier T2",
        ),
        (
            |run, id| {
                pay(
                    run,
                    id,
                    1,
                    [201, 3],
                    json!({ "fields": with(payment(1), json!({ "payee": "thief" })) }),
                )
            },
            1,
            "payee thief",
        ),
        (
            |run, _| pay(run, "g-0", 1, [1, 1], json!({})),
            1,
            "names grant g-0, which is not earlier in its run",
        ),
        (
            |run, _| _ = run.decide("flag", &["TK-GRANT"], json!({})),
            1,
            "has no ext.grant",
        ),
        (
            |run, id| pay(run, id, 1, [201, 3], json!({ "memo": "" })),
            2,
            "not checked by this verifier: intent grants",
        ),
        (
            |run, id| {
                run.log.time += DAY;
                pay(run, id, 1, [201, 3], json!({}));
            },
            1,
            "it expired at",
        ),
        (
            |run, id| {
                run.write("ext", json!({ "name": "intent.revoked", "id": id }));
                pay(run, id, 1, [201, 3], json!({}));
            },
            1,
            "it was revoked",
        ),
    ];
    for (step, code, text) in cases {
        let (mut run, id) = granted(json!({}), json!({}));
        pay(&mut run, &id, 100, [100, 1], json!({}));
        pay(&mut run, &id, 100, [200, 2], json!({}));
        step(&mut run, &id);
        run.verify().says(code, &[text]);
    }
}

#[test]
fn only_a_persons_bounded_grant_for_this_run_releases_anything() {
    let for_another_run =
        json!({ "kind": "person", "id": "uid:2", "run": "other", "tenant": TENANT });
    let first = json!({ "fields": payment(7), "approval_id": "a", "tool_call_id": "c" });
    for (grant, record, code, text) in [
        (
            json!({ "issuer": for_another_run }),
            json!({}),
            1,
            "not a person's grant for this run alone",
        ),
        (
            json!({ "delegable": true }),
            json!({}),
            1,
            "not a person's grant for this run alone",
        ),
        (
            json!({ "expires_at": "2999-01-01T00:00:00.000000Z" }),
            json!({}),
            1,
            "within 24 hours",
        ),
        (json!({ "caveats": [] }), json!({}), 1, "one known currency"),
        (
            json!({ "intent": "mail.send@x" }),
            json!({}),
            1,
            "its intent is not payment.send",
        ),
        (
            json!({}),
            json!({ "limits": [{ "op": "count", "max": 3 }] }),
            1,
            "one limit on the total amount",
        ),
        (
            json!({}),
            json!({ "first": first }),
            1,
            "starts with the wrong totals",
        ),
        (
            json!({}),
            json!({ "tools": ["Other"] }),
            1,
            "a tool that grant",
        ),
        (
            json!({ "intent": "payment.send@x" }),
            json!({}),
            2,
            "another version of payment.send",
        ),
        (
            json!({ "new": 1 }),
            json!({}),
            2,
            "a member that this verifier does not know",
        ),
        (
            json!({}),
            json!({ "self_approved": true }),
            0,
            "Assurance: dev;",
        ),
    ] {
        let (mut run, id) = granted(grant, record);
        pay(&mut run, &id, 1, [1, 1], json!({}));
        run.verify().says(code, &[text]);
    }
    let (run, _) = granted(json!({}), json!({ "id": "g-0" }));
    run.verify().says(
        3,
        &["[WARN] intent grants", "its id is not that of its content"],
    );
}

#[test]
fn a_box_label_counts_only_as_a_signer_writes_it() {
    let label = json!({ "id": "b", "image_digest": hash_of(&json!(0)), "allow": [], "engine": "firecracker" });
    for (label, code, text) in [
        (label.clone(), 0, "[PASS] boxed agent — 1 run(s)"),
        (
            with(label, json!({ "engine": "chroot" })),
            3,
            "[WARN] boxed agent",
        ),
    ] {
        let mut run = Run {
            log: new_log(),
            policies: Vec::new(),
            length: 0,
        };
        let identity = json!({ "scheme": "uid", "subject": "1000", "attested": true });
        let registration =
            json!({ "agent": { "name": "a" }, "identity": identity, "caller": "uid:1" });
        run.write_with(
            "run.registered",
            registration,
            json!({ "ext": { "box": label } }),
        );
        run.verify().says(code, &[text]);
    }
}
