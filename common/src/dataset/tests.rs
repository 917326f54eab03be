use std::io::Read;

use fieldmark_imaging::{PixelBox, Size};

use super::{objects::Kind, *};
use crate::{Digest, Store, store};

fn samples() -> Vec<NewSample> {
    let sample = |n: u8| NewSample {
        image: format!("photos/{n}.png"),
        class: [Some("wren"), Some("auk"), None][usize::from(n % 3)].map(String::from),
        split: if n < 9 { Split::Train } else { Split::Test },
        original: Size::new(1000, 500),
        packed: Size::new(500, 250),
        object: (n < 2).then(|| PixelBox::new(11, 20, 301, 400).unwrap()),
        fingerprint: n.into(),
    };
    (0..12).map(sample).collect()
}

fn jpeg(sample: &NewSample) -> Vec<u8> {
    vec![sample.fingerprint as u8; 700 + sample.fingerprint as usize]
}

async fn write(store: &Store, samples: Vec<NewSample>) -> (Digest, Manifest) {
    let mut writer = Writer::open(store, &"birds".parse().unwrap(), None).await.unwrap();
    writer.shard_bytes = 10_000;
    for sample in samples {
        let jpeg = writer.journal().find(&sample).is_none().then(|| jpeg(&sample));
        writer.push(sample, Pixels { jpeg, likeness: Likeness::default() }).await.unwrap();
    }
    writer.finish().await.unwrap()
}

async fn publish(store: &Store, name: &str, digest: Digest) {
    Version::publish(store, &name.parse().unwrap(), digest, &Report::default()).await.unwrap();
}

async fn named(store: &Store, name: &str) -> Result<Digest, Error> {
    Ok(Manifest::named(store, &name.parse().unwrap()).await?.0)
}

#[tokio::test]
async fn what_was_written_is_read_back() {
    let store = Store::in_memory();
    let dataset = Dataset::load(&store, &write(&store, samples()).await.0).await.unwrap();
    let manifest = &dataset.manifest;
    assert_eq!(manifest.classes, ["auk", "wren"]);
    assert_eq!(manifest.shards.len(), 4);
    assert_eq!(Split::ALL.map(|split| manifest.images(split)), [9, 0, 3, 0]);
    assert_eq!(Split::ALL.map(|split| manifest.labelled(split)), [6, 0, 2, 0]);
    assert_eq!(Split::ALL.map(|split| manifest.boxed(split)), [2, 0, 0, 0]);
    for given in samples() {
        let sample = dataset.samples.iter().find(|sample| sample.image == given.image).unwrap();
        assert_eq!(sample.packed_box(), given.object.and(PixelBox::new(5, 10, 151, 200).ok()));
        let shard = &manifest.shards[sample.shard as usize];
        assert_eq!(sample.split, given.split);
        assert_eq!(sample.jpeg(&shard.fetch(&store).await.unwrap()), jpeg(&given));
        assert_eq!(dataset.class(sample), given.class.as_deref());
    }
}

