//! Log lines on stderr. Every field is escaped here, so no caller can let other people's text forge a line.

use anyhow::{Context, Result};
use onlooker_host::text::printable;
use tracing::level_filters::LevelFilter;
use tracing_subscriber::field::MakeExt;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::fmt::{self, format};
use tracing_subscriber::prelude::*;

/// `ONLOOKER_LOG` overrides `usual`.
pub fn start(usual: LevelFilter) -> Result<()> {
    let level = match std::env::var("ONLOOKER_LOG") {
        Ok(level) if !level.is_empty() => {
            level.trim().parse().context("cannot use ONLOOKER_LOG")?
        }
        _ => usual,
    };
    let fields = format::debug_fn(|line, field, value| {
        if field.name() != "message" {
            write!(line, "{field}=")?;
        }
        line.write_str(&printable(&format!("{value:?}")))
    });
    let lines = fmt::layer()
        .fmt_fields(fields.delimited(" "))
        .with_target(false)
        .with_ansi(false)
        .log_internal_errors(false)
        .with_writer(std::io::stderr);
    // Libraries stay silent, since their lines can hold URLs and headers.
    Ok(tracing_subscriber::registry()
        .with(lines)
        .with(Targets::new().with_target("onlooker", level))
        .try_init()?)
}
