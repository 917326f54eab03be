//! What `inspect` adds to a dataset's summary.

use std::{collections::BTreeMap, fmt, fs, path::Path};

use fieldmark_common::{
    Name, Store,
    dataset::{Dataset, Split, Version},
};
use serde::Serialize;

use crate::{Error, Summary, export, sheet, source::has_extension};

/// Of more classes, people are shown those with the most and the fewest pictures.
const CLASSES_SHOWN: usize = 30;
const BAR: u64 = 40;

#[derive(Debug, Serialize)]
pub struct Inspection {
    #[serde(flatten)]
    pub summary: Summary,
    pub images_per_class: BTreeMap<String, BTreeMap<Split, u64>>,
    /// How many boxes cover up to a tenth of their picture, up to two tenths, and so on.
    pub relative_object_sizes: [u64; 10],
}

/// Describes the newest version of a dataset. It can write its annotations, and a contact sheet.
pub async fn inspect(
    store: &Store,
    name: &Name,
    csv: Option<&Path>,
    sheet: Option<&Path>,
) -> Result<Inspection, Error> {
    let version = Version::newest(store, name).await?;
    let dataset = Dataset::load(store, &version.manifest).await?;
    csv.map(|path| export::write_dataset(&dataset, path)).transpose()?;
    if let Some(path) = sheet {
        let sheet = sheet::draw(store, &dataset).await?;
        let bytes = if has_extension(&path.to_string_lossy(), &["png"]) {
            sheet.to_png()?
        } else {
            sheet.to_jpeg(92)?
        };
        fs::write(path, bytes).map_err(Error::file("write", path))?;
    }
    let (mut per_class, mut sizes) =
        (vec![BTreeMap::new(); dataset.manifest.classes.len()], [0; 10]);
    for sample in &dataset.samples {
        if let Some(label) = sample.label {
            *per_class[label as usize].entry(sample.split).or_default() += 1;
        }
        if let Some(object) = sample.object {
            sizes[((10 * object.area() - 1) / sample.original.area()).min(9) as usize] += 1;
        }
    }
    Ok(Inspection {
        summary: Summary::new(
            name,
            version.manifest,
            &dataset.manifest,
            version.report(store).await?,
        ),
        images_per_class: dataset.manifest.classes.into_iter().zip(per_class).collect(),
        relative_object_sizes: sizes,
    })
}

fn bars(f: &mut fmt::Formatter<'_>, rows: &[(u64, String)]) -> fmt::Result {
    let most = rows.iter().map(|(count, _)| *count).max().unwrap_or(0).max(1);
    for (count, name) in rows {
        writeln!(
            f,
            "  {count:>7} {:<1$} {name}",
            "#".repeat((count * BAR).div_ceil(most) as usize),
            BAR as usize
        )?;
    }
    Ok(())
}

impl fmt::Display for Inspection {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut classes = Vec::from_iter(
            self.images_per_class
                .iter()
                .map(|(class, splits)| (splits.values().sum(), class.clone())),
        );
        classes.sort_by_key(|&(count, _): &(u64, _)| std::cmp::Reverse(count));
        let hidden = classes.len().saturating_sub(CLASSES_SHOWN);
        if hidden > 0 {
            writeln!(
                f,
                "Pictures in the largest and the smallest classes (--json has the {hidden} between)"
            )?;
            classes.drain(CLASSES_SHOWN / 2..CLASSES_SHOWN / 2 + hidden);
        } else if !classes.is_empty() {
            writeln!(f, "Pictures in each class")?;
        }
        bars(f, &classes)?;
        if self.summary.boxed > 0 {
            writeln!(f, "Boxes by the share of their picture that they cover")?;
            let tenths = self.relative_object_sizes.into_iter().zip((10..).step_by(10));
            bars(
                f,
                &Vec::from_iter(tenths.map(|(count, most)| (count, format!("up to {most}%")))),
            )?;
        }
        self.summary.fmt(f)
    }
}
