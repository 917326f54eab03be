//! Removing a name, with the objects that no other name and no unfinished job needs; or only the
//! features that were computed from it.

use std::collections::BTreeSet;

use super::{Error, Manifest, Version, journal, names, objects::Kind};
use crate::{Digest, Name, Store, layout, ledger::Ledger, spec::JobSpec, store::Key};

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
    for entry in ours.iter().filter(|entry| !kept.contains(&entry.version.manifest)) {
        store.delete_under(&layout::features(&entry.version.manifest)).await?;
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

/// Deletes the vocabularies and features of every version of a dataset, and returns their bytes.
/// No model needs them, and a job that has stopped makes them again.
pub async fn remove_features(store: &Store, name: &Name, ledger: &Ledger) -> Result<u64, Error> {
    Version::newest(store, name).await?;
    let ours = names::entries(store).await?.into_iter().filter(|entry| entry.name == name.as_str());
    let versions = BTreeSet::from_iter(ours.map(|entry| entry.version.manifest));
    for (user, job) in ledger.jobs.iter().filter(|(_, job)| job.ending.is_none()) {
        if matches!(job.spec, JobSpec::Svm(_))
            && job.spec.datasets().any(|dataset| versions.contains(&dataset))
        {
            return Err(Error::FeaturesInUse { name: name.clone(), job: user.clone() });
        }
    }
    let mut bytes = 0;
    for features in versions.iter().map(layout::features) {
        bytes += store.list_sized(&features).await?.iter().map(|(_, size)| size).sum::<u64>();
        store.delete_under(&features).await?;
    }
    Ok(bytes)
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
