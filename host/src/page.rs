//! The frame of every page: one inline stylesheet, one inline script for pages that follow a status, and a policy under
//! which nothing else loads or runs.

use std::sync::LazyLock;

use askama::Template;
use aws_lc_rs::digest::{SHA256, digest};
use base64::prelude::{BASE64_STANDARD, Engine};

use crate::http::{self, HeaderValue, Response, StatusCode, header};

const STYLE: &str = include_str!("../templates/page.css");
const SCRIPT: &str = include_str!("../templates/follow.js");

static POLICY: LazyLock<HeaderValue> = LazyLock::new(|| {
    let [style, script] =
        [STYLE, SCRIPT].map(|text| BASE64_STANDARD.encode(digest(&SHA256, text.as_bytes())));
    let policy = format!(
        "default-src 'none'; style-src 'sha256-{style}'; script-src 'sha256-{script}'; connect-src 'self'; \
         img-src data:; base-uri 'none'; form-action 'none'; frame-ancestors 'none'"
    );
    policy
        .try_into()
        .unwrap_or(HeaderValue::from_static("default-src 'none'"))
});

#[derive(Template)]
#[template(path = "page.html")]
struct Page<'a> {
    title: &'a str,
    body: String,
    as_of: Option<&'a str>,
}

/// A whole page around `body`, a template for the inside of `<main>`. The policy forbids `style` attributes, so use
/// the classes of `templates/page.css`.
pub fn respond(title: &str, body: &impl Template) -> Response {
    framed(title, body, None)
}

/// As [`respond`], for a page that shows how things are `as_of` a time. Left open, it keeps itself current, or says that
/// it cannot. An element keeps its state across updates if it has an id or stays in its place.
pub fn respond_and_follow(title: &str, body: &impl Template, as_of: &str) -> Response {
    framed(title, body, Some(as_of))
}

fn framed(title: &str, body: &impl Template, as_of: Option<&str>) -> Response {
    let Ok(html) = body
        .render()
        .and_then(|body| Page { title, body, as_of }.render())
    else {
        return http::text(
            StatusCode::INTERNAL_SERVER_ERROR,
            "cannot render the page\n",
        );
    };
    let mut response = http::reply(StatusCode::OK, "text/html; charset=utf-8", html);
    let headers = response.headers_mut();
    headers.insert(header::CONTENT_SECURITY_POLICY, POLICY.clone());
    headers.insert(header::CACHE_CONTROL, HeaderValue::from_static("no-cache"));
    headers.insert(
        header::REFERRER_POLICY,
        HeaderValue::from_static("no-referrer"),
    );
    response
}

#[cfg(test)]
mod tests {
    use super::*;

    #[derive(Template)]
    #[template(source = "<h1>{{ origin }}</h1>", ext = "html")]
    struct Body {
        origin: &'static str,
    }

    #[test]
    fn text_stays_text_and_the_style_is_the_one_that_the_policy_names() {
        let response = respond("</title><script>", &Body { origin: "<script>" });
        let html = std::str::from_utf8(response.body()).unwrap();
        assert!(
            html.contains("<h1>") && !html.contains("<script>"),
            "{html}"
        );
        assert!(html.contains(&format!("<style>{STYLE}</style>")));
        assert!(
            response.headers()[header::CONTENT_SECURITY_POLICY]
                .to_str()
                .unwrap()
                .contains("'sha256-")
        );
    }
}
