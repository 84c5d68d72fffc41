//! Tracekit's published vectors.
#![allow(clippy::unwrap_used)]

use onlooker_evidence::json;
use serde_json::Value;

fn vectors(name: &str) -> Vec<Value> {
    let path = format!("{}/../../shared/data/tracekit/vectors/{name}", env!("CARGO_MANIFEST_DIR"));
    let text = std::fs::read(path).unwrap();
    serde_json::Deserializer::from_slice(&text).into_iter().map(Result::unwrap).collect()
}

fn text(value: &Value) -> &str {
    value.as_str().unwrap()
}

#[test]
#[ignore = "needs ../shared"]
fn canonical_json() {
    let cases = vectors("jcs.jsonl");
    assert_eq!(cases.len(), 250);
    for case in cases {
        let input = text(&case["input"]).as_bytes();
        match json::Canonical::parse(input) {
            Ok(direct) => {
                assert_eq!(direct.as_bytes(), text(&case["canonical"]).as_bytes(), "{case}");
                assert_eq!(json::canonical(&json::parse(input).unwrap()), direct.as_bytes(), "{case}");
            }
            Err(error) => assert!(error.to_string().starts_with(text(&case["error"])), "{case}: {error}"),
        }
    }
}
