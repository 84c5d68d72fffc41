//! The strict scanner: JSON text in, JCS out, in one pass.
//!
//! Members are written in the order that they come, and an object that turns out unsorted is rewritten when it
//! closes. Sorting also brings duplicate keys together. A scan that only checks writes nothing, and compares
//! the keys where they lie.

use std::cmp::Ordering;

use super::string::{plain_length, unescape};
use super::{Error, Fault, MAX_DEPTH, MAX_MEMBERS, MAX_SAFE_INTEGER, write_char, write_number};

/// Keeps the output's offsets within 32 bits.
const MAX_TEXT: usize = 512 << 20;
/// Only numbers get longer, `1e20` five times so. This is twice the size of a whole record.
const MAX_GROWTH: usize = 2 << 20;

pub(super) fn canonicalize(text: &[u8], max_depth: usize) -> Result<Vec<u8>, Error> {
    Scanner::<true>::scan(text, usize::MAX, max_depth)
}

/// `max_containers` limits the arrays and objects.
pub(super) fn check(text: &[u8], max_containers: usize) -> Result<(), Error> {
    Scanner::<false>::scan(text, max_containers, MAX_DEPTH).map(drop)
}

/// Where one `"key":value` lies in the output or, if there is none, in the text.
#[derive(Clone, Copy)]
struct Member {
    /// The key's first bytes as a number that sorts like the key, or 0 if they are not all plain ASCII.
    prefix: u64,
    start: u32,
    end: u32,
}

struct Scanner<'a, const WRITES: bool> {
    text: &'a [u8],
    rest: &'a [u8],
    out: Vec<u8>,
    containers_left: usize,
    max_depth: usize,
    /// The members of every object that is still open.
    members: Vec<Member>,
}

impl<'a, const WRITES: bool> Scanner<'a, WRITES> {
    fn scan(text: &'a [u8], containers_left: usize, max_depth: usize) -> Result<Vec<u8>, Error> {
        if text.len() > MAX_TEXT {
            return Err(Error {
                fault: Fault::TooLong,
                offset: MAX_TEXT,
            });
        }
        str::from_utf8(text).map_err(|error| Error {
            fault: Fault::InvalidUtf8,
            offset: error.valid_up_to(),
        })?;
        let out = Vec::with_capacity(if WRITES { text.len() } else { 0 });
        let members = Vec::with_capacity(48);
        let mut scanner = Self {
            text,
            rest: text,
            out,
            containers_left,
            max_depth,
            members,
        };
        match scanner.document() {
            Ok(()) => Ok(scanner.out),
            Err(fault) => Err(Error {
                fault,
                offset: text.len() - scanner.rest.len(),
            }),
        }
    }

    fn document(&mut self) -> Result<(), Fault> {
        self.value(0)?;
        self.peek().map_or(Ok(()), |_| Err(Fault::Syntax))
    }

    /// What the members point into.
    #[inline]
    fn scanned(&self) -> &[u8] {
        if WRITES {
            &self.out
        } else {
            &self.text[..self.text.len() - self.rest.len()]
        }
    }

