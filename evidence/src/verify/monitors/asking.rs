//! Asking one monitor: which of its files to read, and which of them to believe.

use std::collections::{HashMap, HashSet};
use std::fmt::Display;
use std::ops::Range;

use onlooker_tlog::tile::Tile;
use onlooker_tlog::{Hash, VerifierKey};

use super::Subject;
use super::advice::{Access, Obstacle};
use super::comparison::find_leaves;
use super::judging::find_tree;
use super::opinions::{CHECK, Opinions};
use crate::documents::envelope::OpenError;
use crate::documents::report::{self, Report};
use crate::documents::statement::{self, Statement, Tree};
use crate::documents::{VKEY_FILE, node_index};
use crate::trust::MonitorPin;
use crate::verify::verdict::Check;

/// The limit on a key file, and on the report for one size. That is asked for once for each bundle of an audit, and
/// the latest report already has its conflicts.
const MAX_SMALL_FILE_BYTES: usize = 1 << 20;

/// Where one monitor's files are read from. It prints as the place that the auditor named.
pub trait Source: Display {
    /// The content of the file `name`, or an error if that is more than `limit` bytes.
    ///
    /// `name` is relative to the folder, or to the folder of the one document. The empty name is that document itself.
    fn read(&mut self, name: &str, limit: usize) -> Result<Vec<u8>, ReadError>;

    /// Whether the auditor named one report or statement, and not a folder.
    fn is_one_document(&self) -> bool;

    /// Whether the files can change.
    fn access(&self) -> Access;
}

/// Why a [`Source`] gave no file.
#[derive(Debug, Clone, thiserror::Error)]
#[error("{cause}")]
pub struct ReadError {
    /// Whether the source answered, and has no such file.
    pub is_absent: bool,
    /// The cause, in words.
    pub cause: String,
}

/// Opens a document under the first pinned monitor key that signed it.
pub fn open_pinned<T>(
    pins: &[MonitorPin],
    open: impl Fn(&VerifierKey) -> Result<T, OpenError>,
) -> Result<(&MonitorPin, T), OpenError> {
    let mut attempts = pins
        .iter()
        .map(|pin| open(&pin.vkey).map(|opened| (pin, opened)));
    attempts
        .find(|attempt| !matches!(attempt, Err(OpenError::Signature)))
        .unwrap_or(Err(OpenError::Signature))
}

/// One monitor, or one node that runs several. It reads and opens each document once, however often it is asked.
pub struct Monitor<'a, S> {
    source: S,
    pins: &'a [MonitorPin],
    /// By their paths. A monitor's own folder has the empty path.
    folders: HashMap<String, Folder<'a>>,
    /// What a node lists, once it has been asked for. Anything but a node has no list.
    index: Option<Option<node_index::Index>>,
}

/// A document with the pin that it opened under. `Absent` holds the words of the source.
enum Document<'a, T> {
    Signed(&'a MonitorPin, T),
    Absent(String),
    Unusable(Obstacle, String),
}

struct Folder<'a> {
    statement: Document<'a, Statement>,
    report: Document<'a, Report>,
}

impl<T> Document<'_, T> {
    fn is_absent(&self) -> bool {
        matches!(self, Self::Absent(_))
    }

    /// Tells the auditor why the document is of no use.
    fn explain(&self, source: &impl Source, opinions: &mut Opinions) {
        match self {
            Self::Signed(..) => {}
            Self::Absent(why) => opinions.set_aside(Obstacle::Unreadable, source, why),
            Self::Unusable(obstacle, why) => opinions.set_aside(*obstacle, source, why),
        }
    }
}

impl<T> From<ReadError> for Document<'_, T> {
    fn from(error: ReadError) -> Self {
        if error.is_absent {
            Self::Absent(error.cause)
        } else {
            Self::Unusable(Obstacle::Unreadable, error.cause)
        }
    }
}

impl<'a, S: Source> Monitor<'a, S> {
    /// Reads nothing yet. Only documents that one of `pins` signed will count.
    pub fn new(source: S, pins: &'a [MonitorPin]) -> Self {
        Self {
            source,
            pins,
            folders: HashMap::new(),
            index: None,
        }
    }

    /// Gives the source back.
    pub fn into_source(self) -> S {
        self.source
    }

