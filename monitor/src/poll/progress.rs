//! How far a catch-up has come, for the status page and for a terminal.

use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use indicatif::{ProgressBar, ProgressDrawTarget, ProgressStyle};

/// A bar appears only once a catch-up has taken this long.
const QUIET: Duration = Duration::from_millis(500);

pub struct Progress {
    bar: ProgressBar,
    is_bar_wanted: AtomicBool,
}

impl Default for Progress {
    fn default() -> Self {
        let template = "{wide_bar} {human_pos}/{human_len} entries, {eta} to go";
        let style =
            ProgressStyle::with_template(template).unwrap_or_else(|_| ProgressStyle::default_bar());
        Self {
            bar: ProgressBar::hidden().with_style(style),
            is_bar_wanted: false.into(),
        }
    }
}

impl Progress {
    pub fn show_bar(&self) {
        self.is_bar_wanted.store(true, Ordering::Relaxed);
    }

    /// `read` of the log's `size` entries are checked.
    pub fn set(&self, read: u64, size: u64) {
        self.bar.set_length(size);
        self.bar.set_position(read);
        if self.is_bar_wanted.load(Ordering::Relaxed)
            && read < size
            && self.bar.is_hidden()
            && self.bar.elapsed() > QUIET
        {
            self.bar.set_draw_target(ProgressDrawTarget::stderr());
        }
    }

    pub fn get(&self) -> Option<(u64, u64)> {
        Some((self.bar.position(), self.bar.length()?))
    }

    pub fn begin(&self) {
        self.bar.reset_elapsed();
    }

    pub fn end(&self) {
        if !self.bar.is_hidden() {
            self.bar.finish_and_clear();
            self.bar.set_draw_target(ProgressDrawTarget::hidden());
            self.bar.reset();
            self.bar.unset_length();
        }
    }
}
