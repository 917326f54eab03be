//! Packs folders that the tests make, and reads them back.

mod layouts;
mod versions;

use std::{
    fs,
    path::Path,
    sync::{Arc, Mutex},
};

use fieldmark_common::{
    Name, Store,
    dataset::{Dataset, Sample, Split},
};
use fieldmark_imaging::{Header, Picture, PixelBox, Size};
use fieldmark_pack::{Error, Request, Summary, draw_demo, inspect, pack};
use rand::{RngExt, SeedableRng};
use rand_chacha::ChaCha8Rng;
use tempfile::TempDir;

fn jpeg(seed: u32, width: u32, height: u32) -> Vec<u8> {
    let mut random = ChaCha8Rng::seed_from_u64(seed.into());
    let blots = Picture::from_rgb(Size::new(4, 4), (0..48).map(|_| random.random()).collect());
    blots.unwrap().resized(Size::new(width, height)).unwrap().to_jpeg(90).unwrap()
}

struct Folder {
    source: TempDir,
    store: Store,
}

impl Folder {
    /// Holds a different 40x30 picture under each of `pictures`.
    fn with(pictures: &str) -> Self {
        let folder = Self { source: tempfile::tempdir().unwrap(), store: Store::in_memory() };
        for (seed, file) in (0..).zip(pictures.split_whitespace()) {
            folder.write(file, jpeg(seed, 40, 30));
        }
        folder
    }

    fn write(&self, file: &str, bytes: impl AsRef<[u8]>) {
        let path = self.source.path().join(file);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, bytes).unwrap();
    }

    fn request(&self, annotations: Option<&Path>) -> Request {
        Request {
            annotations: annotations.map(Into::into),
            ..Request::new(self.source.path(), name())
        }
    }

    async fn try_pack(&self) -> Result<Summary, Error> {
        pack(&self.store, self.request(None), |_, _| ()).await
    }

    async fn pack(&self) -> (Summary, Dataset) {
        self.pack_as(self.request(None)).await
    }

    async fn pack_as(&self, request: Request) -> (Summary, Dataset) {
        let summary = pack(&self.store, request, |_, _| ()).await.unwrap();
        let dataset = Dataset::load(&self.store, &summary.digest).await.unwrap();
        (summary, dataset)
    }

    async fn stored(&self, dataset: &Dataset, image: &str) -> Vec<u8> {
        let sample = sample(dataset, image);
        let shard = &dataset.manifest.shards[sample.shard as usize];
        sample.jpeg(&shard.fetch(&self.store).await.unwrap()).into()
    }
}

fn name() -> Name {
    "set".parse().unwrap()
}

fn sample<'a>(dataset: &'a Dataset, image: &str) -> &'a Sample {
    dataset.samples.iter().find(|sample| sample.image == image).unwrap()
}

fn numbered(folder: &str, count: u32) -> String {
    (0..count).map(|number| format!("{folder}/{number}.jpg ")).collect()
}

#[track_caller]
fn assert_noted(summary: &Summary, start: &str) {
    assert!(summary.notes.iter().any(|note| note.starts_with(start)), "{:#?}", summary.notes);
}

#[tokio::test]
async fn class_folders_are_packed_shuffled_and_grouped_by_split() {
    let folder = Folder::with(&["Train/a", "Train/b", "test/b"].map(|f| numbered(f, 20)).concat());
    let heard = Arc::new(Mutex::new(Vec::new()));
    let listener = heard.clone();
    let progress = move |done, total| listener.lock().unwrap().push((done, total));
    let summary = pack(&folder.store, folder.request(None), progress).await.unwrap();
    assert_eq!(*heard.lock().unwrap(), (0..=60).map(|done| (done, 60)).collect::<Vec<_>>());
    assert_eq!(
        serde_json::to_value(&summary).unwrap(),
        serde_json::json!({
            "dataset": "set", "digest": summary.digest, "layout": "class folders", "images": 60,
            "classes": 2, "boxed": 0, "splits": {"train": 40, "test": 20},
            "skipped": [], "notes": [],
        })
    );
    let dataset = Dataset::load(&folder.store, &summary.digest).await.unwrap();
    assert_eq!(
        dataset.samples.chunk_by(|a, b| (a.shard, a.split) == (b.shard, b.split)).count(),
        2
    );
    assert!(dataset.samples.chunk_by(|a, b| a.label == b.label).count() > 10);
}

