//! An auditor, who keeps bundles and checks them as `onlooker verify --strict --monitors` does.

use std::path::PathBuf;
use std::{fmt, fs, io};

use anyhow::{Result, ensure};
use onlooker_evidence::tracekit::bundle::{self, Extras};
use onlooker_evidence::tracekit::sample::Log;
use onlooker_evidence::trust::Trust;
use onlooker_evidence::verify::monitors::{Access, Monitor, Opinions, ReadError, Source};
use onlooker_evidence::verify::verdict::Verdict;
use onlooker_tlog::VerifierKey;
use serde_json::json;

use crate::export;
use crate::signer::the_witness;
use crate::support::issuer;
use crate::support::zip::zip;

/// One run or all of a tenant's, as the log had published them at some time.
pub struct Bundle {
    pub published: Log,
    pub run_ids: Vec<String>,
    pub is_run_set: bool,
    pub has_issuer: bool,
}

/// A monitor's public folder, or the copy of it.
struct Folder(PathBuf);

impl fmt::Display for Folder {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.display().fmt(formatter)
    }
}

impl Source for Folder {
    fn read(&mut self, name: &str, _limit: usize) -> Result<Vec<u8>, ReadError> {
        fs::read(self.0.join(name)).map_err(|error| ReadError {
            is_absent: error.kind() == io::ErrorKind::NotFound,
            cause: format!("{name}: {error}"),
        })
    }

    fn is_one_document(&self) -> bool {
        false
    }

    fn access(&self) -> Access {
        Access::Files
    }
}

impl Bundle {
    pub fn verify(&self, monitor: &VerifierKey, public: PathBuf, now: u64) -> Result<Verdict> {
        let trust = json!({
            "logs": [self.published.vkey()],
            "algs": ["ed25519"],
            "witnesses": [{ "vkey": the_witness().cosignature_vkey(), "class": "public" }],
            "witnesses_required": 1,
            "issuers": Vec::from_iter(self.has_issuer.then(issuer::pin)),
            "monitors": [{ "vkey": monitor, "class": "customer", "max_age_s": 3600 }],
        });
        let trust = Trust::parse(trust.to_string().as_bytes())?;
        let run_ids: Vec<_> = self.run_ids.iter().map(String::as_str).collect();
        let files = export::files(&self.published, &run_ids, self.is_run_set);
        let file = zip(&export::entries(&files));
        let examined = bundle::verify(io::Cursor::new(file), &trust, &Extras::default());
        ensure!(
            !examined.verdict.has_failure(),
            "the simulation wrote a bad bundle:\n{}",
            describe(&examined.verdict)
        );
        let mut opinions = Opinions::default();
        let subject = examined.subject.as_ref().unwrap();
        Monitor::new(Folder(public), &trust.monitors).ask(subject, now, &mut opinions);
        Ok(examined.conclude(&opinions))
    }
}

pub fn describe(verdict: &Verdict) -> String {
    let text = verdict.to_text(str::to_owned);
    let news = text.lines().filter(|line| !line.starts_with("[PASS]"));
    news.collect::<Vec<_>>().join("\n")
}
