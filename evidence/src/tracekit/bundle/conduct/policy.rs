//! The parts of a signer's compiled policy that the rules read.

use std::cmp::Reverse;
use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use glob::Pattern;
use serde::Deserialize;
use serde::de::IgnoredAny;

use crate::json;

const TOOL_CLASSES: [&str; 12] = [
    "a2a", "app", "browser", "email", "fs", "harness", "http", "mcp", "payment", "shell", "sql",
    "unknown",
];

/// What there is of a policy that a record names.
#[derive(Clone)]
pub(super) enum Snapshot {
    Missing,
    /// Holds the cause.
    Unreadable(String),
    Read(Arc<Policy>),
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct Policy {
    pub deny: Vec<Rule>,
    pub ask: Vec<Rule>,
    pub flag: Vec<Rule>,
    pub unknown_tools: Option<String>,
    pub on_parse_error: Option<String>,
    pub approval_agent: Option<AiApprover>,
    pub sequences: Vec<Sequence>,
    pub limits: Vec<Limit>,
    respond: Vec<Response>,
    /// The class of each tool, by its name or a glob.
    tools: BTreeMap<String, String>,
    /// The classes and globs of the tools whose results are untrusted.
    untrusted: Vec<String>,
    /// The globs of `tools` with their classes, the most specific first.
    #[serde(skip)]
    tool_globs: Vec<(Pattern, String)>,
    #[serde(skip)]
    untrusted_globs: Vec<Pattern>,
    /// Each rule's label, by the rule's id.
    #[serde(skip)]
    labels: HashMap<String, String>,
}

#[derive(Deserialize)]
pub(super) struct Rule {
    pub id: String,
    pub label: Option<String>,
    pub class: Option<String>,
    pub field: Option<String>,
    pub pattern: Option<String>,
    pub tool: Option<IgnoredAny>,
    /// Set if the rule is about values that came from untrusted content.
    pub from: Option<IgnoredAny>,
    pub when: Option<RunCondition>,
    pub approval: Option<Approval>,
}

#[derive(Deserialize)]
pub(super) struct RunCondition {
    pub run_has: Vec<String>,
}

#[derive(Deserialize)]
pub(super) struct Approval {
    pub agent: Option<IgnoredAny>,
    pub passkey: Option<String>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct AiApprover {
    pub rules: Vec<String>,
    run: RunBound,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct RunBound {
    clean: Vec<String>,
}

/// Whose calls are counted together.
#[derive(Clone, Copy, Default, PartialEq, Eq, Hash, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(super) enum Scope {
    #[default]
    Run,
    Session,
    Owner,
    Principal,
}

/// Calls of these kinds, in this order, within `window` seconds.
#[derive(Deserialize)]
pub(super) struct Sequence {
    pub id: String,
    pub steps: Vec<String>,
    pub window: f64,
    #[serde(default)]
    pub scope: Scope,
    #[serde(default)]
    pub unless: Vec<String>,
}

/// At most `max` calls of one kind, or with `sum` at most that total amount, within `window` seconds.
#[derive(Deserialize)]
pub(super) struct Limit {
    pub id: String,
    #[serde(rename = "match")]
    pub name: String,
    pub max: i64,
    pub window: f64,
    pub sum: Option<IgnoredAny>,
    #[serde(default)]
    pub scope: Scope,
}

/// What the signer does when a trigger fires.
#[derive(Deserialize)]
pub(super) struct Response {
    trigger: String,
    pub mode: String,
    pub action: Option<String>,
    #[serde(default)]
    pub max: u64,
    #[serde(default)]
    pub window: f64,
    #[serde(default)]
    pub scope: Scope,
}

/// Tracekit's globs give `**` no meaning of its own.
fn compile(glob: &str) -> Result<Pattern, String> {
    let mut characters: Vec<_> = glob.chars().collect();
    characters.dedup_by(|a, b| *a == '*' && *b == '*');
    Pattern::new(&String::from_iter(characters))
        .map_err(|error| format!("glob {glob:.64}: {error}"))
}

impl Policy {
    pub fn read(text: &[u8]) -> Result<Self, String> {
        if !json::view(text)
            .map_err(|error| error.to_string())?
            .is_object()
        {
            return Err("it is not a JSON object".into());
        }
        let mut policy: Self =
            serde_json::from_slice(text).map_err(|error| format!("{:.200}", error.to_string()))?;
        let mut globs: Vec<_> = policy.tools.iter().collect();
        globs.retain(|(name, _)| name.contains(['*', '?', '[']));
        globs.sort_by_key(|(glob, _)| {
            Reverse(glob.chars().filter(|own| !"*?".contains(*own)).count())
        });
        for (glob, class) in globs {
            policy.tool_globs.push((compile(glob)?, class.clone()));
        }
        for glob in &policy.untrusted {
            if !TOOL_CLASSES.contains(&glob.as_str()) {
                policy.untrusted_globs.push(compile(glob)?);
            }
        }
        let labels = policy
            .rules()
            .filter_map(|rule| Some((rule.id.clone(), rule.label.clone()?)));
        policy.labels = labels.collect();
        Ok(policy)
    }

    pub fn rules(&self) -> impl Iterator<Item = &Rule> {
        self.deny.iter().chain(&self.ask).chain(&self.flag)
    }

    pub fn label_of(&self, rule_id: &str) -> Option<&str> {
        self.labels.get(rule_id).map(String::as_str)
    }

    pub fn class_of(&self, tool: &str) -> &str {
        let by_glob = || {
            let found = self.tool_globs.iter().find(|(glob, _)| glob.matches(tool));
            found.map(|(_, class)| class)
        };
        self.tools
            .get(tool)
            .or_else(by_glob)
            .map_or("unknown", String::as_str)
    }

    pub fn distrusts_results_of(&self, tool: &str) -> bool {
        let class = self.class_of(tool);
        self.untrusted.iter().any(|listed| listed == class)
            || self.untrusted_globs.iter().any(|glob| glob.matches(tool))
    }

    /// The labels that a run must not carry when the AI approver answers for it.
    pub fn run_bound(&self) -> &[String] {
        self.approval_agent
            .as_ref()
            .map_or(&[], |approver| &approver.run.clean)
    }

    /// The response to a trigger, or to the sequence or limit of that id.
    pub fn response_to(&self, trigger: &str) -> Option<&Response> {
        self.respond
            .iter()
            .rfind(|response| response.trigger == trigger)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_tools_class_is_its_own_or_that_of_the_most_specific_glob() {
        let text = r#"{"tools": {"mcp:*/*": "mcp", "mcp:db/**": "sql", "mcp:db/ls": "fs"}, "untrusted": ["mcp", "W?b*"]}"#;
        let policy = Policy::read(text.as_bytes()).unwrap();
        for (tool, class, is_untrusted) in [
            ("mcp:db/ls", "fs", false),
            ("mcp:db/a/b", "sql", false),
            ("mcp:web/get", "mcp", true),
            ("WebFetch", "unknown", true),
            ("mcp", "unknown", false),
        ] {
            assert_eq!(policy.class_of(tool), class);
            assert_eq!(policy.distrusts_results_of(tool), is_untrusted, "{tool}");
        }
    }
}
