//! Strict JSON and its canonical form, beside serde_json.

#![no_main]

use onlooker_evidence::json::{self, Canonical, Fault, Json};
use serde_json::Value;

/// JCS has one kind of number, and no negative zero.
fn is_same(ours: Json<'_>, theirs: &Value) -> bool {
    match theirs {
        Value::Null => ours.is_null(),
        Value::Bool(value) => ours.as_bool() == Some(*value),
        Value::Number(number) => ours.as_f64() == number.as_f64(),
        Value::String(text) => ours.as_str().as_deref() == Some(text) && ours.is(text),
        Value::Array(items) => {
            ours.items().count() == items.len()
                && ours
                    .items()
                    .zip(items)
                    .all(|(ours, theirs)| is_same(ours, theirs))
        }
        Value::Object(members) => {
            ours.members().count() == members.len()
                && members
                    .iter()
                    .all(|(key, value)| is_same(ours.get(key), value))
        }
    }
}

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    match (
        Canonical::parse(input),
        serde_json::from_slice::<Value>(input),
    ) {
        (Ok(canonical), Ok(theirs)) => {
            assert!(
                is_same(canonical.json(), &theirs) && is_same(json::view(input).unwrap(), &theirs)
            );
            assert_eq!(json::canonical(&theirs), canonical.as_bytes());
            assert_eq!(
                json::canonical(&json::parse(input).unwrap()),
                canonical.as_bytes()
            );
        }
        (Ok(_), Err(error)) => assert!(error.to_string().starts_with("recursion limit"), "{error}"),
        (Err(error), Ok(_)) => assert!(matches!(
            error.fault,
            Fault::DuplicateKey | Fault::IntRange | Fault::Depth
        )),
        (Err(_), Err(_)) => assert!(json::view(input).is_err()),
    }
});
