//! The heads as files, for `behavry-verify --anchor-heads-dir`.

use std::fs;
use std::path::Path;

use anyhow::Result;
use onlooker_evidence::behavry::Head;
use onlooker_host::files;

use super::held::{named, text};
use crate::poll::Poll;

const FILES_AT_ONCE: usize = 100;

/// Writes the heads that have no file yet, but for those that Behavry's collector would refuse. With `all`, it also
/// brings back files that were deleted.
pub(super) async fn write_files(poll: &Poll<'_>, folder: &Path, all: bool) -> Result<()> {
    if all || !folder.exists() {
        poll.write(|tx| tx.db.execute("UPDATE heads SET filed = 0", []))?;
        files::create_dir(folder)?;
    }
    let unfiled =
        poll.write(|tx| named(tx, "NOT filed AND verified AND timestamp != 'failed'", []))?;
    for batch in unfiled.chunks(FILES_AT_ONCE) {
        poll.write(|tx| {
            for (_, digest) in batch {
                write_file(folder, &text(tx, digest)?)?;
                tx.db.execute(
                    "UPDATE heads SET filed = 1 WHERE digest = ?",
                    [digest.to_hex()],
                )?;
            }
            Ok(())
        })?;
        // Each file is synced, so years of heads take minutes, in which signals and findings must be seen to.
        poll.advanced();
        tokio::task::yield_now().await;
    }
    Ok(())
}

/// No file is ever replaced. A head whose name another one has taken gets its digest added.
fn write_file(folder: &Path, text: &str) -> Result<()> {
    let head = Head::parse(text.as_bytes())?;
    let name = head.file_name();
    for name in [
        name.clone(),
        name.replace(".json", &format!("-{}.json", head.link.digest.to_hex())),
    ] {
        let path = folder.join(name);
        if !path.try_exists()? {
            return files::write_atomic(&path, text.as_bytes());
        } else if Head::parse(&fs::read(&path)?)
            .is_ok_and(|filed| filed.link.digest == head.link.digest)
        {
            break;
        }
    }
    Ok(())
}
