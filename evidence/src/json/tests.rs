use serde_json::json;

use super::*;

fn jcs(text: &str) -> String {
    let direct = Canonical::parse(text.as_bytes()).unwrap();
    assert_eq!(
        direct.as_bytes(),
        canonical(&parse(text.as_bytes()).unwrap()),
        "{text}"
    );
    String::from_utf8(direct.0).unwrap()
}

#[test]
fn writes_the_canonical_form() {
    assert_eq!(
        jcs(r#"{"b":1,"a":[1.0,"é",1e21]}"#),
        r#"{"a":[1,"é",1e+21],"b":1}"#
    );
    assert_eq!(
        jcs(" [ -0 , -0.0 , 1E-7 , 1e20 , { } , [ ] ]\r\n"),
        "[0,0,1e-7,100000000000000000000,{},[]]"
    );
    assert_eq!(
        jcs(r#""\u0041\/\u001f\u000a\ud83d\ude00""#),
        r#""A/\u001f\n😀""#
    );
    assert_eq!(
        jcs(r##"{"\ufb33":1,"😀":2,"#":3,"\"":4,"\n":5,"":6}"##),
        "{\"\":6,\"\\n\":5,\"\\\"\":4,\"#\":3,\"😀\":2,\"\u{fb33}\":1}"
    );
}

#[test]
fn names_each_fault() {
    let deep = |depth| "[".repeat(depth) + &"]".repeat(depth);
    assert!(parse(deep(128).as_bytes()).is_ok());
    for (text, fault) in [
        (&b"\"\xff\""[..], Fault::InvalidUtf8),
        (br#"{"a":1,"b":2,"\u0061":3}"#, Fault::DuplicateKey),
        (
            r#"{ "é😀":1, "b":2, "\u00e9\ud83d\ude00":3}"#.as_bytes(),
            Fault::DuplicateKey,
        ),
        (br#"{"long key/":1,"long key\/":2}"#, Fault::DuplicateKey),
        (b"[-Infinity]", Fault::NonFinite),
        (b"1e400", Fault::NonFinite),
        (b"9007199254740992", Fault::IntRange),
        (br#""\ud800\u0041""#, Fault::LoneSurrogate),
        (br#""\udc00""#, Fault::LoneSurrogate),
        (deep(129).as_bytes(), Fault::Depth),
    ] {
        assert_eq!(
            parse(text).unwrap_err().fault,
            fault,
            "{}",
            text.escape_ascii()
        );
        assert_eq!(Canonical::parse(text).err(), parse(text).err());
    }
    for text in [
        "",
        "01",
        "1.",
        "-",
        "1e",
        "[1,]",
        "{\"a\"}",
        "{1:2}",
        "\"\t\"",
        "\"\\x\"",
        "1 2",
        "\u{feff}1",
        "tru",
        "\"a",
    ] {
        assert_eq!(
            parse(text.as_bytes()).unwrap_err().fault,
            Fault::Syntax,
            "{text}"
        );
    }
}

#[test]
fn an_integer_token_is_told_from_a_float() {
    let [whole, float] = view(br#"{ "a" : 4, "\u0062" : 4.0 }"#)
        .unwrap()
        .exactly(["a", "b"])
        .unwrap();
    assert_eq!(
        (whole.as_u64(), float.as_u64(), float.as_f64()),
        (Some(4), None, Some(4.0))
    );
}

#[test]
fn a_private_key_of_serde_json_is_a_key_like_any_other() {
    let value = parse(br#"{"$serde_json::private::RawValue":"[1]"}"#).unwrap();
    assert_eq!(value["$serde_json::private::RawValue"], json!("[1]"));
}

fn random_value(rng: &mut fastrand::Rng, depth: u32) -> Value {
    let text = |rng: &mut fastrand::Rng| -> String {
        let alphabet = [
            'a', 'a', 'a', 'b', '"', '\\', '\n', '\0', ' ', ']', '}', 'é', '\u{e000}', '\u{ffff}',
            '😀',
        ];
        let stem = "k".repeat(rng.usize(..3) * 4);
        stem.chars()
            .chain((0..rng.usize(..5)).map(|_| rng.choice(alphabet).unwrap()))
            .collect()
    };
    match rng.u32(..if depth == 0 { 5 } else { 8 }) {
        0 => Value::Null,
        1 => rng.bool().into(),
        2 => rng
            .i64(-9_007_199_254_740_991..=9_007_199_254_740_991)
            .into(),
        3 => f64::from_bits(rng.u64(..)).into(),
        4 => text(rng).into(),
        5 => (0..rng.usize(..4))
            .map(|_| random_value(rng, depth - 1))
            .collect(),
        _ => (0..rng.usize(..8))
            .map(|_| (text(rng), random_value(rng, depth - 1)))
            .collect(),
    }
}

#[test]
fn agrees_with_serde_json_on_random_and_damaged_texts() {
    let mut rng = fastrand::Rng::with_seed(8785);
    for _ in 0..2000 {
        let value = random_value(&mut rng, 3);
        let mut text = serde_json::to_vec_pretty(&value).unwrap();
        assert_eq!(parse(&text).unwrap(), value);
        assert_eq!(
            Canonical::parse(&text).unwrap().as_bytes(),
            canonical(&value)
        );

        let at = rng.usize(..text.len());
        text[at] = rng.choice(*b"\"\\{}[],:0-e.u \x01\xff").unwrap();
        assert_eq!(Canonical::parse(&text).err(), view(&text).err());
        match (parse(&text), serde_json::from_slice::<Value>(&text)) {
            (Ok(ours), theirs) => assert_eq!(canonical(&ours), canonical(&theirs.unwrap())),
            (Err(error), Ok(_)) => assert!(
                matches!(error.fault, Fault::DuplicateKey | Fault::IntRange),
                "{error}"
            ),
            (Err(_), Err(_)) => {}
        }
    }
}

#[test]
fn numbers_cannot_blow_a_text_up() {
    let parsed =
        |count| Canonical::parse(format!("[{}0]", "1e20,".repeat(count)).as_bytes()).map(drop);
    assert_eq!(parsed(100_000), Ok(()));
    assert_eq!(parsed(200_000).unwrap_err().fault, Fault::Expands);
}

#[test]
fn an_object_and_a_tree_have_their_limits() {
    let object = format!("{{{}", r#""":0,"#.repeat(MAX_MEMBERS + 1));
    assert_eq!(view(object.as_bytes()).unwrap_err().fault, Fault::Members);
    let [fits, too_many] =
        [1, 0].map(|less| format!("[{}0]", "{},".repeat(MAX_TREE_CONTAINERS - less)));
    assert!(parse(fits.as_bytes()).is_ok() && view(too_many.as_bytes()).is_ok());
    assert_eq!(
        parse(too_many.as_bytes()).unwrap_err().fault,
        Fault::Containers
    );
}
