//! The strict scanner: JSON text in, JCS out, in one pass.
//!
//! Members are written in the order that they come, and an object that turns out unsorted is rewritten when it
//! closes. Sorting also brings duplicate keys together.

use std::cmp::Ordering;

use super::{Error, Fault, MAX_DEPTH, MAX_SAFE_INTEGER, write_char, write_number};

/// Keeps the output's offsets within 32 bits.
const MAX_TEXT: usize = 512 << 20;
/// Only numbers get longer, `1e20` five times so. This is twice the size of a whole record.
const MAX_GROWTH: usize = 2 << 20;

pub(super) fn canonicalize(text: &[u8]) -> Result<Vec<u8>, Error> {
    if text.len() > MAX_TEXT {
        return Err(Error { fault: Fault::TooLong, offset: MAX_TEXT });
    }
    str::from_utf8(text).map_err(|error| Error { fault: Fault::InvalidUtf8, offset: error.valid_up_to() })?;
    let (out, members) = (Vec::with_capacity(text.len()), Vec::with_capacity(48));
    let mut scanner = Scanner { rest: text, out, max_out: text.len() + MAX_GROWTH, members };
    match scanner.document() {
        Ok(()) => Ok(scanner.out),
        Err(fault) => Err(Error { fault, offset: text.len() - scanner.rest.len() }),
    }
}

/// Where one `"key":value` lies in the output.
#[derive(Clone, Copy)]
struct Member {
    /// The key's first bytes as a number that sorts like the key, or 0 if they are not all plain ASCII.
    prefix: u64,
    start: u32,
    end: u32,
}

struct Scanner<'a> {
    rest: &'a [u8],
    out: Vec<u8>,
    max_out: usize,
    /// The members of every object that is still open.
    members: Vec<Member>,
}

impl<'a> Scanner<'a> {
    fn document(&mut self) -> Result<(), Fault> {
        self.value(0)?;
        self.peek().map_or(Ok(()), |_| Err(Fault::Syntax))
    }

    fn peek(&mut self) -> Option<u8> {
        while let [b' ' | b'\t' | b'\n' | b'\r', rest @ ..] = self.rest {
            self.rest = rest;
        }
        self.rest.first().copied()
    }

