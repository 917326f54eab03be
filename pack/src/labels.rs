//! Writes a label job's boxes in the formats that annotation tools read.

use std::{
    collections::{BTreeSet, HashSet},
    fs::{self, File},
    io::{self, BufWriter, Write},
    path::{Path, PathBuf},
};

use fieldmark_common::labels::{Found, Label};
use serde::Serialize;
use serde_json::json;

use crate::{Error, spreadsheet::escape};

/// The class of a picture that has none.
const NO_CLASS: &str = "object";

#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::EnumString, strum::VariantNames)]
#[strum(serialize_all = "lowercase")]
pub enum Format {
    Csv,
    Coco,
    Voc,
    Yolo,
}

/// A picture that has a box.
struct Row<'a> {
    image: &'a str,
    class: usize,
    found: Found,
}

/// Keeps the order of `labels`. CSV and COCO are one file, and VOC and YOLO a folder.
pub fn write_labels(labels: &[Label], format: Format, path: &Path) -> Result<(), Error> {
    fn class(label: &Label) -> &str {
        label.class.as_deref().unwrap_or(NO_CLASS)
    }
    let classes = Vec::from_iter(BTreeSet::from_iter(labels.iter().map(class)));
    let rows = Vec::from_iter(labels.iter().filter_map(|label| {
        Some(Row {
            image: &label.image,
            class: classes.binary_search(&class(label)).ok()?,
            found: *label.found.as_ref().ok()?,
        })
    }));
    let written = match format {
        Format::Csv => csv(labels, path),
        Format::Coco => coco(&rows, &classes, path),
        Format::Voc => one_file_each(&rows, &path.join("Annotations"), "xml", |row| {
            voc(row, classes[row.class])
        }),
        Format::Yolo => one_file_each(&rows, &path.join("labels"), "txt", yolo)
            // JSON is YAML.
            .and_then(|()| {
                fs::write(
                    path.join("data.yaml"),
                    format!("nc: {}\nnames: {}\n", classes.len(), json!(classes)),
                )
            }),
    };
    written.map_err(Error::file("write", path))
}

/// A picture that could not be read has empty cells.
fn csv(labels: &[Label], path: &Path) -> io::Result<()> {
    let mut csv = csv::WriterBuilder::new().has_headers(false).from_path(path)?;
    csv.write_record(["image", "x1", "y1", "x2", "y2", "score"])?;
    for label in labels {
        let found = label.found.as_ref().ok();
        let corners = found.map_or([None; 4], |found| <[u32; 4]>::from(found.object).map(Some));
        csv.serialize((
            escape(&label.image),
            corners,
            found.map(|found| format!("{:.6}", found.score)),
        ))?;
    }
    csv.flush()
}

fn coco(rows: &[Row], classes: &[&str], path: &Path) -> io::Result<()> {
    let numbered = || rows.iter().zip(1_u64..);
    let images = numbered().map(|(Row { image, found, .. }, id)| json!({ "id": id, "file_name": image, "width": found.picture.width, "height": found.picture.height }));
    let annotations = numbered().map(|(Row { class, found: Found { object, score, .. }, .. }, id)| {
        let bbox = [object.left(), object.top(), object.width(), object.height()];
        json!({ "id": id, "image_id": id, "category_id": class + 1, "bbox": bbox, "area": object.area(), "iscrowd": 0, "score": score })
    });
    let categories = classes.iter().zip(1..).map(|(name, id)| json!({ "id": id, "name": name }));
    // List by list, since a million pictures as one value would take gigabytes.
    let mut file = BufWriter::new(File::create(path)?);
    let lists: [(_, Box<dyn Iterator<Item = _>>); 3] = [
        ("images", Box::new(images)),
        ("annotations", Box::new(annotations)),
        ("categories", Box::new(categories)),
    ];
    file.write_all(br#"{"info":{},"licenses":[]"#)?;
    for (name, list) in lists {
        write!(file, ",\"{name}\":")?;
        serde::Serializer::collect_seq(&mut serde_json::Serializer::new(&mut file), list)?;
    }
    file.write_all(b"}\n")?;
    file.flush()
}

fn voc(row: &Row, class: &str) -> String {
    #[derive(Serialize)]
    struct Annotation<'a> {
        filename: &'a str,
        size: Size,
        object: Object<'a>,
    }
    #[derive(Serialize)]
    struct Size {
        width: u32,
        height: u32,
        depth: u32,
    }
    #[derive(Serialize)]
    struct Object<'a> {
        name: &'a str,
        pose: &'a str,
        truncated: u32,
        difficult: u32,
        score: f32,
        bndbox: Corners,
    }
    /// From 1, and inclusive.
    #[derive(Serialize)]
    struct Corners {
        xmin: u32,
        ymin: u32,
        xmax: u32,
        ymax: u32,
    }

    let Found { object, score, picture } = row.found;
    let bndbox = Corners {
        xmin: object.left() + 1,
        ymin: object.top() + 1,
        xmax: object.right(),
        ymax: object.bottom(),
    };
    let annotation = Annotation {
        filename: row.image,
        size: Size { width: picture.width, height: picture.height, depth: 3 },
        object: Object {
            name: class,
            pose: "Unspecified",
            truncated: 0,
            difficult: 0,
            score,
            bndbox,
        },
    };
    quick_xml::se::to_string_with_root("annotation", &annotation).expect("plain data") + "\n"
}

