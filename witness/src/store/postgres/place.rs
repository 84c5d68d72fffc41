//! Binds the store to its cluster and tables, so that a restored dump is refused. `migrations/2.sql` has the table.

use anyhow::{Result, bail, ensure};
use deadpool_postgres::GenericClient;

use crate::store::Untrusted;

/// A cluster's identifier that either side lacks says nothing.
const READ: &str = "
    SELECT here::text, here.cluster IS NOT NULL,
        (SELECT max(moved_to) FROM witness_place),
        EXISTS (SELECT FROM witness_place AS place
            WHERE coalesce(place.cluster = here.cluster, true)
                AND (place.database, place.logs_table) = (here.database, here.logs_table)
                AND place.xmin::text::bigint = place.written_by)
    FROM witness_here() AS here";

pub(super) struct Place {
    /// The identifiers of this cluster, database and table.
    pub here: String,
    pub knows_cluster: bool,
    /// The `here` of the database that has taken over from this one, which is thereby sealed.
    pub moved_to: Option<String>,
    is_as_recorded: bool,
}

impl Place {
    pub(super) async fn read(client: &impl GenericClient) -> Result<Self> {
        let row = client
            .query_one(&client.prepare_cached(READ).await?, &[])
            .await?;
        Ok(Self {
            here: row.try_get(0)?,
            knows_cluster: row.try_get(1)?,
            moved_to: row.try_get(2)?,
            is_as_recorded: row.try_get(3)?,
        })
    }

    pub(super) fn ensure_unsealed(&self) -> Result<()> {
        if let Some(place) = &self.moved_to {
            bail!(Untrusted::Other(format!(
                "the store is sealed, as the witness has moved to another database, {place}"
            )));
        }
        Ok(())
    }

    pub(super) fn ensure_original(&self) -> Result<()> {
        self.ensure_unsealed()?;
        ensure!(
            self.is_as_recorded,
            Untrusted::Copied(
                "the store is not in the cluster and tables that the witness wrote it to".into()
            )
        );
        Ok(())
    }
}