    /// Adds the monitor's word on `subject`, with its freshness judged as of `now`.
    pub fn ask(&mut self, subject: &Subject, now: u64, opinions: &mut Opinions) {
        opinions.access = self.source.access();
        let mut path = String::new();
        let own = self.folder(&path);
        if own.statement.is_absent() && own.report.is_absent() {
            let Some(listed) = self.listed_path(&subject.checkpoint.origin, opinions) else {
                return;
            };
            path = listed;
            self.folder(&path);
        }
        let Some(folder) = self.folders.get(&path) else {
            return;
        };
        let source = &mut self.source;
        match (&folder.statement, &folder.report) {
            (Document::Absent(_), Document::Signed(pin, report)) => {
                let sized = sized_report(source, &path, pin, report, subject);
                opinions.judge_report(subject, pin, sized.as_ref().unwrap_or(report), now);
                if report.has_statement() && !source.is_one_document() {
                    let lack = "the monitor's statement.json is missing, so its warnings and acknowledgements are not known";
                    opinions.checks.push(Check::warn(CHECK, lack));
                }
            }
            (Document::Absent(_), report) => report.explain(source, opinions),
            (statement, report) => {
                let lines_before = opinions.checks.len();
                if let Document::Signed(pin, statement) = statement {
                    let mut read = |tree: &_, tile| read_tile(source, &path, tree, tile);
                    opinions.judge_statement(subject, pin, statement, now, &mut read);
                }
                statement.explain(source, opinions);
                // A statement says all that a report does and more, so beside one a report can object but not vouch.
                if let Document::Signed(pin, report) = report
                    && !opinions.checks[lines_before..]
                        .iter()
                        .any(Check::is_failure)
                {
                    let mut reported = Opinions::default();
                    reported.judge_report(subject, pin, report, now);
                    opinions
                        .checks
                        .extend(reported.checks.into_iter().filter(Check::is_failure));
                }
            }
        }
    }

    /// The positions, within `ranges` of the tree `origin`, of the leaves whose hashes are `wanted`. Each that is found
    /// is proved against a statement that [`ask`](Self::ask) has read, and is taken out of `wanted`.
    pub fn find_leaves(
        &mut self,
        origin: &str,
        ranges: &[Range<u64>],
        wanted: &mut HashSet<Hash>,
    ) -> Vec<u64> {
        let stated = self
            .folders
            .iter()
            .find_map(|(path, folder)| match &folder.statement {
                Document::Signed(_, statement) => Some((path, find_tree(statement, origin)?)),
                _ => None,
            });
        let Some((path, tree)) = stated else {
            return Vec::new();
        };
        let mut read = |tree: &_, tile| read_tile(&mut self.source, path, tree, tile);
        find_leaves(tree, ranges, wanted, &mut read)
    }

