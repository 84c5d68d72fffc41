//! Serving the statement, which grows with a log's tenants, to many readers at once.

use std::io::Write;

use anyhow::Result;
use flate2::Compression;
use flate2::write::GzEncoder;
use onlooker_host::http::{self, Bytes, HeaderValue, Request, Response, StatusCode, header};
use onlooker_tlog::Hash;

use crate::publish::{Encoded, Signed};

/// Makes the forms in which `signed` is served, unless a reader has asked for it before.
pub fn encode(signed: &Signed) -> Result<Encoded> {
    let mut encoded = signed.encoded.lock();
    if let Some(encoded) = &*encoded {
        return Ok(encoded.clone());
    }
    let plain = signed.statement_json.clone();
    let mut encoder = GzEncoder::new(Vec::new(), Compression::fast());
    encoder.write_all(&plain)?;
    Ok(encoded
        .insert(Encoded {
            tag: format!("\"{}\"", Hash::of(&plain).to_hex()),
            gzipped: encoder.finish()?.into(),
            plain,
        })
        .clone())
}

pub fn reply(request: &Request, content_type: &'static str, encoded: Encoded) -> Result<Response> {
    let has = |name, is_wanted: &dyn Fn(&str) -> bool| {
        let lines = request.headers().get_all(name).into_iter();
        let mut items = lines
            .filter_map(|line| line.to_str().ok())
            .flat_map(|line| line.split(','));
        items.any(|item| is_wanted(item.trim()))
    };
    let is_known = has(header::IF_NONE_MATCH, &|tag| {
        tag.trim_start_matches("W/") == encoded.tag
    });
    let mut response = if is_known {
        http::reply(StatusCode::NOT_MODIFIED, content_type, Bytes::new())
    } else if has(header::ACCEPT_ENCODING, &|coding| {
        coding.eq_ignore_ascii_case("gzip")
    }) {
        let mut response = http::reply(StatusCode::OK, content_type, encoded.gzipped);
        response
            .headers_mut()
            .insert(header::CONTENT_ENCODING, HeaderValue::from_static("gzip"));
        response
    } else {
        http::reply(StatusCode::OK, content_type, encoded.plain)
    };
    let headers = response.headers_mut();
    // The tag is weak, since both forms have it.
    headers.insert(header::ETAG, format!("W/{}", encoded.tag).try_into()?);
    headers.insert(header::VARY, HeaderValue::from_static("accept-encoding"));
    Ok(response)
}
