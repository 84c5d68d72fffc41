//! The records of Go's checksum database (go.dev/design/25530-sumdb). A record is the two `go.sum`
//! lines of one module version: `<module> <version> h1:<hash>`, and the same for its `go.mod`.

use std::borrow::Cow;
use std::collections::HashSet;

use super::{BadWatch, Known, Match, Unparsable, Watchlist, excerpt, to_matches};

/// The origin of every checksum database, whatever its key's name.
pub const ORIGIN: &str = "go.sum database tree";

/// The first record of a data tile and what follows it, unless the tile ends before the record does.
pub fn split_record(tile: &[u8]) -> Option<(&[u8], &[u8])> {
    let end = memchr::memchr_iter(b'\n', tile).find(|end| tile.get(end + 1) == Some(&b'\n'))?;
    Some((&tile[..=end], &tile[end + 2..]))
}

/// Module paths. Each matches that module and those below it, in any letter case, because code
/// hosts serve one repository under every spelling.
#[derive(Debug, Default)]
pub struct Modules(HashSet<String>);

impl Watchlist for Modules {
    fn add(&mut self, watch: &str) -> Result<String, BadWatch> {
        let path = watch
            .trim()
            .trim_end_matches("/...")
            .trim_end_matches('/')
            .to_ascii_lowercase();
        let is_element = |element: &str| {
            !element.is_empty()
                && element
                    .bytes()
                    .all(|byte| byte.is_ascii_alphanumeric() || b"-._~".contains(&byte))
        };
        if !path.split('/').all(is_element) {
            return Err(BadWatch(
                "expected a module path with no version, such as example.com/app".into(),
            ));
        }
        self.0.insert(path.clone());
        Ok(path)
    }

    fn matches(&self, entry: &[u8], known: &Known) -> Result<Vec<Match>, Unparsable> {
        const MALFORMED: Unparsable = Unparsable("it is not made of go.sum lines");
        let record = str::from_utf8(entry).map_err(|_| MALFORMED)?;
        let mut watches = Vec::new();
        let mut previous = "";
        for line in record.split_terminator('\n') {
            let (module, _) = line
                .split_once(' ')
                .filter(|(module, _)| !module.is_empty())
                .ok_or(MALFORMED)?;
            if module != previous {
                self.find(module, &mut watches);
            }
            previous = module;
        }
        if !watches.is_empty() && is_known(record, known) {
            watches.clear();
        }
        Ok(to_matches(watches, || {
            excerpt(record.lines().next().unwrap_or_default().as_bytes())
        }))
    }
}

impl Modules {
    fn find<'a>(&'a self, module: &str, watches: &mut Vec<&'a str>) {
        let mut module = Cow::Borrowed(module);
        if module.bytes().any(|byte| byte.is_ascii_uppercase()) {
            module.to_mut().make_ascii_lowercase();
        }
        let ends = memchr::memchr_iter(b'/', module.as_bytes()).chain([module.len()]);
        watches.extend(ends.filter_map(|end| self.0.get(&module[..end]).map(String::as_str)));
    }
}

/// Every line must be known, but for that of `go.mod`, which need only not be known otherwise.
fn is_known(record: &str, known: &Known) -> bool {
    record.lines().all(|line| {
        let (name, hash) = line.rsplit_once(' ').unwrap_or_default();
        match known.go_sum(name) {
            Some(own) => own == hash,
            None => name
                .strip_suffix("/go.mod")
                .is_some_and(|module| known.go_sum(module).is_some()),
        }
    })
}
