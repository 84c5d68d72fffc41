//! The inside of a JSON string.

use super::Fault;

/// How many bytes come before the first quote, backslash or control character. Looks at eight at a time.
#[inline]
pub(super) fn plain_length(text: &[u8]) -> usize {
    const ONES: u64 = u64::MAX / 255;
    let below = |word: u64, limit: u8| word.wrapping_sub(ONES * u64::from(limit)) & !word;
    let (words, tail) = text.as_chunks::<8>();
    for (index, word) in words.iter().enumerate() {
        let word = u64::from_le_bytes(*word);
        let equal = |byte: u8| below(word ^ (ONES * u64::from(byte)), 1);
        let found = (equal(b'"') | equal(b'\\') | below(word, b' ')) & (ONES << 7);
        if found != 0 {
            return index * 8 + found.trailing_zeros() as usize / 8;
        }
    }
    words.len() * 8 + tail.iter().take_while(|&&byte| is_plain(byte)).count()
}

fn is_plain(byte: u8) -> bool {
    byte >= b' ' && byte != b'"' && byte != b'\\'
}

/// Reads the escape at the start of `text`, or the two that make a surrogate pair.
pub(super) fn unescape(text: &mut &[u8]) -> Result<char, Fault> {
    let character = match text.get(1) {
        Some(b'u') => {
            let first = code_unit(text).ok_or(Fault::Syntax)?;
            let second = (0xd800..0xdc00)
                .contains(&first)
                .then(|| code_unit(text))
                .flatten();
            let decoded = char::decode_utf16([Some(first), second].into_iter().flatten()).next();
            return decoded.and_then(Result::ok).ok_or(Fault::LoneSurrogate);
        }
        Some(&byte @ (b'"' | b'\\' | b'/')) => char::from(byte),
        Some(b'b') => '\u{8}',
        Some(b'f') => '\u{c}',
        Some(b'n') => '\n',
        Some(b'r') => '\r',
        Some(b't') => '\t',
        _ => return Err(Fault::Syntax),
    };
    *text = &text[2..];
    Ok(character)
}

fn code_unit(text: &mut &[u8]) -> Option<u16> {
    let (digits, rest) = text.strip_prefix(b"\\u")?.split_first_chunk::<4>()?;
    let mut unit = [0; 2];
    hex::decode_to_slice(digits, &mut unit).ok()?;
    *text = rest;
    Some(u16::from_be_bytes(unit))
}
