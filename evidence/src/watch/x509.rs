//! The few fields of an X.509 certificate that say whose it is, read in place.
//!
//! A log holds millions of certificates, and some break rules that a validating parser enforces.
//! This one only walks the DER, so it is quick, and it finds the names in those too.

use onlooker_tlog::Hash;

use super::Unparsable;

const MALFORMED: Unparsable = Unparsable("its certificate is not well-formed DER");

const BOOLEAN: u8 = 0x01;
const INTEGER: u8 = 0x02;
const OCTET_STRING: u8 = 0x04;
const OID: u8 = 0x06;
pub(super) const UTF8_STRING: u8 = 0x0c;
const SEQUENCE: u8 = 0x30;
const VERSION: u8 = 0xa0;
const EXTENSIONS: u8 = 0xa3;

const COMMON_NAME: &[u8] = b"\x55\x04\x03";
const SUBJECT_ALT_NAME: &[u8] = b"\x55\x1d\x11";

/// The tags of a `GeneralName`.
pub(super) const OTHER_NAME: u8 = 0xa0;
pub(super) const EMAIL: u8 = 0x81;
pub(super) const DNS_NAME: u8 = 0x82;
pub(super) const URI: u8 = 0x86;

/// One DER element.
#[derive(Clone, Copy)]
pub(super) struct Element<'a> {
    pub tag: u8,
    pub content: &'a [u8],
    /// With its tag and length.
    pub whole: &'a [u8],
}

/// The elements that follow each other in some bytes.
#[derive(Clone, Copy)]
pub(super) struct Elements<'a>(pub &'a [u8]);

impl<'a> Elements<'a> {
    /// Takes the next element, which must be there.
    pub fn any(&mut self) -> Result<Element<'a>, Unparsable> {
        let (&[tag, first], rest) = self.0.split_first_chunk().ok_or(MALFORMED)?;
        let (length, rest) = match first {
            ..=0x7f => (usize::from(first), rest),
            0x81..=0x84 => {
                let (digits, rest) = rest
                    .split_at_checked(usize::from(first - 0x80))
                    .ok_or(MALFORMED)?;
                (big_endian(digits), rest)
            }
            _ => return Err(MALFORMED),
        };
        let (content, rest) = rest.split_at_checked(length).ok_or(MALFORMED)?;
        let whole = &self.0[..self.0.len() - rest.len()];
        self.0 = rest;
        Ok(Element {
            tag,
            content,
            whole,
        })
    }

    /// Takes the next element, which must have `tag`.
    pub fn take(&mut self, tag: u8) -> Result<Element<'a>, Unparsable> {
        Some(self.any()?)
            .filter(|element| element.tag == tag)
            .ok_or(MALFORMED)
    }

    fn sequence(&mut self) -> Result<Self, Unparsable> {
        Ok(Self(self.take(SEQUENCE)?.content))
    }

    fn skip_if(&mut self, tag: u8) -> Result<(), Unparsable> {
        if self.0.first() == Some(&tag) {
            self.any()?;
        }
        Ok(())
    }

    fn is_empty(&self) -> bool {
        self.0.is_empty()
    }
}

pub(super) fn big_endian(digits: &[u8]) -> usize {
    digits
        .iter()
        .fold(0, |sum, digit| sum << 8 | usize::from(*digit))
}

/// A `TBSCertificate`.
pub(super) struct Certificate<'a> {
    pub serial: &'a [u8],
    pub issuer: &'a [u8],
    pub subject: &'a [u8],
    /// The DER SubjectPublicKeyInfo.
    pub key: &'a [u8],
    extensions: Elements<'a>,
}

impl<'a> Certificate<'a> {
    pub fn parse(der: &'a [u8]) -> Result<Self, Unparsable> {
        Self::parse_tbs(Elements(der).sequence()?.0)
    }

    pub fn parse_tbs(der: &'a [u8]) -> Result<Self, Unparsable> {
        let mut fields = Elements(der).sequence()?;
        fields.skip_if(VERSION)?;
        let serial = fields.take(INTEGER)?.content;
        let _algorithm = fields.sequence()?;
        let issuer = fields.sequence()?.0;
        let _validity = fields.sequence()?;
        let subject = fields.sequence()?.0;
        let key = fields.take(SEQUENCE)?.whole;
        let mut extensions = Elements(&[]);
        while !fields.is_empty() {
            let field = fields.any()?;
            if field.tag == EXTENSIONS {
                if !extensions.is_empty() {
                    return Err(MALFORMED);
                }
                extensions = Elements(field.content).sequence()?;
            }
        }
        Ok(Self {
            serial,
            issuer,
            subject,
            key,
            extensions,
        })
    }

    /// The same for a certificate and its precertificate, and for no other with another key.
    pub fn identity(&self) -> Hash {
        Hash::of_parts(&[&Hash::of(self.issuer).0, &Hash::of(self.serial).0, self.key])
    }

    /// Visits the identifier and the value of each extension.
    pub fn for_each_extension(
        &self,
        mut visit: impl FnMut(&'a [u8], &'a [u8]) -> Result<(), Unparsable>,
    ) -> Result<(), Unparsable> {
        let mut extensions = self.extensions;
        while !extensions.is_empty() {
            let mut extension = extensions.sequence()?;
            let id = extension.take(OID)?.content;
            extension.skip_if(BOOLEAN)?;
            visit(id, extension.take(OCTET_STRING)?.content)?;
        }
        Ok(())
    }

    /// The subject's alternative names, also of a certificate that has the extension twice.
    pub fn alternative_names(&self) -> Result<Vec<Element<'a>>, Unparsable> {
        let mut found = Vec::new();
        self.for_each_extension(|id, value| {
            if id == SUBJECT_ALT_NAME {
                let mut names = Elements(value).sequence()?;
                while !names.is_empty() {
                    found.push(names.any()?);
                }
            }
            Ok(())
        })?;
        Ok(found)
    }
}

/// The common names in the content of a distinguished name.
pub(super) fn common_names(name: &[u8]) -> Result<Vec<Element<'_>>, Unparsable> {
    let mut found = Vec::new();
    let mut sets = Elements(name);
    while !sets.is_empty() {
        let mut attributes = Elements(sets.any()?.content);
        while !attributes.is_empty() {
            let mut attribute = attributes.sequence()?;
            if attribute.take(OID)?.content == COMMON_NAME {
                found.push(attribute.any()?);
            }
        }
    }
    Ok(found)
}
