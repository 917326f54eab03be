//! Each layout, as tools and people save it.

use fieldmark_common::labels::{Found, Label};
use fieldmark_pack::{Format, Layout, write_labels};
use matrw::{matfile, matvar, save_matfile_v7};

use super::*;

const VOC: &str = "<annotation>\n<filename>1.jpg</filename><size><width>40</width><height>30</height></size>\n\
    <object><name>Škoda</name><part><bndbox><xmin>9</xmin></bndbox></part>\n\
    <bndbox><xmin>11</xmin><ymin>7.0</ymin><xmax>30</xmax><ymax>24</ymax></bndbox></object></annotation>";
const COCO: &str = r#"{"images": [{"id": 7, "file_name": "1.jpg", "width": 40, "height": 30}],
    "categories": [{"id": 3, "name": "Škoda"}],
    "annotations": [{"image_id": 7, "category_id": 3, "bbox": [10, 6.0, 20, 18]}]}"#;
const YOLO: &str = "1 0.5 0.5 0.5 0.6\n";
const NAMES: &str = "train: ../train/images\nnames: [007, Škoda]\n";
const READ: &str = "Škoda [10, 6, 30, 24]";

/// The one picture's class and box, or the error.
async fn read(files: &[(&str, &str)]) -> String {
    let folder = Folder::with("train/images/1.jpg");
    files.iter().for_each(|(file, text)| folder.write(file, text));
    match folder.try_pack().await {
        Ok(_) => rows(&folder.pack().await.1).concat(),
        Err(error) => error.to_string(),
    }
}

fn rows(dataset: &Dataset) -> Vec<String> {
    let mut samples = Vec::from_iter(&dataset.samples);
    samples.sort_by_key(|sample| &sample.image);
    let row = |sample: &Sample| {
        format!(
            "{} {:?}",
            dataset.class(sample).unwrap_or("-"),
            sample.object.map_or([0; 4], Into::into)
        )
    };
    samples.into_iter().map(row).collect()
}

/// Windows' line ends, a byte-order mark, empty lines and decomposed accents.
fn as_saved(text: &str) -> [String; 2] {
    [
        text.into(),
        format!("\u{feff}\n{}\n\n", text.replace('\n', "\r\n\r\n").replace('Š', "S\u{30c}")),
    ]
}

#[tokio::test]
async fn voc_reads_the_same_however_it_was_saved() {
    let others = [
        VOC.replace("7.0", " 7,0 "),
        VOC.replace("1.jpg", r"C:\cars\1.JPG"),
        VOC.replace("1.jpg", "old-name.jpg"),
        VOC.replace("bndbox", "BndBox"),
        VOC.replace(">40<", ">0<"),
    ];
    for text in as_saved(VOC).iter().chain(&others) {
        assert_eq!(read(&[("Annotations/1.XML", text)]).await, READ, "{text}");
    }
}

#[tokio::test]
async fn coco_reads_the_same_however_it_was_saved() {
    let others = [
        COCO.replace("6.0", "\"6,0\""),
        COCO.replace("\"image_id\": 7", "\"image_id\": \"7\""),
        COCO.replace("1.jpg", r"Images\\1.JPG"),
    ];
    for text in as_saved(COCO).iter().chain(&others) {
        assert_eq!(read(&[("annotations/instances_train2017.json", text)]).await, READ, "{text}");
    }
}

#[tokio::test]
async fn yolo_reads_the_same_however_it_was_saved() {
    let others = [
        YOLO.replace('.', ","),
        YOLO.replace(' ', "\t"),
        YOLO.replace('\n', " 0.93"),
        "1 0.25 0.5 0.5 0.2 0.75 0.8".into(),
    ];
    for text in as_saved(YOLO).iter().chain(&others) {
        assert_eq!(
            read(&[("train/labels/1.txt", text), ("data.yaml", NAMES)]).await,
            READ,
            "{text}"
        );
    }
    let [_, saved] = as_saved(NAMES);
    for names in [
        ("data.yml", &saved[..]),
        ("set.yaml", "Names:\n  0: no\n  1: Škoda"),
        ("classes.txt", "a\nŠkoda"),
    ] {
        assert_eq!(read(&[("train/images/1.txt", YOLO), names]).await, READ, "{names:?}");
    }
    assert!(
        read(&[("labels/1.txt", &YOLO.replace('1', "0")), ("data.yaml", NAMES)])
            .await
            .starts_with("007 ")
    );
    assert_eq!(read(&[("train/images/1.txt", "a photo of 1 car")]).await, "- [0, 0, 0, 0]");
}

