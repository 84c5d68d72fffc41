//! A planned move of the store to another database.

use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use deadpool_postgres::GenericClient;

use super::guard::{Checks, Guard};
use super::link::Link;
use super::mark::{KeptMark, Mark};
use super::place::Place;
use super::setup::HOLD_WRITERS;
use super::{DatabaseUrl, prepare};
use crate::store::Access;

/// Every commit adds to a writer's count, so two stores of one id with the same counts hold the same.
const COUNTS: &str =
    "SELECT string_agg(id || ' ' || commits, ' ' ORDER BY id) FROM witness_writers";

/// Makes the copy at `url` the witness's store. The one at `old` is sealed first, so the key can never sign on both.
pub(crate) async fn adopt_copy(
    url: &DatabaseUrl,
    old: Option<&DatabaseUrl>,
    timeout: Duration,
    dir: &Path,
) -> Result<()> {
    let open = async |url, remembered| {
        let link = Link::new(url, timeout)?;
        let mark = prepare(&link, remembered, Access::Own).await?;
        let kept = KeptMark::new(mark, None);
        Guard::start(link, kept, mark.store, Checks::AllButPlace).await
    };
    let remembered = Mark::read(dir)?;
    let copy = open(url, remembered).await?;
    let look = copy.run(async |client, _| {
        let place = Place::read(&*client).await?;
        place.ensure_unsealed()?;
        Ok((place.here, counts(&*client).await?))
    });
    let (new_place, copied_counts) = look.await?;
    if let Some(old) = old {
        // The folder's mark may have moved on with the copy, so the old store is held only to its id.
        let same_store = Mark {
            store: copy.store_id(),
            ..Mark::default()
        };
        let seal_old = async {
            let old = open(old, Some(same_store)).await?;
            seal(&old, &new_place, &copied_counts).await
        };
        seal_old.await.context("--from")?;
    }
    copy.run(async |client, _| Ok(client.batch_execute("SELECT witness_bind()").await?))
        .await
        .context("the move is not finished: run this command again")
}

async fn seal(old: &Guard, new_place: &str, copied_counts: &str) -> Result<()> {
    let seal = old.run(async |client, _| {
        let transaction = client.transaction().await?;
        transaction.batch_execute(HOLD_WRITERS).await?;
        let place = Place::read(&transaction).await?;
        let is_same = counts(&transaction).await? == copied_counts;
        match &place.moved_to {
            // An earlier run got this far.
            Some(written) if written == new_place && is_same => return Ok(()),
            Some(written) => bail!("the witness has moved already, to the database {written}"),
            None => place.ensure_original()?,
        }
        ensure!(place.here != new_place, "it is the same database as --database");
        ensure!(
            is_same,
            "--database is not an exact copy of it: stop every replica, then dump and restore it again"
        );
        transaction
            .batch_execute("SET LOCAL synchronous_commit = on")
            .await?;
        transaction
            .execute("UPDATE witness_place SET moved_to = $1", &[&new_place])
            .await?;
        Ok(transaction.commit().await?)
    });
    seal.await
}

async fn counts(client: &impl GenericClient) -> Result<String> {
    Ok(client.query_one(COUNTS, &[]).await?.try_get(0)?)
}
