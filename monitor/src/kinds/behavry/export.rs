//! The heads as files, for `behavry-verify --anchor-heads-dir`.

use std::fs;
use std::path::Path;

use anyhow::Result;
use onlooker_evidence::behavry::Head;
use onlooker_host::files;

use super::sql;
use crate::poll::Poll;

const FILES_AT_ONCE: usize = 100;

/// Writes the heads that have no file yet. With `all`, it also brings back files that were deleted.
pub async fn write_files(poll: &Poll<'_>, folder: &Path, all: bool) -> Result<()> {
    if all || !folder.exists() {
        poll.write(|tx| sql::forget_exports(tx.db))?;
        files::create_dir(folder)?;
    }
    for batch in poll
        .write(|tx| sql::unexported(tx.db))?
        .chunks(FILES_AT_ONCE)
    {
        poll.write(|tx| {
            batch.iter().try_for_each(|head| {
                write_file(folder, &sql::text(tx.db, &head.digest)?)?;
                sql::set_exported(tx.db, &head.digest)
            })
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