fn yolo(Row { class, found: Found { object, picture, .. }, .. }: &Row) -> String {
    let across = |pixels: u32| f64::from(pixels) / f64::from(picture.width);
    let down = |pixels: u32| f64::from(pixels) / f64::from(picture.height);
    let (x, y) =
        (across(object.left() + object.right()) / 2.0, down(object.top() + object.bottom()) / 2.0);
    format!("{class} {x:.6} {y:.6} {:.6} {:.6}\n", across(object.width()), down(object.height()))
}

/// Mirrors the pictures' paths under `folder`. Pictures whose files would coincide get a number.
fn one_file_each(
    rows: &[Row],
    folder: &Path,
    extension: &str,
    text: impl Fn(&Row) -> String,
) -> io::Result<()> {
    let mut rows = Vec::from_iter(rows);
    rows.sort_by_key(|row| row.image);
    let mut taken = HashSet::new();
    fs::create_dir_all(folder)?;
    for row in rows {
        let stem = inside(row.image).with_extension("").to_string_lossy().into_owned();
        let mut names = [format!("{stem}.{extension}")]
            .into_iter()
            .chain((2..).map(|copy| format!("{stem}-{copy}.{extension}")));
        let file = folder
            .join(names.find(|name| taken.insert(name.clone())).expect("there is no last name"));
        fs::create_dir_all(file.parent().unwrap_or(folder))?;
        fs::write(file, text(row))?;
    }
    Ok(())
}

/// A name, which may be any text, as a path that stays within its folder.
fn inside(image: &str) -> PathBuf {
    let parts = image.strip_prefix("images/").unwrap_or(image).split(['/', '\\']);
    let parts = parts.filter(|part| !["", ".", ".."].contains(part));
    let path = PathBuf::from_iter(
        parts.map(|part| part[..part.floor_char_boundary(240)].replace('\0', "_")),
    );
    if path.as_os_str().is_empty() { "unnamed".into() } else { path }
}

#[cfg(test)]
mod tests {
    use fieldmark_imaging::{PixelBox, Size};

    use super::*;

    fn written(images: &[&str], format: Format) -> Vec<(String, String)> {
        let found = Found {
            object: PixelBox::new(10, 20, 60, 40).unwrap(),
            score: 0.5,
            picture: Size::new(200, 100),
        };
        let label = |image: &&str| Label {
            image: image.to_string(),
            class: Some("A & <B>".into()),
            fingerprint: 0,
            found: Ok(found),
        };
        let folder = tempfile::tempdir().unwrap();
        write_labels(&Vec::from_iter(images.iter().map(label)), format, &folder.path().join("out"))
            .unwrap();
        let files = walkdir::WalkDir::new(&folder)
            .sort_by_file_name()
            .into_iter()
            .flatten()
            .filter(|entry| entry.file_type().is_file());
        files
            .map(|file| {
                (
                    crate::source::relative(folder.path(), file.path()),
                    fs::read_to_string(file.path()).unwrap(),
                )
            })
            .collect()
    }

    #[test]
    fn each_format_has_the_box_by_its_own_convention() {
        let one = |format| written(&["=a.jpg"], format).pop().unwrap().1;
        assert_eq!(one(Format::Csv), "image,x1,y1,x2,y2,score\n'=a.jpg,10,20,60,40,0.500000\n");
        assert_eq!(one(Format::Yolo), "0 0.175000 0.300000 0.250000 0.200000\n");
        assert!(one(Format::Voc).contains("<name>A &amp; &lt;B&gt;</name>"));
        assert!(
            one(Format::Voc)
                .contains("<xmin>11</xmin><ymin>21</ymin><xmax>60</xmax><ymax>40</ymax>")
        );
        let coco: serde_json::Value = serde_json::from_str(&one(Format::Coco)).unwrap();
        assert_eq!(coco["annotations"][0]["bbox"], json!([10, 20, 50, 20]));
        assert_eq!(coco["annotations"][0]["category_id"], coco["categories"][0]["id"]);
    }

    #[test]
    fn every_name_gets_a_file_of_its_own_inside_the_folder() {
        let files =
            written(&["../../x.jpg", "/etc/y.jpg", "images/x.png", "", "a.b.jpg"], Format::Yolo);
        let names = [
            "data.yaml",
            "labels/a.b.txt",
            "labels/etc/y.txt",
            "labels/unnamed.txt",
            "labels/x-2.txt",
            "labels/x.txt",
        ];
        assert_eq!(
            Vec::from_iter(files.into_iter().map(|(name, _)| name)),
            names.map(|name| format!("out/{name}"))
        );
    }
}
