//! Other people's text, made safe to show.

use std::borrow::Cow;

/// Escapes whatever could move a terminal's cursor, start a new log line, hide text or reorder it.
pub fn printable(text: &str) -> Cow<'_, str> {
    if !text.contains(is_unprintable) {
        return Cow::Borrowed(text);
    }
    let mut escaped = String::with_capacity(text.len());
    for character in text.chars() {
        if is_unprintable(character) {
            escaped.extend(character.escape_default());
        } else {
            escaped.push(character);
        }
    }
    Cow::Owned(escaped)
}

/// The first `characters` of `text`, with an ellipsis if there were more.
pub fn shorten(text: &str, characters: usize) -> Cow<'_, str> {
    match text
        .char_indices()
        .nth(characters)
        .and_then(|(end, _)| text.get(..end))
    {
        Some(start) => Cow::Owned(format!("{start}…")),
        None => Cow::Borrowed(text),
    }
}

/// The same JSON in ASCII alone. JSON need not escape every control that a terminal obeys.
pub fn ascii_json(json: &str) -> String {
    let escape = |unit: u16| match u8::try_from(unit) {
        Ok(byte @ ..0x7f) => char::from(byte).to_string(),
        _ => format!("\\u{unit:04x}"),
    };
    json.encode_utf16().map(escape).collect()
}

fn is_unprintable(character: char) -> bool {
    character.is_control()
        || matches!(character, '\u{ad}' | '\u{61c}' | '\u{180e}' | '\u{200b}'..='\u{200f}' | '\u{2028}'..='\u{202e}')
        || matches!(character, '\u{2060}'..='\u{206f}' | '\u{feff}' | '\u{fff9}'..='\u{fffb}' | '\u{e0000}'..='\u{e007f}')
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn controls_are_escaped_and_letters_are_not() {
        assert_eq!(printable("é — \"log\""), "é — \"log\"");
        assert_eq!(
            printable("a\r\n\x1b[2J\u{9b}\u{202e}\u{e0041}"),
            r"a\r\n\u{1b}[2J\u{9b}\u{202e}\u{e0041}"
        );
    }

    #[test]
    fn shortens_between_characters() {
        assert_eq!(shorten("ééé", 2), "éé…");
        assert_eq!(shorten("ééé", 3), "ééé");
    }
}