#[tokio::test]
async fn what_could_be_misread_is_refused_with_its_file_line_and_cause() {
    let cases = [
        ("1.xml", VOC.replace("</object>", ""), "1.xml:4: this is not well-formed XML"),
        ("1.xml", VOC.replace("7.0", "seven"), "1.xml:4: the box has no number for <ymin>"),
        (
            "1.xml",
            VOC.replace(">40<", ">80<"),
            "1.xml:4: the box 11,7,30,24 was drawn on a picture of 80x30",
        ),
        ("a.json", COCO.replace("6.0", "6,0"), "a.json:3: a bbox must be the four numbers"),
        ("a.json", COCO.replace("\"images\"", "\"Images\""), "missing field `images`"),
        ("a.json", COCO.replace("\"id\": 3", "\"id\": 4"), "a.json:3: no category has the id 3"),
        (
            "a.json",
            COCO.replace("20, 18", "39, 29"),
            "the boxes are written as two corners in pixels",
        ),
        ("a.json", COCO.replace("1.jpg", "000001.jpg"), "named or numbered differently"),
        (
            "labels/1.txt",
            "1 20 15 20 18".into(),
            "the boxes are written as a centre and a size in pixels",
        ),
        ("labels/1.txt", format!("{YOLO}1 0.5 0.5"), "labels/1.txt:2: expected a class's number"),
        ("labels/1.txt", YOLO.replace('1', "2"), "labels/1.txt:1: data.yaml names no class 2"),
        (
            "annotations.xml",
            "<annotations><image id='0'/></annotations>".into(),
            "CVAT's own format",
        ),
        ("a.csv", "image,bbox\n1.jpg,1 2 3 4".into(), "a.csv:1: a box in one cell"),
        ("cars_annos.mat", "<html>".into(), "cars_annos.mat: it is damaged"),
    ];
    for (file, text, expected) in cases {
        let message = read(&[(file, &text), ("data.yaml", NAMES)]).await;
        assert!(message.contains(expected), "{text} gave {message}");
    }
}

#[tokio::test]
async fn a_flag_overrides_the_layout_that_was_found() {
    let folder = Folder::with("a/1.jpg");
    folder.write("a/1.xml", VOC);
    let as_layout = |layout| Request { layout: Some(layout), ..folder.request(None) };
    assert_eq!(folder.pack().await.0.layout, "Pascal VOC");
    assert_eq!(rows(&folder.pack_as(as_layout(Layout::Folders)).await.1), ["a [0, 0, 0, 0]"]);
    assert!(matches!(
        pack(&folder.store, as_layout(Layout::Coco), |_, _| ()).await,
        Err(Error::NoAnnotations { .. })
    ));
}

#[tokio::test]
async fn class_folders_keep_their_classes_when_some_pictures_have_a_box_of_no_class() {
    let folder = Folder::with("audi/1.jpg audi/2.jpg bmw/1.jpg");
    folder.write("bmw/1.xml", VOC.replace("Škoda", "car"));
    assert_eq!(
        rows(&folder.pack().await.1),
        ["audi [0, 0, 0, 0]", "audi [0, 0, 0, 0]", "bmw [10, 6, 30, 24]"]
    );
}

#[tokio::test]
async fn splits_come_from_lists_from_folders_and_from_the_names_of_tables() {
    let split_of = async |pictures, files: &[(&str, &str)]| {
        let folder = Folder::with(pictures);
        files.iter().for_each(|(file, text)| folder.write(file, text));
        let dataset = folder.pack().await.1;
        sample(&dataset, pictures.split(' ').next().unwrap()).split
    };
    let lists = [
        ("Annotations/1.xml", VOC),
        ("ImageSets/Main/trainval.txt", "1"),
        ("ImageSets/Main/val.txt", "1"),
    ];
    assert_eq!(split_of("JPEGImages/1.jpg", &lists).await, Split::Validation);
    assert_eq!(
        split_of("images/val/1.jpg images/train/1.jpg", &[("labels/val/1.txt", YOLO)]).await,
        Split::Validation
    );
    assert_eq!(
        split_of("val2017/1.jpg train2017/1.jpg", &[("annotations/instances_val2017.json", COCO)])
            .await,
        Split::Validation
    );
    assert_eq!(
        split_of("images/a/1.jpg images/b/2.jpg", &[("meta/test.txt", "a/1")]).await,
        Split::Test
    );
    let far =
        [("labels/b/1.txt", YOLO), ("data.yaml", "test: /content/set/images/b\nnames: [a, b]")];
    assert_eq!(split_of("images/b/1.jpg", &far).await, Split::Test);
    let tables = [("test.csv", "image,label\n1.jpg,a"), ("train.csv", "image,label\n1.jpg,a")];
    assert_eq!(split_of("test_images/1.jpg train_images/1.jpg", &tables).await, Split::Test);
}

