//! Tracekit gives each tenant a registry: a log named `<origin>/registry/<32 hex>`, signed with the keys of `<origin>`.
//! One that came by `/register` follows that log, until the operator pins it.

use anyhow::Result;

use super::{amend_all, each_log};
use crate::log::Log;
use crate::store::{Logs, Store};

/// Gives `registry` its parent's keys, under its own name.
pub fn take_keys(registry: &mut Log, parent: &Log) -> Result<()> {
    if !registry.keys.is_empty()
        && !registry
            .keys
            .iter()
            .any(|key| parent.ever_had_public_key(key))
    {
        registry.displace_keys();
    }
    registry.keys = parent
        .keys
        .iter()
        .map(|key| key.renamed(&registry.origin))
        .collect::<Result<_, _>>()?;
    registry
        .keys
        .retain(|key| !registry.removed_keys.contains(key));
    Ok(())
}

pub async fn share_keys(store: &dyn Store, parent: &Log) -> Result<()> {
    amend_each(store, parent, |registry| take_keys(registry, parent)).await
}

pub(super) async fn amend_each(
    store: &dyn Store,
    parent: &Log,
    change: impl Fn(&mut Log) -> Result<()> + Sync,
) -> Result<()> {
    let mut origins = Vec::new();
    let keep = |log: Log| {
        origins.extend(log.follows_parent().then_some(log.origin));
        Ok(())
    };
    each_log(store, Logs::SponsoredBy(parent.id()), keep).await?;
    amend_all(store, &origins, change).await
}
