//! Removing a name, with the objects that no other name and no unfinished job needs.

use std::collections::BTreeSet;

use super::{Error, Manifest, Version, journal, names, objects::Kind};
use crate::{Digest, Name, Store, ledger::Ledger, store::Key};

/// A job that has failed or was cancelled may be resumed, so it too keeps its dataset. Manifests
/// are small and stay, since a model's classes are in one. Returns how many objects went.
pub async fn remove(store: &Store, name: &Name, ledger: &Ledger) -> Result<usize, Error> {
    let (our_pages, other_pages): (Vec<_>, Vec<_>) =
        journal::pages(store, None).await?.into_iter().partition(|(_, of, _)| of == name.as_str());
    // A packing that was cut short has pages, and no version.
    if our_pages.is_empty() {
        Version::newest(store, name).await?;
    }
    let (ours, others): (Vec<_>, Vec<_>) =
        names::entries(store).await?.into_iter().partition(|entry| entry.name == name.as_str());
    let mut kept = BTreeSet::from_iter(others.iter().map(|entry| entry.version.manifest));
    for (user, job) in ledger.jobs.iter().filter(|(_, job)| !job.is_done()) {
        for dataset in job.spec.datasets() {
            if kept.insert(dataset) && ours.iter().any(|entry| entry.version.manifest == dataset) {
                return Err(Error::InUse { name: name.clone(), job: user.clone() });
            }
        }
    }
    let mut gone = objects(store, ours.iter().map(|entry| entry.version.manifest)).await?;
    gone.extend(ours.iter().map(|entry| Kind::Report.key(&entry.version.report)));
    let mut kept = objects(store, kept.into_iter()).await?;
    kept.extend(others.iter().map(|entry| Kind::Report.key(&entry.version.report)));
    gone.extend(our_pages.iter().map(|(.., shard)| Kind::Shard.key(shard)));
    kept.extend(other_pages.iter().map(|(.., shard)| Kind::Shard.key(shard)));
    let gone = Vec::from_iter(gone.difference(&kept).cloned());
    // The name goes last, so that a removal which is cut short can be run again.
    store.delete_all(gone.clone()).await?;
    store.delete_all(our_pages.into_iter().map(|(key, ..)| key).collect()).await?;
    store.delete_all(ours.into_iter().map(|entry| entry.key).collect()).await?;
    Ok(gone.len())
}

async fn objects(
    store: &Store,
    manifests: impl Iterator<Item = Digest>,
) -> Result<BTreeSet<Key>, Error> {
    let mut keys = BTreeSet::new();
    for digest in manifests {
        let manifest = Manifest::load(store, &digest).await?;
        keys.extend(manifest.shards.iter().map(|shard| Kind::Shard.key(&shard.digest)));
        keys.insert(Kind::Index.key(&manifest.index));
    }
    Ok(keys)
}