#[tokio::test]
async fn exported_labels_pack_back_the_same_in_every_format() {
    let folder = Folder::with("train/=a/1.jpg train/b&c/1.jpg test/=a/1.jpg test/b&c/2.v1.jpg");
    let (_, mut dataset) = folder.pack().await;
    (0..)
        .zip(&mut dataset.samples)
        .for_each(|(at, sample)| sample.object = PixelBox::new(at, 2 * at, 40 - at, 29).ok());
    let labels = Vec::from_iter(dataset.samples.iter().map(|sample| Label {
        image: sample.image.clone(),
        class: dataset.class(sample).map(Into::into),
        fingerprint: 0,
        found: Ok(Found { object: sample.object.unwrap(), score: 0.5, picture: sample.original }),
    }));
    let elsewhere = tempfile::tempdir().unwrap();
    for (format, file) in [
        (Format::Csv, "a.csv"),
        (Format::Coco, "a.json"),
        (Format::Voc, "voc"),
        (Format::Yolo, "yolo"),
    ] {
        let path = elsewhere.path().join(file);
        write_labels(&labels, format, &path).unwrap();
        assert_eq!(
            folder.pack_as(folder.request(Some(&path))).await.1.samples,
            dataset.samples,
            "{format:?}"
        );
    }
}

#[tokio::test]
async fn stanford_cars_is_read_as_kaggle_nests_it_and_the_other_numbering_is_named() {
    let folder = Folder::with("cars_train/cars_train/00001.jpg");
    let save = |file: &str, contents| {
        save_matfile_v7(folder.source.path().join(file).to_str().unwrap(), contents, true).unwrap()
    };
    let record = |key: &str| match key {
        "fname" => {
            matvar!({ bbox_x1: 11, bbox_y1: 7, bbox_x2: 30, bbox_y2: 24, class: 1, fname: "00001.jpg" })
        }
        _ => {
            matvar!({ bbox_x1: 1, bbox_y1: 1, bbox_x2: 9, bbox_y2: 9, class: 1, relative_im_path: "car_ims/000001.jpg" })
        }
    };
    save(
        "cars_annos.mat",
        matfile!(annotations: record("path"), class_names: matvar!(["Audi", 0])),
    );
    assert!(
        folder.try_pack().await.unwrap_err().to_string().contains("cars_annos.mat is for car_ims/")
    );
    save("cars_train_annos.mat", matfile!(annotations: record("fname")));
    assert_eq!(rows(&folder.pack().await.1), ["Audi [10, 6, 30, 24]"]);
}

#[tokio::test]
async fn an_annotation_whose_picture_is_gone_lands_on_no_other() {
    let stale = VOC.replace("Škoda", "stale");
    for files in [
        &[("labels/val/1.txt", YOLO)][..],
        &[
            ("train/1.xml", &VOC.replace("<object>", "<x>").replace("</object>", "</x>")),
            ("train/9.xml", &stale),
        ],
    ] {
        let folder = Folder::with("images/train/1.jpg images/val/2.jpg");
        files.iter().for_each(|(file, text)| folder.write(file, text));
        let (summary, _) =
            folder.pack_as(Request { keep_going: true, ..folder.request(None) }).await;
        assert_eq!((summary.boxed, summary.skipped.len()), (0, 1), "{summary}");
    }
}

#[tokio::test]
async fn lists_of_classes_that_disagree_are_refused_unless_one_is_data_yaml() {
    let labels = ("train/labels/1.txt", YOLO);
    assert_eq!(read(&[labels, ("coco.yaml", "names: [a, b]"), ("data.yaml", NAMES)]).await, READ);
    assert!(
        read(&[labels, ("test/classes.txt", "a\nb"), ("train/classes.txt", "b\na")])
            .await
            .contains("otherwise than")
    );
}
