//! A table with a row for each picture, or for each object.
//!
//! The same table gives the same listing however it was saved. Where two readings are possible, the
//! file is refused with the line and the cause.

mod header;
mod number;
#[cfg(test)]
mod tests;

use std::collections::BTreeSet;

use fieldmark_common::dataset::Split;

pub use self::number::decimal;
use self::{
    header::{BoxColumns, Header, Record},
    number::Numbers,
};
use super::{Listing, paths::Paths, splits};
use crate::{
    Error,
    entry::{Entry, class_name, stated_size},
    object::{Convention, Object},
    source::{Source, file_name},
    spreadsheet::unescape,
    summary::note_on,
};

/// Reads `annotations.csv`, or else the one table that lists pictures, or one for each split.
pub fn read(source: &Source, paths: &mut Paths) -> Result<Option<Listing>, Error> {
    let mut tables = source.named(&["csv", "tsv"], 2);
    if let Some(file) = tables.iter().find(|file| file.eq_ignore_ascii_case("annotations.csv")) {
        return read_file(source, file, paths).map(Some);
    }
    // Kaggle's example of an answer is no truth.
    tables.retain(|file| !file_name(file).to_lowercase().contains("submission"));
    let mut found = Vec::new();
    for file in tables {
        found.extend(Header::is_in(&source.text(file)?.lossy).then_some(file));
    }
    let named = BTreeSet::from_iter(found.iter().filter_map(|file| splits::named_in(file)));
    if found.len() > named.len().max(1) {
        return Err(Error::SeveralAnnotations(found.into_iter().map(Into::into).collect()));
    }
    let mut all: Option<Listing> = None;
    for file in found {
        let mut listing = read_file(source, file, paths)?;
        listing
            .entries
            .iter_mut()
            .for_each(|entry| entry.split = entry.split.or(splits::named_in(file)));
        let all = all.get_or_insert(Listing::new("CSV", Vec::new()));
        all.entries.append(&mut listing.entries);
        all.report.notes.append(&mut listing.report.notes);
    }
    Ok(all)
}

pub fn read_file(source: &Source, file: &str, paths: &mut Paths) -> Result<Listing, Error> {
    list(file, source.text(file)?.exact()?, paths)
}

fn list(file: &str, text: &str, paths: &mut Paths) -> Result<Listing, Error> {
    let header = Header::find(file, text)?;
    let mut numbers = Numbers::new(header.delimiter);
    if let Some(columns) = header.object {
        for record in header.records(text) {
            columns.cells(&record).into_iter().for_each(|cell| numbers.observe(cell));
        }
    }
    let (mut listing, mut unsplit) = (Listing::new("CSV", Vec::new()), Vec::new());
    for record in header.records(text) {
        header.check(&record)?;
        let Record { place, .. } = &record;
        let text_in = |column: Option<usize>| {
            column.map(|column| unescape(record.cell(column))).filter(|cell| !cell.is_empty())
        };
        let image =
            text_in(Some(header.image)).ok_or_else(|| place.error("no picture is named"))?;
        let split = text_in(header.split).map(|cell| match (header.flag, &*cell.to_lowercase()) {
            (Some([side, _]), "1" | "true" | "yes") | (Some([_, side]), "0" | "false" | "no") => {
                Ok(side)
            }
            // What `inspect` calls a duplicate is a training picture, to be judged again.
            (_, "duplicate") => Ok(Split::Train),
            _ => cell.parse(),
        });
        let split = split.transpose().map_err(|cause| place.error(cause.to_string()))?;
        unsplit.extend((split.is_none() && header.split.is_some()).then(|| place.clone()));
        let mut class = text_in(header.label).and_then(class_name);
        let object =
            header.object.map(|columns| object(&record, columns, &numbers)).transpose()?.flatten();
        let [width, height] = header.size.map(|column| numbers.parse(record.cell(column?)).ok()?);
        // Beside two corners, a width and a height may also be the box's own.
        let is_own = |&Object { numbers: [x1, y1, x2, y2], .. }: &Object| {
            width.zip(height).is_some_and(|(width, height)| {
                (x2 - x1 - width).abs() <= 1.0 && (y2 - y1 - height).abs() <= 1.0
            })
        };
        let stated = stated_size(width, height).filter(|_| !object.as_ref().is_some_and(is_own));
        let objects = Vec::from_iter(object.map(|object| Object { class: class.take(), ..object }));
        listing.entries.push(Entry {
            image: paths.resolve(image, file).map_err(|cause| place.error(cause))?,
            class,
            split: split.or(header.split.map(|_| Split::Train)),
            objects,
            stated,
            place: Some(record.place),
        });
    }
    if listing.entries.is_empty() {
        return Err(header.place.error("there are no rows below this header"));
    }
    listing.report.notes = header.notes();
    listing
        .report
        .notes
        .extend(note_on("no split is given, so these rows count as train", unsplit));
    Ok(listing)
}

fn object(
    record: &Record,
    columns: BoxColumns,
    numbers: &Numbers,
) -> Result<Option<Object>, Error> {
    let place = &record.place;
    let [a, b, c, d] =
        columns.cells(record).map(|cell| numbers.parse(cell).map_err(|e| place.error(e)));
    let values = match [a?, b?, c?, d?] {
        [None, None, None, None] => return Ok(None),
        [Some(a), Some(b), Some(c), Some(d)] => [a, b, c, d],
        _ => return Err(place.error("fill in all four cells of the box, or leave all four empty")),
    };
    let are_shares =
        columns.convention == Convention::CentreAndSize && values.iter().all(|&value| value <= 1.0);
    Ok(Some(Object::new(
        values,
        if are_shares { Convention::Fractions } else { columns.convention },
        place.clone(),
    )))
}
