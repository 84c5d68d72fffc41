//! Numbers, times and other people's text as a reader wants them.

use std::cmp::Ordering;

use onlooker_evidence::documents::report::utc;
use onlooker_host::text::{printable, shorten};

const MAX_CHARACTERS: usize = 2000;

/// Text that cannot move a cursor, hide itself or reorder its neighbours.
pub fn safe(text: &str) -> String {
    printable(&shorten(text, MAX_CHARACTERS)).into_owned()
}

pub fn number(count: u64) -> String {
    indicatif::HumanCount(count).to_string()
}

pub fn counted(count: u64, one: &str, several: &str) -> String {
    format!(
        "{} {}",
        number(count),
        if count == 1 { one } else { several }
    )
}

pub fn span(seconds: u64) -> String {
    match seconds {
        ..120 => format!("{seconds} s"),
        120..7200 => format!("{} min", seconds / 60),
        7200..172_800 => format!("{} h", seconds / 3600),
        _ => format!("{} days", number(seconds / 86_400)),
    }
}

pub fn relative(time: u64, now: u64) -> String {
    let distance = span(time.abs_diff(now));
    match time.cmp(&now) {
        Ordering::Less => format!("{distance} ago"),
        Ordering::Equal => "just now".into(),
        Ordering::Greater => format!("in {distance}"),
    }
}

pub fn moment(time: u64, now: u64) -> String {
    format!("{} ({})", utc(time), relative(time, now))
}

/// When something last happened, if it ever did.
pub fn ago_or_never(time: Option<u64>, now: u64) -> String {
    time.map_or("never".into(), |time| relative(time, now))
}
