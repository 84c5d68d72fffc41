//! How far an audit has come, on standard error.

use indicatif::{ProgressBar, ProgressStyle};

/// Without a terminal for the bar, a line is printed each time this many bundles are done.
const BUNDLES_PER_LINE: u64 = 100;

/// The bar goes away when this is dropped.
pub struct Progress {
    bar: ProgressBar,
    total: usize,
}

impl Progress {
    pub fn start(total: usize) -> Self {
        eprintln!("Checking {total} bundle(s).");
        let style =
            ProgressStyle::with_template("{wide_bar} {human_pos}/{human_len} bundles, {eta} to go");
        let bar = ProgressBar::new(total as u64)
            .with_style(style.unwrap_or_else(|_| ProgressStyle::default_bar()));
        Self { bar, total }
    }

    pub fn advance(&self) {
        self.bar.inc(1);
        let done = self.bar.position();
        if self.bar.is_hidden() && done.is_multiple_of(BUNDLES_PER_LINE) {
            eprintln!("Checked {done} of {}.", self.total);
        }
    }
}
