//! Many logs on one page: how many have each verdict, then a row for each, the most urgent first.

use askama::Template;
use onlooker_evidence::documents::statement::Standing;

use super::tone;
use super::words::{number, relative, safe};
use crate::status::{Status, Verdict};

#[derive(Template)]
#[template(path = "overview.html")]
pub struct Overview {
    totals: Vec<(Verdict, String)>,
    rows: Vec<Row>,
}

/// It links to `logs/<name>/`.
pub struct Row {
    name: String,
    origin: String,
    verdict: Verdict,
    /// Conflicts, warnings, entries read, and entries behind.
    counts: [String; 4],
    checked: String,
}

impl Overview {
    pub fn new(rows: impl IntoIterator<Item = Row>) -> Self {
        let mut rows: Vec<_> = rows.into_iter().collect();
        rows.sort_by(|a, b| (a.verdict, &a.name).cmp(&(b.verdict, &b.name)));
        let total = |same: &[Row]| Some((same.first()?.verdict, number(same.len() as u64)));
        Self {
            totals: rows
                .chunk_by(|a, b| a.verdict == b.verdict)
                .filter_map(total)
                .collect(),
            rows,
        }
    }
}

impl Row {
    pub fn new(name: &str, status: &Status, now: u64) -> Self {
        let count = |standing| status.count(standing) as u64;
        Self {
            name: safe(name),
            origin: safe(&status.statement.origin),
            verdict: status.verdict(now),
            counts: [
                count(Standing::Conflict),
                count(Standing::Warning),
                status.read_size,
                status.backlog(),
            ]
            .map(number),
            checked: status
                .polls
                .checked_at
                .map_or("never".into(), |time| relative(time, now)),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::status::verdict::tests::clean_status;

    #[test]
    fn the_log_that_needs_attention_comes_first() {
        let mut fresh = clean_status();
        fresh.polls.checked_at = Some(9000);
        let mut stale = clean_status();
        stale.statement.origin = "<b>\u{202e}".into();
        let html = Overview::new([
            Row::new("a", &fresh, 9000),
            Row::new("z", &stale, 9000),
            Row::new("b", &fresh, 9000),
        ])
        .render()
        .unwrap();
        assert!(
            ["z", "a", "b"]
                .map(|name| html.find(&format!("href=\"logs/{name}/\"")).unwrap())
                .is_sorted()
        );
        assert!(
            html.contains(">2</span> clean") && !html.contains("<b>") && !html.contains('\u{202e}'),
            "{html}"
        );
    }
}