    fn take(&mut self, count: usize) -> &'a [u8] {
        let (taken, rest) = self.rest.split_at(count.min(self.rest.len()));
        self.rest = rest;
        taken
    }

    /// Copies `token` if it comes next.
    #[inline]
    fn pass(&mut self, token: u8) -> bool {
        let found = self.peek() == Some(token);
        if found {
            self.take(1);
            self.out.push(token);
        }
        found
    }

    #[inline]
    fn expect(&mut self, token: u8) -> Result<(), Fault> {
        if self.pass(token) { Ok(()) } else { Err(Fault::Syntax) }
    }

    fn value(&mut self, depth: usize) -> Result<(), Fault> {
        match self.peek().ok_or(Fault::Syntax)? {
            b'"' => self.string(),
            b'{' | b'[' if depth == MAX_DEPTH => Err(Fault::Depth),
            b'{' => self.object(depth + 1),
            b'[' => self.array(depth + 1),
            b't' => self.word(b"true"),
            b'f' => self.word(b"false"),
            b'n' => self.word(b"null"),
            _ if self.out.len() + self.rest.len() > self.max_out => Err(Fault::Expands),
            _ => self.number(),
        }
    }

    fn word(&mut self, word: &[u8]) -> Result<(), Fault> {
        self.rest = self.rest.strip_prefix(word).ok_or(Fault::Syntax)?;
        self.out.extend_from_slice(word);
        Ok(())
    }

    fn array(&mut self, depth: usize) -> Result<(), Fault> {
        self.expect(b'[')?;
        if self.pass(b']') {
            return Ok(());
        }
        loop {
            self.value(depth)?;
            if !self.pass(b',') {
                return self.expect(b']');
            }
        }
    }

    fn object(&mut self, depth: usize) -> Result<(), Fault> {
        self.expect(b'{')?;
        if self.pass(b'}') {
            return Ok(());
        }
        let (first_member, body) = (self.members.len(), self.out.len());
        loop {
            let start = self.out.len();
            self.string()?;
            let prefix = sort_prefix(&self.out[start + 1..self.out.len() - 1]);
            self.expect(b':')?;
            self.value(depth)?;
            self.members.push(Member { prefix, start: start as u32, end: self.out.len() as u32 });
            if !self.pass(b',') {
                break;
            }
        }
        self.sort_members(first_member, body)?;
        self.members.truncate(first_member);
        self.expect(b'}')
    }

    fn sort_members(&mut self, first_member: usize, body: usize) -> Result<(), Fault> {
        let (out, members) = (&mut self.out, &mut self.members[first_member..]);
        let ascending = |members: &[Member], out: &[u8]| members.is_sorted_by(|a, b| compare(a, b, out).is_lt());
        if ascending(members, out) {
            return Ok(());
        }
        members.sort_unstable_by(|a, b| compare(a, b, out));
        if !ascending(members, out) {
            return Err(Fault::DuplicateKey);
        }
        let unsorted = out.split_off(body);
        for member in members {
            out.extend_from_slice(&unsorted[member.start as usize - body..member.end as usize - body]);
            out.push(b',');
        }
        out.pop();
        Ok(())
    }

    fn string(&mut self) -> Result<(), Fault> {
        self.expect(b'"')?;
        loop {
            let plain = self.take(plain_length(self.rest));
            self.out.extend_from_slice(plain);
            match self.rest {
                [b'"', ..] => return self.expect(b'"'),
                [b'\\', ..] => write_char(unescape(&mut self.rest)?, &mut self.out),
                _ => return Err(Fault::Syntax),
            }
        }
    }

    fn digits(&mut self) -> Result<&'a [u8], Fault> {
        let digits = self.take(self.rest.iter().take_while(|byte| byte.is_ascii_digit()).count());
        if digits.is_empty() { Err(Fault::Syntax) } else { Ok(digits) }
    }

    fn number(&mut self) -> Result<(), Fault> {
        let start = self.rest;
        self.rest = start.strip_prefix(b"-").unwrap_or(start);
        if self.rest.starts_with(b"Infinity") || start.starts_with(b"NaN") {
            return Err(Fault::NonFinite);
        }
        let whole = self.digits()?;
        if matches!(whole, [b'0', _, ..]) {
            return Err(Fault::Syntax);
        }
        let after_whole = self.rest.len();
        if let [b'.', rest @ ..] = self.rest {
            self.rest = rest;
            self.digits()?;
        }
        if let [b'e' | b'E', b'+' | b'-', rest @ ..] | [b'e' | b'E', rest @ ..] = self.rest {
            self.rest = rest;
            self.digits()?;
        }
        let token = &start[..start.len() - self.rest.len()];
        if self.rest.len() == after_whole {
            let magnitude = || whole.iter().fold(0, |sum, digit| sum * 10 + u64::from(digit - b'0'));
            if whole.len() > 16 || magnitude() > MAX_SAFE_INTEGER {
                return Err(Fault::IntRange);
            }
            self.out.extend_from_slice(if whole == b"0" { whole } else { token });
        } else {
            let number = str::from_utf8(token).ok().and_then(|token| token.parse::<f64>().ok());
            write_number(number.filter(|number| number.is_finite()).ok_or(Fault::NonFinite)?, &mut self.out);
        }
        Ok(())
    }
}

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
            let second = (0xd800..0xdc00).contains(&first).then(|| code_unit(text)).flatten();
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

fn sort_prefix(key: &[u8]) -> u64 {
    let mut prefix = 0;
    for (&byte, shift) in key.iter().zip([56, 48, 40, 32, 24, 16, 8, 0]) {
        if byte == b'\\' || !byte.is_ascii() {
            return 0;
        }
        prefix |= u64::from(byte) << shift;
    }
    prefix
}

#[inline]
fn compare(a: &Member, b: &Member, out: &[u8]) -> Ordering {
    if a.prefix != b.prefix && a.prefix != 0 && b.prefix != 0 {
        return a.prefix.cmp(&b.prefix);
    }
    sort_key(&out[a.start as usize + 1..]).cmp(sort_key(&out[b.start as usize + 1..]))
}

/// The bytes of a canonical key up to its closing quote, changed so that they sort as its UTF-16 form does.
fn sort_key(mut key: &[u8]) -> impl Iterator<Item = u8> {
    std::iter::from_fn(move || match *key.first()? {
        b'"' => None,
        // JCS escapes ASCII only.
        b'\\' => unescape(&mut key).ok().map(|character| character as u8),
        byte => {
            key = &key[1..];
            // U+E000 to U+FFFF sort after the surrogate pairs, whose UTF-8 starts with 0xf0 to 0xf4.
            Some(if matches!(byte, 0xee | 0xef) { byte + 0x10 } else { byte })
        }
    })
}