#[tokio::test]
async fn bad_pictures_are_skipped_by_name_and_litter_is_ignored() {
    let folder = Folder::with(
        "train/a/1.jpg test/a/no-extension train/a/._1.jpg __MACOSX/a/1.jpg .cache/a/1.jpg \
         train/a/Thumbs.db",
    );
    let whole = jpeg(1, 400, 300);
    folder.write("train/a/cut.jpg", &whole[..whole.len() / 2]);
    folder.write("train/a/empty.PNG", "");
    folder.write("train/a/page.jpg", "<html>Not found</html>");
    folder.write("README.txt", "Some pictures that we took.");
    let (summary, _) = folder.pack().await;
    assert_eq!(summary.images, 2);
    let text = summary.to_string();
    assert_eq!(summary.skipped.len(), 3, "{text}");
    assert!(text.contains("train/a/cut.jpg: the JPEG is truncated"), "{text}");
    assert!(text.contains("train/a/empty.PNG: the file is empty"), "{text}");
    assert!(text.contains("train/a/page.jpg: not a JPEG"), "{text}");
    assert!(text.contains("knows: README.txt\n"), "{text}");
    assert_eq!(inspect(&folder.store, &name(), None, None).await.unwrap().summary, summary);
}

#[cfg(unix)]
#[tokio::test]
async fn links_are_followed_and_loops_and_broken_links_are_named() {
    let folder = Folder::with("a/1.jpg");
    for (link, target) in [("a/2.jpg", "1.jpg"), ("a/gone.jpg", "nowhere"), ("a/loop", "..")] {
        std::os::unix::fs::symlink(target, folder.source.path().join(link)).unwrap();
    }
    let (summary, _) = folder.pack().await;
    let skipped: Vec<_> = summary.skipped.iter().map(|skipped| &skipped.file).collect();
    assert_eq!(summary.images, 2);
    assert_eq!(skipped, ["a/gone.jpg", "a/loop"]);
}

#[tokio::test]
async fn a_source_with_nothing_usable_is_an_error_and_publishes_nothing() {
    let folder = Folder::with("");
    assert!(matches!(folder.try_pack().await, Err(Error::NoPictures(_))));
    folder.write("annotations.csv", "image,label\n1.jpg,a\n");
    let message =
        pack(&folder.store, Request { keep_going: true, ..folder.request(None) }, |_, _| ())
            .await
            .unwrap_err()
            .to_string();
    assert!(
        message.ends_with("1.jpg: no such file, though annotations.csv:2 names it"),
        "{message}"
    );
    assert!(folder.store.list(&"datasets".into()).await.unwrap().is_empty());
}

#[tokio::test]
async fn a_pack_that_is_dropped_midway_leaves_no_dataset() {
    let folder = Folder::with(&numbered("a", 20));
    let (started, mut heard) = tokio::sync::mpsc::channel(1);
    let (_hold, held) = std::sync::mpsc::channel::<()>();
    let held = Mutex::new(held);
    let stall_at_the_last_picture = move |done, total| {
        if done == total {
            started.try_send(()).unwrap();
            held.lock().unwrap().recv().ok();
        }
    };
    tokio::select! {
        _ = pack(&folder.store, folder.request(None), stall_at_the_last_picture) => unreachable!(),
        _ = heard.recv() => {}
    }
    let message = inspect(&folder.store, &name(), None, None).await.unwrap_err().to_string();
    assert!(message.starts_with("no dataset is named set"), "{message}");
}