    /// As [`ask`](Self::ask), for a kind of log with no Merkle tree, whose statement only `judge` can interpret.
    pub fn ask_with(
        &mut self,
        origin: &str,
        opinions: &mut Opinions,
        judge: impl FnOnce(&[u8], &mut Opinions) -> Result<(), OpenError>,
    ) {
        opinions.access = self.source.access();
        let mut path = String::new();
        let mut document = self.read_any_statement(&path);
        if document.as_ref().is_err_and(|error| error.is_absent) {
            let Some(listed) = self.listed_path(origin, opinions) else {
                return;
            };
            if !listed.is_empty() {
                path = listed;
                document = self.read_any_statement(&path);
            }
        }
        let problem: Document<'_, ()> = match document {
            Err(error) => error.into(),
            Ok(document) => match judge(&document, opinions) {
                Ok(()) => return,
                Err(error) => self.refusal(&path, error, |key| {
                    Statement::open_without_details(&document, key).is_ok()
                }),
            },
        };
        problem.explain(&self.source, opinions);
    }

    /// For such a kind, `report.json` is a statement too, but `statement.json` is never the older of the two.
    fn read_any_statement(&mut self, path: &str) -> Result<Vec<u8>, ReadError> {
        if self.source.is_one_document() {
            return self.source.read("", statement::MAX_BYTES);
        }
        self.read_document(path, statement::FILE_NAME)
            .or_else(|_| self.read_document(path, report::FILE_NAME))
    }

    fn read_document(&mut self, path: &str, name: &str) -> Result<Vec<u8>, ReadError> {
        self.source
            .read(&format!("{path}{name}"), statement::MAX_BYTES)
    }

    /// Where a node keeps the log with this origin, or the empty path if the source is no node. If the node does not
    /// watch that log, `opinions` is told.
    fn listed_path(&mut self, origin: &str, opinions: &mut Opinions) -> Option<String> {
        let source = &mut self.source;
        let index = self.index.get_or_insert_with(|| {
            if source.is_one_document() {
                return None;
            }
            let text = source
                .read(node_index::FILE_NAME, statement::MAX_BYTES)
                .ok()?;
            serde_json::from_slice(&text).ok()
        });
        let Some(index) = index else {
            return Some(String::new());
        };
        let path = index.path_of(origin).filter(|path| is_inside_folder(path));
        if path.is_none() {
            opinions.ignore(
                source,
                format_args!("this node lists no monitor of {origin}"),
            );
        }
        path.map(String::from)
    }

    fn folder(&mut self, path: &str) -> &Folder<'a> {
        if !self.folders.contains_key(path) {
            let folder = if self.source.is_one_document() {
                self.read_one_document()
            } else {
                self.read_folder(path)
            };
            self.folders.insert(path.into(), folder);
        }
        &self.folders[path]
    }

    fn read_folder(&mut self, path: &str) -> Folder<'a> {
        let statement = match self.read_document(path, statement::FILE_NAME) {
            Ok(document) => self.open(path, &document, Statement::open_without_details),
            Err(error) if error.is_absent => error.into(),
            // A server that does not answer is not made to time out twice.
            Err(error) => {
                return Folder {
                    statement: error.clone().into(),
                    report: error.into(),
                };
            }
        };
        let report = match self.read_document(path, report::FILE_NAME) {
            Ok(document) => self.open(path, &document, Report::open),
            Err(error) => error.into(),
        };
        Folder { statement, report }
    }

    fn read_one_document(&mut self) -> Folder<'a> {
        let mut folder = Folder {
            statement: Document::Absent(String::new()),
            report: Document::Absent(String::new()),
        };
        match self.source.read("", statement::MAX_BYTES) {
            Ok(document) if statement::ENVELOPE.holds(&document) => {
                folder.statement = self.open("", &document, Statement::open_without_details);
            }
            Ok(document) => folder.report = self.open("", &document, Report::open),
            Err(error) => folder.report = error.into(),
        }
        folder
    }

    fn open<T>(
        &mut self,
        path: &str,
        document: &[u8],
        open: impl Fn(&[u8], &VerifierKey) -> Result<T, OpenError>,
    ) -> Document<'a, T> {
        match open_pinned(self.pins, |key| open(document, key)) {
            Ok((pin, opened)) => Document::Signed(pin, opened),
            Err(error) => self.refusal(path, error, |key| open(document, key).is_ok()),
        }
    }

    /// Names the key that signed the document, if that is the one that the monitor publishes. It is never trusted.
    fn refusal<T>(
        &mut self,
        path: &str,
        error: OpenError,
        signed: impl Fn(&VerifierKey) -> bool,
    ) -> Document<'a, T> {
        const REFUSAL: &str = "not a report of a pinned monitor";
        if !matches!(error, OpenError::Signature) {
            return Document::Unusable(Obstacle::Unreadable, format!("{REFUSAL}: {error}"));
        }
        let published = self
            .source
            .read(&format!("{path}{VKEY_FILE}"), MAX_SMALL_FILE_BYTES)
            .unwrap_or_default();
        match String::from_utf8_lossy(&published).parse::<VerifierKey>() {
            Ok(key) if signed(&key) => Document::Unusable(
                Obstacle::Unpinned,
                format!("{REFUSAL}: it is signed by {:.400}", key.to_string()),
            ),
            Ok(key) if self.pins.iter().any(|pin| pin.vkey == key) => Document::Unusable(
                Obstacle::Unreadable,
                format!("{REFUSAL}: it was changed after it was signed"),
            ),
            _ => Document::Unusable(Obstacle::Unpinned, REFUSAL.into()),
        }
    }
}

/// The report of exactly the subject's size, which a running monitor signs on request.
fn sized_report(
    source: &mut impl Source,
    path: &str,
    pin: &MonitorPin,
    latest: &Report,
    subject: &Subject,
) -> Option<Report> {
    let size = subject.checkpoint.size;
    if source.is_one_document() || latest.checked_size <= size || !latest.conflicts.is_empty() {
        return None;
    }
    let name = format!("{path}{}?size={size}", report::FILE_NAME);
    Report::open(&source.read(&name, MAX_SMALL_FILE_BYTES).ok()?, &pin.vkey).ok()
}

fn read_tile(
    source: &mut impl Source,
    path: &str,
    tree: &Tree,
    tile: Tile,
) -> Result<Vec<u8>, String> {
    if !is_inside_folder(&tree.path) {
        return Err("the statement gives a path outside the monitor's folder".into());
    }
    tile.read(|served| {
        source.read(
            &format!("{path}{}{}", tree.path, served.path()),
            served.byte_len(),
        )
    })
    .map_err(|error| error.cause)
}

/// Whether a folder's path, which a server chose, stays below the place that the auditor named.
fn is_inside_folder(path: &str) -> bool {
    let is_plain = |name: &str| {
        !name.is_empty()
            && !name.starts_with('.')
            && name
                .bytes()
                .all(|byte| byte.is_ascii_alphanumeric() || b"._-".contains(&byte))
    };
    path.is_empty()
        || path
            .strip_suffix('/')
            .is_some_and(|path| path.split('/').all(is_plain))
}
