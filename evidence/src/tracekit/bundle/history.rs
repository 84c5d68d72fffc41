//! The checkpoint of a bundle whose records cannot be checked.
//!
//! Anyone can change a manifest or damage a file. That must not keep a forked checkpoint from the monitors.

use onlooker_tlog::{Checkpoint, Note, NoteError, SignedCheckpoint};

use super::Source;
use super::checkpoint::{Proofs, is_note, read_note, signed_check};
use crate::tracekit::{OpenError, is_registry_origin, open_note, registry_keys};
use crate::trust::Trust;
use crate::verify::assurance::quorum_check;
use crate::verify::monitors::{Examined, Subject};
use crate::verify::verdict::Check;
use crate::zip::Archive;

/// A bundle needs three at most.
pub(super) const MAX_NOTES: usize = 16;

/// What the monitors are asked about a checkpoint of a record log.
pub(super) fn subject_of(checkpoint: &SignedCheckpoint) -> Subject {
    Subject {
        checkpoint: (**checkpoint).clone(),
        registries: Vec::new(),
        kind: Some("tracekit"),
        first_entry: 0,
    }
}

/// The lines of the checkpoint and its quorum, and what to ask the monitors, as far as the bundle has a checkpoint.
/// It relies on no more of the layout than it must, since a later format may have another.
pub(super) fn examine<R: Source>(archive: &mut Archive<R>, trust: &Trust) -> Examined {
    let names = archive.names().filter(|name| is_note(name));
    let (registry_names, mut names): (Vec<_>, Vec<_>) = names
        .map(str::to_owned)
        .partition(|name| name.starts_with("checkpoints/registry-"));
    if let Ok(Proofs { note_name, .. }) = Proofs::read(archive)
        && archive.contains(&note_name)
    {
        names = vec![note_name];
    }
    let mut read = |name: &String| read_note(archive, name).ok();
    let notes = names.iter().take(MAX_NOTES).filter_map(&mut read);
    let opened = notes
        .map(|note| open_any_note(&note, trust))
        .max_by_key(|opened| opened.as_ref().ok().map(|checkpoint| checkpoint.size));

    let mut examined = Examined::default();
    match opened {
        None => {}
        // A later format may not write C2SP notes at all.
        Some(Err(error @ OpenError::Note(NoteError::Malformed(_)))) => {
            examined.verdict.push(Check::warn("checkpoint", error));
        }
        Some(Err(error)) => examined.verdict.push(Check::fail("checkpoint", error)),
        Some(Ok(checkpoint)) => {
            examined.verdict.checks =
                vec![signed_check(&checkpoint), quorum_check(&checkpoint, trust)];
            let notes = registry_names.iter().take(MAX_NOTES).filter_map(read);
            let registries =
                notes.filter_map(|note| open_registry(&note, &checkpoint.origin, trust));
            let mut registries: Vec<_> = registries.collect();
            registries.sort_by_key(|registry| registry.size);
            examined.subject = Some(Subject {
                registries,
                ..subject_of(&checkpoint)
            });
        }
    }
    examined.monitor_line = examined.verdict.checks.len();
    examined
}

/// A later format may lift the rules in which Tracekit is narrower than C2SP, such as that against extension lines.
fn open_any_note(note: &[u8], trust: &Trust) -> Result<SignedCheckpoint, OpenError> {
    match open_note(note, &trust.logs, &trust.witnesses) {
        Err(OpenError::Note(NoteError::Malformed(_))) => {
            let note = Note::parse(note)?;
            let origin = Checkpoint::parse(note.text)?.origin;
            let keys = trust.logs.iter().filter(|key| key.name() == origin);
            Ok(SignedCheckpoint::verify(
                &note,
                keys,
                trust.witnesses.witness_keys(),
            )?)
        }
        opened => opened,
    }
}

fn open_registry(note: &[u8], log_origin: &str, trust: &Trust) -> Option<Checkpoint> {
    let origin = Checkpoint::parse(Note::parse(note).ok()?.text).ok()?.origin;
    let keys = registry_keys(&trust.logs, log_origin, &origin).ok()?;
    let checkpoint = open_note(note, &keys, &trust.witnesses).ok()?;
    is_registry_origin(&origin, log_origin).then(|| (*checkpoint).clone())
}