#[tokio::test]
async fn the_digest_follows_the_content_and_nothing_else() {
    const ROWS: &str = "1.jpg,a,train,1,1,9,9\n2.jpg,b,test,,,,\n3.jpg,b,train,,,,\n";
    let digest = async |rows: &str, pictures| {
        let folder = Folder::with(pictures);
        folder.write("cars.csv", format!("image,label,split,x1,y1,x2,y2\n{rows}"));
        folder.pack_as(Request { keep_going: true, ..folder.request(None) }).await.0.digest
    };
    let original = digest(ROWS, "1.jpg 2.jpg 3.jpg").await;
    let reordered: String = ROWS.split_inclusive('\n').rev().collect();
    assert_eq!(digest(&(reordered + "gone.jpg,c,test"), "1.jpg 2.jpg 3.jpg").await, original);
    assert_ne!(digest(ROWS, "1.jpg 3.jpg 2.jpg").await, original);
    for (old, new) in [(",a,", ",c,"), ("9,9", "9,8"), ("b,train", "b,val")] {
        assert_ne!(digest(&ROWS.replace(old, new), "1.jpg 2.jpg 3.jpg").await, original, "{new}");
    }
}

#[tokio::test]
async fn packing_again_adds_nothing_even_with_the_store_inside_the_source() {
    let mut folder = Folder::with("train/a/1.jpg test/a/2.jpg");
    folder.store = Store::open(folder.source.path().join("store").to_str().unwrap()).unwrap();
    let (first, _) = folder.pack().await;
    let objects = folder.store.list(&"datasets".into()).await.unwrap();
    assert_eq!(folder.pack().await.0, first);
    assert_eq!(folder.store.list(&"datasets".into()).await.unwrap(), objects);
}

#[tokio::test]
async fn a_small_jpeg_is_kept_as_it_is_and_a_large_one_shrinks_with_its_box() {
    let folder = Folder::with("small.jpg");
    folder.write("large.jpg", jpeg(1, 1000, 800));
    folder.write("a.csv", "image,label,x1,y1,x2,y2\nsmall.jpg,a\nlarge.jpg,a,101,100,901,700\n");
    let (_, dataset) = folder.pack().await;
    assert_eq!(folder.stored(&dataset, "small.jpg").await, jpeg(0, 40, 30));
    let header = Header::read(&folder.stored(&dataset, "large.jpg").await).unwrap();
    assert_eq!(header, Header { size: Size::new(500, 400), plain_jpeg: true, orientation: 1 });
    let large = sample(&dataset, "large.jpg");
    assert_eq!(large.object, PixelBox::new(101, 100, 901, 700).ok());
    assert_eq!(large.packed_box(), PixelBox::new(50, 50, 451, 350).ok());
}

#[tokio::test]
async fn bad_boxes_are_reported_by_line_and_their_pictures_are_kept() {
    let folder = Folder::with("1.jpg 2.jpg 3.jpg");
    let table = "image;label;x1;y1;x2;y2\n1.jpg;a;-1;0;42;9\n\n2.jpg;a;9;9;9;20\n3.jpg;a;50;0;90;9";
    let utf16 = "\u{feff}".encode_utf16().chain(table.encode_utf16()).flat_map(u16::to_le_bytes);
    folder.write("boxes.csv", utf16.collect::<Vec<_>>());
    let message = folder.try_pack().await.unwrap_err().to_string();
    assert!(
        message.starts_with("over a tenth of the 3 rows") && message.contains("--keep-going"),
        "{message}"
    );
    let (summary, dataset) =
        folder.pack_as(Request { keep_going: true, ..folder.request(None) }).await;
    assert_eq!((summary.images, summary.boxed), (3, 1));
    assert_eq!(sample(&dataset, "1.jpg").object, PixelBox::new(0, 0, 40, 9).ok());
    assert_noted(
        &summary,
        "boxes.csv:4: the box 9,9,9,20 does not fit the picture, but would as a corner and a size",
    );
    assert_noted(&summary, "boxes.csv:5: the box 50,0,90,9 reaches well outside the 40x30");
}

#[tokio::test]
async fn unclear_annotations_are_refused() {
    let folder = Folder::with("1.jpg");
    folder.write("a.csv", b"image,label\n1.jpg,Citro\xebn\n");
    let message = folder.try_pack().await.unwrap_err().to_string();
    assert!(message.starts_with("a.csv:2: this is not UTF-8"), "{message}");
    ["a.csv", "b.csv"].iter().for_each(|file| folder.write(file, "image,label\n1.jpg,a\n"));
    assert!(matches!(folder.try_pack().await, Err(Error::SeveralAnnotations(_))));
}

