//! The entries of a Certificate Transparency log, as a static CT log serves them
//! (c2sp.org/static-ct-api). A data tile holds each entry's `TimestampedEntry`, which the tree
//! commits to, and then a precertificate and a chain, which it does not. Only the former is read.

use std::collections::{HashMap, HashSet};

use onlooker_tlog::Hash;

use super::x509::{self, Certificate, Element, big_endian};
use super::{BadWatch, Known, Match, Unparsable, Watchlist, excerpt, to_matches};

/// What comes before a `TimestampedEntry` in its `MerkleTreeLeaf`: version 1, and the one leaf type.
pub const LEAF_PREFIX: [u8; 2] = [0, 0];

const X509_ENTRY: [u8; 2] = [0, 0];
const PRECERT_ENTRY: [u8; 2] = [0, 1];
const BMP_STRING: u8 = 0x1e;
const UNIVERSAL_STRING: u8 = 0x1c;
/// How many of a certificate's names its description lists.
const LISTED_NAMES: usize = 5;

/// The first `TimestampedEntry` of a data tile and the tile's next entries, unless the tile ends
/// within the first, or that is of no known type.
pub fn split_entry(tile: &[u8]) -> Option<(&[u8], &[u8])> {
    let (entry, mut rest) = Entry::split(tile)?;
    let length = tile.len() - rest.len();
    if entry.is_precertificate {
        (_, rest) = split_prefixed(rest, 3)?;
    }
    let (_chain, rest) = split_prefixed(rest, 2)?;
    Some((&tile[..length], rest))
}

/// The bytes that follow their length, which has `digits` bytes, and the rest.
fn split_prefixed(bytes: &[u8], digits: usize) -> Option<(&[u8], &[u8])> {
    let (length, rest) = bytes.split_at_checked(digits)?;
    rest.split_at_checked(big_endian(length))
}

struct Entry<'a> {
    is_precertificate: bool,
    /// A whole certificate, or a precertificate's `TBSCertificate`.
    der: &'a [u8],
}

impl<'a> Entry<'a> {
    fn split(bytes: &'a [u8]) -> Option<(Self, &'a [u8])> {
        let (_timestamp, rest) = bytes.split_at_checked(8)?;
        let (kind, rest) = rest.split_first_chunk()?;
        let (der, rest) = match *kind {
            X509_ENTRY => split_prefixed(rest, 3)?,
            // The hash of the issuer's key comes first.
            PRECERT_ENTRY => split_prefixed(rest.get(size_of::<Hash>()..)?, 3)?,
            _ => return None,
        };
        let (_extensions, rest) = split_prefixed(rest, 2)?;
        let is_precertificate = *kind == PRECERT_ENTRY;
        Some((
            Self {
                is_precertificate,
                der,
            },
            rest,
        ))
    }

    fn certificate(&self) -> Result<Certificate<'a>, Unparsable> {
        if self.is_precertificate {
            Certificate::parse_tbs(self.der)
        } else {
            Certificate::parse(self.der)
        }
    }
}

/// DNS names. Each matches itself, its subdomains, and a wildcard that covers it.
#[derive(Debug, Default)]
pub struct Names {
    watched: HashSet<String>,
    /// The watched names by what follows their first label.
    children: HashMap<String, Vec<String>>,
}

impl Watchlist for Names {
    fn add(&mut self, watch: &str) -> Result<String, BadWatch> {
        let typed = watch.trim().trim_start_matches("*.").trim_matches('.');
        let is_label = |label: &str| {
            !label.is_empty()
                && label
                    .bytes()
                    .all(|byte| byte.is_ascii_alphanumeric() || b"-_".contains(&byte))
        };
        // Certificates hold an international name in its ASCII form, which this parser gives.
        let name = match url::Host::parse(typed) {
            Ok(url::Host::Domain(name)) if name.split('.').all(is_label) => name,
            _ => return Err(BadWatch("expected a DNS name such as example.com".into())),
        };
        if self.watched.insert(name.clone())
            && let Some((_, parent)) = name.split_once('.')
        {
            self.children
                .entry(parent.into())
                .or_default()
                .push(name.clone());
        }
        Ok(name)
    }

    /// `entry` is a `TimestampedEntry`.
    fn matches(&self, entry: &[u8], known: &Known) -> Result<Vec<Match>, Unparsable> {
        let (entry, _) = Entry::split(entry).ok_or(Unparsable("it is not a TimestampedEntry"))?;
        let certificate = entry.certificate()?;
        let mut names = certificate.alternative_names()?;
        names.retain(|name| name.tag == x509::DNS_NAME);
        names.extend(x509::common_names(certificate.subject)?);

        let mut watches = Vec::new();
        names.retain(|name| {
            let before = watches.len();
            self.find(&lower_case(name), &mut watches);
            watches.len() > before
        });
        if watches.is_empty()
            || known.has_certificate(&certificate)
            || known.has_digest(Hash::of(entry.der))
        {
            return Ok(Vec::new());
        }
        let description = describe(&entry, &certificate, &names);
        Ok(to_matches(watches, || description.clone()))
    }
}

impl Names {
    fn find<'a>(&'a self, text: &str, watches: &mut Vec<&'a str>) {
        // A careless client would stop at a NUL or a space, so each piece counts as a name.
        let is_in_name = |letter: char| letter.is_ascii_alphanumeric() || "-_.*?".contains(letter);
        for name in text.split(|letter| !is_in_name(letter)) {
            let name = name.trim_end_matches('.');
            let starts = [0]
                .into_iter()
                .chain(memchr::memchr_iter(b'.', name.as_bytes()).map(|dot| dot + 1));
            watches.extend(
                starts.filter_map(|start| self.watched.get(&name[start..]).map(String::as_str)),
            );
            if let Some((label, parent)) = name.split_once('.')
                && label.contains(['*', '?'])
            {
                watches.extend(
                    self.children
                        .get(parent)
                        .into_iter()
                        .flatten()
                        .map(String::as_str),
                );
            }
        }
    }
}

fn lower_case(name: &Element<'_>) -> String {
    let mut text = String::from_utf8_lossy(name.content).into_owned();
    if matches!(name.tag, BMP_STRING | UNIVERSAL_STRING) {
        text.retain(|letter| letter != '\0');
    }
    text.make_ascii_lowercase();
    text
}

fn describe(entry: &Entry<'_>, certificate: &Certificate<'_>, matched: &[Element<'_>]) -> String {
    let mut names: Vec<_> = matched
        .iter()
        .map(|name| excerpt(lower_case(name).as_bytes()))
        .collect();
    names.sort();
    names.dedup();
    if names.len() > LISTED_NAMES {
        let more = names.len() - LISTED_NAMES;
        names.truncate(LISTED_NAMES);
        names.push(format!("and {more} more"));
    }
    let issuers = x509::common_names(certificate.issuer).unwrap_or_default();
    format!(
        "a {} for {}, issued by {:?} with serial {:.64} to the key sha256:{}",
        if entry.is_precertificate {
            "precertificate"
        } else {
            "certificate"
        },
        names.join(", "),
        issuers
            .first()
            .map(|name| excerpt(name.content))
            .unwrap_or_default(),
        hex::encode(certificate.serial),
        Hash::of(certificate.key).to_hex(),
    )
}
