//! Splits that packing makes, duplicates, and packing a set again as it grows.

use std::collections::{BTreeMap, BTreeSet};

use super::*;

fn splits(dataset: &Dataset) -> BTreeMap<String, Split> {
    dataset.samples.iter().map(|sample| (sample.image.clone(), sample.split)).collect()
}

#[tokio::test]
async fn each_class_is_held_out_from_and_adding_pictures_moves_none_and_reuses_the_shards() {
    let folder = Folder::with(
        &(numbered("big", 200)
            + &(0..30).map(|class| numbered(&class.to_string(), 4)).collect::<String>()),
    );
    let (summary, before) = folder.pack().await;
    assert_noted(&summary, "there was no test split");
    let sides =
        BTreeSet::from_iter(before.samples.iter().map(|sample| (sample.label, sample.split)));
    assert_eq!(sides.len(), 2 * 31);
    assert!((60..100).contains(&summary.splits[&Split::Test]), "{summary}");

    (0..200).for_each(|seed| {
        folder.write(&format!("{}/new-{seed}.jpg", seed % 40), jpeg(1000 + seed, 20, 20))
    });
    let (summary, after) = folder.pack().await;
    let now = splits(&after);
    assert!(splits(&before).iter().all(|(image, split)| now[image] == *split));
    assert!(before.manifest.shards.iter().all(|shard| after.manifest.shards.contains(shard)));
    assert_eq!((summary.images, summary.classes), (520, 41));
    assert_eq!(after.class(sample(&after, "big/1.jpg")), Some("big"));
    assert_eq!(folder.pack().await.0, summary);
}

#[tokio::test]
async fn a_changed_relabelled_or_deleted_picture_is_never_served_from_its_old_shard() {
    let folder = Folder::with("train/a/1.jpg train/a/2.jpg train/b/3.jpg test/a/4.jpg");
    folder.pack().await;
    let path = |file| folder.source.path().join(file);
    folder.write("train/a/1.jpg", jpeg(9, 40, 30));
    fs::rename(path("train/a/2.jpg"), path("train/b/2.jpg")).unwrap();
    fs::remove_file(path("train/b/3.jpg")).unwrap();
    let (summary, dataset) = folder.pack().await;
    assert_eq!((summary.images, dataset.class(sample(&dataset, "train/b/2.jpg"))), (3, Some("b")));
    assert_eq!(folder.stored(&dataset, "train/a/1.jpg").await, jpeg(9, 40, 30));
}

#[tokio::test]
async fn a_packing_that_was_cut_short_goes_on_to_the_same_dataset_or_can_be_removed() {
    let folder = Folder::with(&["train/a", "test/a"].map(|f| numbered(f, 5)).concat());
    let (whole, _) = folder.pack().await;
    let list = async |prefix: &str| folder.store.list(&prefix.into()).await.unwrap();
    folder
        .store
        .delete_all(
            [list("datasets/names").await, list("datasets/packed").await.split_off(1)].concat(),
        )
        .await
        .unwrap();
    assert_eq!(folder.pack().await.0, whole);
    folder.store.delete_all(list("datasets/names").await).await.unwrap();
    fieldmark_common::dataset::remove(&folder.store, &name(), &Default::default()).await.unwrap();
    assert_eq!((list("datasets/shards").await, list("datasets/packed").await), (vec![], vec![]));
}

#[tokio::test]
async fn copies_of_test_pictures_are_kept_out_of_training_and_look_alikes_are_not() {
    let folder = Folder::with("train/a/other.jpg");
    let original = Picture::decode(&jpeg(7, 400, 300)).unwrap();
    let mut marked = original.pixels().to_vec();
    (100..112).for_each(|y| {
        marked[3 * (400 * y + 200)..][..36].iter_mut().for_each(|value| *value ^= 128)
    });
    for file in ["test/a/1.jpg", "train/a/same.jpg", "val/a/same.jpg"] {
        folder.write(file, jpeg(7, 400, 300));
    }
    folder.write("train/a/saved-again.png", original.to_png().unwrap());
    folder.write(
        "train/a/small.jpg",
        original.resized(Size::new(150, 113)).unwrap().to_jpeg(70).unwrap(),
    );
    folder.write(
        "train/b/with-a-badge.jpg",
        Picture::from_rgb(original.size(), marked).unwrap().to_jpeg(90).unwrap(),
    );
    let (summary, dataset) = folder.pack().await;
    assert_eq!(summary.splits, [(Split::Train, 2), (Split::Test, 1), (Split::Duplicate, 4)].into());
    assert_eq!(
        (summary.images, sample(&dataset, "train/b/with-a-badge.jpg").split),
        (7, Split::Train)
    );
    assert_noted(&summary, "val/a/same.jpg is a duplicate of the test picture test/a/1.jpg");
    assert_noted(&summary, "train/a/small.jpg is a duplicate of the ");
}

#[tokio::test]
async fn adding_resized_copies_moves_no_old_picture_and_leaks_none() {
    let folder = Folder::with("");
    (0..30).for_each(|seed| folder.write(&format!("a/{seed}.jpg"), jpeg(seed, 200, 150)));
    let before = splits(&folder.pack().await.1);
    (0..30).for_each(|seed| folder.write(&format!("a/{seed}.jpg-small.jpg"), jpeg(seed, 100, 75)));
    let after = splits(&folder.pack().await.1);
    for (image, split) in before {
        assert_eq!(after[&image], split);
        assert_eq!(after[&format!("{image}-small.jpg")] == Split::Train, split == Split::Train);
    }
}

#[tokio::test]
async fn validation_takes_a_share_of_the_training_pictures_and_never_the_last_of_a_class() {
    let small: String = (0..20).map(|class| numbered(&class.to_string(), 1)).collect();
    let folder = Folder::with(&(numbered("big", 250) + &small));
    let before = splits(&folder.pack().await.1);
    let request = Request { validation: Some(0.5), ..folder.request(None) };
    let (summary, dataset) = folder.pack_as(request.clone()).await;
    assert!((80..120).contains(&summary.splits[&Split::Validation]), "{summary}");
    for (image, split) in
        splits(&dataset).into_iter().filter(|(image, split)| before[image] != *split)
    {
        assert_eq!((before[&image], split, &image[..4]), (Split::Train, Split::Validation, "big/"));
    }
    assert_eq!(folder.pack_as(request).await.0, summary);
}
