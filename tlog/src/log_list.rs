//! Lists of logs (witness-network.org/log-list-format): `logs/v0`, then for each log `vkey`, an optional `origin`,
//! `qpd` and `contact`.

use crate::VerifierKey;
use crate::encoding::{Line, LineError, excerpt, typed_lines};

/// One log of a list.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct ListedLog {
    /// The key that signs its checkpoints.
    pub key: VerifierKey,
    /// Its origin, which is the key's name unless the list gives another.
    pub origin: String,
    /// How many checkpoints a day the log may submit.
    pub qpd: u32,
    /// How to reach its operator, as free text.
    pub contact: String,
}

/// Each log in turn, so that a long list need not be held twice. Stop at the first error.
pub fn entries(
    text: &str,
) -> Result<impl Iterator<Item = Result<ListedLog, LineError>>, LineError> {
    let mut lines = typed_lines(text)?.peekable();
    match lines.next() {
        Some(header) if header.keyword == "logs/v0" && header.value.is_empty() => {}
        other => {
            let line = other.map_or(1, |header| header.number);
            return Err(LineError {
                line,
                problem: "a list of logs begins with logs/v0".into(),
            });
        }
    }
    Ok(std::iter::from_fn(move || {
        let first = lines.next()?;
        Some(entry(&first, |keyword| {
            lines.next_if(|line| line.keyword == keyword)
        }))
    }))
}

/// Reads a whole list.
pub fn parse(text: &str) -> Result<Vec<ListedLog>, LineError> {
    entries(text)?.collect()
}

fn entry<'a>(
    first: &Line<'a>,
    mut next: impl FnMut(&str) -> Option<Line<'a>>,
) -> Result<ListedLog, LineError> {
    if first.keyword != "vkey" {
        return Err(first.error(format!("expected vkey, found {}", excerpt(&first.keyword))));
    }
    let key: VerifierKey = first.value.parse().map_err(|error| first.error(error))?;
    let origin = match next("origin") {
        Some(line) if line.value.is_empty() => return Err(line.error("the origin is empty")),
        Some(line) if line.value.contains(|c| c < ' ') => {
            return Err(line
                .error("the origin holds a tab or a control character, which no checkpoint can"));
        }
        Some(line) => line.value.into(),
        None => key.name().into(),
    };
    let qpd = next("qpd")
        .ok_or_else(|| first.error("this log has no qpd line after its vkey and origin"))?;
    let per_day = qpd.value.parse::<i32>().ok().filter(|&count| count > 0);
    let qpd = per_day
        .ok_or_else(|| qpd.error("qpd is a whole number from 1 to 2147483647"))?
        .unsigned_abs();
    let contact =
        next("contact").ok_or_else(|| first.error("this log has no contact line after its qpd"))?;
    Ok(ListedLog {
        key,
        origin,
        qpd,
        contact: contact.value.into(),
    })
}