#[tokio::test]
async fn a_shard_is_a_tar_of_pictures_each_followed_by_its_label() {
    let store = Store::in_memory();
    let shard =
        write(&store, samples()[..2].to_vec()).await.1.shards[0].fetch(&store).await.unwrap();
    let mut archive = tar::Archive::new(&shard[..]);
    let mut files = archive.entries().unwrap().map(|entry| {
        let (mut entry, mut data) = (entry.unwrap(), Vec::new());
        entry.read_to_end(&mut data).unwrap();
        (entry.path().unwrap().into_owned(), data)
    });
    let ((picture, bytes), (about, json)) = (files.next().unwrap(), files.next().unwrap());
    assert_eq!(picture.with_extension("json"), about);
    assert_eq!(bytes, jpeg(&samples()[0]));
    assert_eq!(json, br#"{"image":"photos/0.png","label":"wren"}"#);
}

/// Stores that exist depend on these bytes. If this fails, raise `FORMAT` and keep reading them.
#[tokio::test]
async fn the_stored_bytes_are_fixed() {
    let (digest, _) = write(&Store::in_memory(), samples()).await;
    assert_eq!(format!("{digest:.16}"), "1bd6245c037d55ed");
}

#[tokio::test]
async fn correcting_a_box_changes_the_digest_but_no_shard() {
    let store = Store::in_memory();
    let mut corrected = samples();
    corrected[0].object = PixelBox::new(12, 20, 301, 400).ok();
    let (before, after) = (write(&store, samples()).await, write(&store, corrected).await);
    assert_ne!(before.0, after.0);
    assert_eq!(before.1.shards, after.1.shards);
}

#[tokio::test]
async fn a_name_leads_to_its_newest_version_and_old_ones_stay_readable() {
    let store = Store::in_memory();
    let (old, _) = write(&store, samples()).await;
    let (new, _) = write(&store, samples()[1..].to_vec()).await;
    for (digest, entries) in [(old, 1), (old, 1), (new, 2), (old, 3), (new, 4)] {
        publish(&store, "birds", digest).await;
        assert_eq!(named(&store, "birds").await.unwrap(), digest);
        assert_eq!(store.list(&"datasets/names".into()).await.unwrap().len(), entries);
    }
    assert_eq!(Dataset::load(&store, &old).await.unwrap().samples.len(), 12);
}

#[tokio::test]
async fn an_unpublished_dataset_has_no_name_and_the_error_lists_those_there_are() {
    let store = Store::in_memory();
    let (digest, _) = write(&store, samples()).await;
    assert!(named(&store, "birds").await.unwrap_err().to_string().contains("fieldmark pack"));
    publish(&store, "birds-2", digest).await;
    publish(&store, "cars", digest).await;
    let message = named(&store, "birds").await.unwrap_err().to_string();
    assert!(message.ends_with("it has birds-2, cars"), "{message}");
}

#[tokio::test]
async fn a_damaged_shard_is_refused_and_writing_again_repairs_it() {
    let store = Store::in_memory();
    let shard = write(&store, samples()).await.1.shards.remove(0);
    store.put(&Kind::Shard.key(&shard.digest), "rot").await.unwrap();
    assert!(matches!(shard.fetch(&store).await, Err(Error::Store(store::Error::Damaged { .. }))));
    write(&store, samples()).await;
    assert_eq!(shard.fetch(&store).await.unwrap().len() as u64, shard.bytes);
}

#[tokio::test]
async fn a_newer_format_is_refused_as_such() {
    let store = Store::in_memory();
    let newer = r#"{"format":2,"body":[]}"#;
    store.put(&"datasets/names/birds/0000000001.json".into(), newer).await.unwrap();
    assert!(matches!(
        named(&store, "birds").await,
        Err(Error::Document(crate::document::Error::NewerFormat { found: 2, .. }))
    ));

    let digest = Kind::Manifest.put(&store, newer).await.unwrap();
    assert!(matches!(
        Manifest::load(&store, &digest).await,
        Err(Error::Document(crate::document::Error::NewerFormat { .. }))
    ));

    let (_, mut manifest) = write(&store, samples()).await;
    manifest.index = Kind::Index.put(&store, vec![2, 0xff]).await.unwrap();
    let digest =
        Kind::Manifest.put(&store, crate::document::Document::encode(&manifest)).await.unwrap();
    assert!(matches!(
        Dataset::load(&store, &digest).await,
        Err(Error::Document(crate::document::Error::NewerFormat { .. }))
    ));
}

#[test]
fn splits_are_known_by_their_usual_names() {
    let parsed = ["Training", "VAL", "valid", "Test"].map(|name| name.parse::<Split>().unwrap());
    assert_eq!(parsed, [Split::Train, Split::Validation, Split::Validation, Split::Test]);
    assert!("1".parse::<Split>().is_err());
}