    #[inline]
    fn write(&mut self, bytes: &[u8]) {
        if WRITES {
            self.out.extend_from_slice(bytes);
        }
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
            self.write(&[token]);
        }
        found
    }

    #[inline]
    fn expect(&mut self, token: u8) -> Result<(), Fault> {
        if self.pass(token) {
            Ok(())
        } else {
            Err(Fault::Syntax)
        }
    }

    fn value(&mut self, depth: usize) -> Result<(), Fault> {
        let first = self.peek().ok_or(Fault::Syntax)?;
        if !WRITES && matches!(first, b'{' | b'[') {
            self.containers_left = self
                .containers_left
                .checked_sub(1)
                .ok_or(Fault::Containers)?;
        }
        match first {
            b'"' => self.string(),
            b'{' | b'[' if depth == self.max_depth => Err(Fault::Depth),
            b'{' => self.object(depth + 1),
            b'[' => self.array(depth + 1),
            b't' => self.word(b"true"),
            b'f' => self.word(b"false"),
            b'n' => self.word(b"null"),
            _ if self.out.len() + self.rest.len() > self.text.len() + MAX_GROWTH => {
                Err(Fault::Expands)
            }
            _ => self.number(),
        }
    }

    fn word(&mut self, word: &[u8]) -> Result<(), Fault> {
        self.rest = self.rest.strip_prefix(word).ok_or(Fault::Syntax)?;
        self.write(word);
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
        let first_member = self.members.len();
        let body = self.out.len();
        loop {
            self.peek();
            let start = self.scanned().len();
            self.string()?;
            let prefix = sort_prefix(&self.scanned()[start + 1..self.scanned().len() - 1]);
            self.expect(b':')?;
            self.value(depth)?;
            if self.members.len() == MAX_MEMBERS {
                return Err(Fault::Members);
            }
            self.members.push(Member {
                prefix,
                start: start as u32,
                end: self.scanned().len() as u32,
            });
            if !self.pass(b',') {
                break;
            }
        }
        self.sort_members(first_member, body)?;
        self.members.truncate(first_member);
        self.expect(b'}')
    }

    fn sort_members(&mut self, first_member: usize, body: usize) -> Result<(), Fault> {
        let out = &mut self.out;
        let members = &mut self.members[first_member..];
        let text = if WRITES { &out[..] } else { self.text };
        let ascending =
            |members: &[Member]| members.is_sorted_by(|a, b| compare(a, b, text).is_lt());
        if ascending(members) {
            return Ok(());
        }
        members.sort_unstable_by(|a, b| compare(a, b, text));
        if !ascending(members) {
            return Err(Fault::DuplicateKey);
        }
        if WRITES {
            let unsorted = out.split_off(body);
            for member in members {
                out.extend_from_slice(
                    &unsorted[member.start as usize - body..member.end as usize - body],
                );
                out.push(b',');
            }
            out.pop();
        }
        Ok(())
    }

    fn string(&mut self) -> Result<(), Fault> {
        self.expect(b'"')?;
        loop {
            let plain = self.take(plain_length(self.rest));
            self.write(plain);
            match self.rest {
                [b'"', ..] => return self.expect(b'"'),
                [b'\\', ..] if WRITES => write_char(unescape(&mut self.rest)?, &mut self.out),
                [b'\\', ..] => _ = unescape(&mut self.rest)?,
                _ => return Err(Fault::Syntax),
            }
        }
    }

    fn digits(&mut self) -> Result<&'a [u8], Fault> {
        let digits = self.take(
            self.rest
                .iter()
                .take_while(|byte| byte.is_ascii_digit())
                .count(),
        );
        if digits.is_empty() {
            Err(Fault::Syntax)
        } else {
            Ok(digits)
        }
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
            let magnitude = || {
                whole
                    .iter()
                    .fold(0, |sum, digit| sum * 10 + u64::from(digit - b'0'))
            };
            if whole.len() > 16 || magnitude() > MAX_SAFE_INTEGER {
                return Err(Fault::IntRange);
            }
            self.write(if whole == b"0" { whole } else { token });
        } else {
            let number = str::from_utf8(token)
                .ok()
                .and_then(|token| token.parse::<f64>().ok());
            let number = number
                .filter(|number| number.is_finite())
                .ok_or(Fault::NonFinite)?;
            if WRITES {
                write_number(number, &mut self.out);
            }
        }
        Ok(())
    }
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
fn compare(a: &Member, b: &Member, text: &[u8]) -> Ordering {
    if a.prefix != b.prefix && a.prefix != 0 && b.prefix != 0 {
        return a.prefix.cmp(&b.prefix);
    }
    sort_key(&text[a.start as usize + 1..]).cmp(sort_key(&text[b.start as usize + 1..]))
}

/// The characters of a key up to its closing quote, as numbers that sort as its UTF-16 form does.
fn sort_key(mut key: &[u8]) -> impl Iterator<Item = u32> {
    let characters = std::iter::from_fn(move || match *key.first()? {
        b'"' => None,
        b'\\' => unescape(&mut key).ok(),
        ..0x80 => key.split_off_first().map(|&byte| byte.into()),
        lead => str::from_utf8(key.split_off(..lead.leading_ones() as usize)?)
            .ok()?
            .chars()
            .next(),
    });
    // U+E000 to U+FFFF sort after the surrogate pairs.
    characters.map(|own| {
        u32::from(own)
            + if matches!(own, '\u{e000}'..='\u{ffff}') {
                0x11_0000
            } else {
                0
            }
    })
}
