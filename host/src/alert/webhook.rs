//! The webhook's body: a Slack message, with the alert's own fields beside it for other receivers.

use serde_json::json;

use super::Alert;
use crate::text;

/// Slack refuses a block of more than 3,000 characters.
const MAX_CHARACTERS: usize = 2900;

pub(super) fn body(alert: &Alert) -> String {
    // Slack reads mentions and links in `<…>`. It shows the block, where nothing is markup, and notifies with `text`.
    let escaped = alert
        .line()
        .replace('&', "&amp;")
        .replace('<', "&lt;")
        .replace('>', "&gt;");
    let line = text::shorten(&escaped, MAX_CHARACTERS);
    json!({
        "text": line,
        "blocks": [{"type": "section", "text": {"type": "plain_text", "text": line, "emoji": false}}],
        "mrkdwn": false,
        "unfurl_links": false,
        "unfurl_media": false,
        "alert": alert,
    })
    .to_string()
}