#[tokio::test]
async fn cub_boxes_are_a_corner_and_a_size() {
    let folder = Folder::with("cub/images/x/1.jpg cub/images/y/2.jpg");
    folder.write("cub/images.txt", "1 x/1.jpg\r\n2 y/2.jpg\r\n");
    folder.write("cub/classes.txt", "1 001.Auk\n2 002.House Wren\n");
    folder.write("cub/image_class_labels.txt", "2 1\n1 2\n");
    folder.write("cub/train_test_split.txt", "1 0\n2 1\n");
    folder.write("cub/bounding_boxes.txt", "1 5.0 6.0 20.0 10.0\n");
    let (summary, dataset) = folder.pack().await;
    let wren = sample(&dataset, "cub/images/x/1.jpg");
    assert_eq!((summary.layout.as_str(), summary.images, summary.boxed), ("CUB", 2, 1));
    assert_eq!((dataset.class(wren), wren.split), (Some("002.House Wren"), Split::Test));
    assert_eq!(wren.object, PixelBox::new(5, 6, 25, 16).ok());

    folder.write("cub/image_class_labels.txt", "2 1\n1 3\n");
    let message = folder.try_pack().await.unwrap_err().to_string();
    assert_eq!(message, "cub/image_class_labels.txt:2: cub/classes.txt has no id 3");
}

#[tokio::test]
async fn the_inspected_csv_is_safe_in_a_spreadsheet_and_packs_back_the_same() {
    let folder = Folder::with(&(numbered("=1+1", 30) + "a,b/1.jpg 'c/1.jpg loose.jpg"));
    let (summary, _) = folder.pack().await;
    assert_noted(&summary, "packed with no label: loose.jpg");
    let elsewhere = tempfile::tempdir().unwrap();
    let csv = elsewhere.path().join("out.csv");
    inspect(&folder.store, &name(), Some(&csv), None).await.unwrap();
    let text = fs::read_to_string(&csv).unwrap();
    assert!(text.starts_with("image,label,split,x1,y1,x2,y2\n"), "{text}");
    assert!(text.contains("\n'=1+1/0.jpg,'=1+1,t") && text.contains("\nloose.jpg,,train,,,,\n"));
    let again = pack(&folder.store, folder.request(Some(&csv)), |_, _| ()).await.unwrap();
    assert_eq!((again.layout.as_str(), again.digest), ("CSV", summary.digest));
}

#[tokio::test]
async fn the_demo_packs_whole_and_inspects_to_its_own_annotations() {
    let folder = Folder::with("");
    draw_demo(folder.source.path(), usize::MAX).unwrap();
    let (summary, _) = folder.pack().await;
    assert_eq!((summary.images, summary.boxed, summary.classes), (1440, 1440, 6));
    assert!(summary.notes.is_empty() && summary.skipped.is_empty(), "{summary}");
    let [given, written] = ["annotations.csv", "out.csv"].map(|f| folder.source.path().join(f));
    inspect(&folder.store, &name(), Some(&written), None).await.unwrap();
    assert_eq!(fs::read(given).unwrap(), fs::read(written).unwrap());
}

#[tokio::test]
async fn inspecting_counts_classes_and_object_sizes_and_draws_each_box() {
    let folder = Folder::with("1.jpg 2.jpg");
    folder.write(
        "a.csv",
        "image,label,split,x1,y1,x2,y2\n1.jpg,a,test,10,6,30,24\n2.jpg,a,train,0,0,40,30\n",
    );
    folder.pack().await;
    let path = folder.source.path().join("sheet.png");
    let found = inspect(&folder.store, &name(), None, Some(&path)).await.unwrap();
    assert_eq!(
        serde_json::json!(found.images_per_class),
        serde_json::json!({ "a": { "train": 1, "test": 1 } })
    );
    assert_eq!(found.relative_object_sizes, [0, 0, 1, 0, 0, 0, 0, 0, 0, 1]);
    // The pictures are drawn five times their size, and each edge two pixels wide.
    let sheet = Picture::decode(&fs::read(path).unwrap()).unwrap();
    let green = sheet.pixels().chunks(3).filter(|pixel| *pixel == [0, 255, 0]).count();
    assert_eq!(green, (100 * 90 - 96 * 86) + (200 * 150 - 196 * 146));
}
