//! A table with a row for each picture, or for each object.
//!
//! The same table gives the same listing however it was saved. Where two readings are possible, the
//! file is refused with the line and the cause.

mod header;
mod number;
mod paths;
#[cfg(test)]
mod tests;

use std::path::Path;

use fieldmark_common::dataset::Split;

use self::{
    header::{BoxColumns, Header, Record},
    number::Numbers,
    paths::Paths,
};
use super::{Listing, folders};
use crate::{
    Error,
    entry::{Entry, GivenBox, Place, class_name},
    source::{Source, has_extension, read_lossily, read_text, relative},
    spreadsheet::unescape,
    summary::note_on,
};

/// Reads `annotations.csv`, or else the one table at the top of the source that lists pictures.
pub fn read(source: &Source) -> Result<Option<Listing>, Error> {
    let is_table = |file: &&String| !file.contains('/') && has_extension(file, &["csv", "tsv"]);
    let mut found = Vec::new();
    for file in source.files.iter().filter(is_table) {
        let path = source.root.join(file);
        if file.eq_ignore_ascii_case("annotations.csv") {
            return read_file(source, &path).map(Some);
        }
        if Header::is_in(&read_lossily(&path)?.0) {
            found.push(file.clone());
        }
    }
    match found.as_slice() {
        [] => Ok(None),
        [file] => read_file(source, &source.root.join(file)).map(Some),
        _ => Err(Error::SeveralAnnotations(found)),
    }
}

pub fn read_file(source: &Source, path: &Path) -> Result<Listing, Error> {
    let name = relative(&source.root, path);
    list(source, &name, &read_text(path, &name)?)
}

struct Row {
    place: Place,
    entry: Entry,
}

fn list(source: &Source, file: &str, text: &str) -> Result<Listing, Error> {
    let header = Header::find(file, text)?;
    let mut numbers = Numbers::new(header.delimiter);
    if let Some(columns) = header.object {
        for record in header.records(text) {
            columns.cells(&record).into_iter().for_each(|cell| numbers.observe(cell));
        }
    }
    let mut paths = Paths::new(source);
    let mut rows = Vec::new();
    let mut unsplit = Vec::new();
    for record in header.records(text) {
        header.check(&record)?;
        let Record { place, .. } = &record;
        let text_in = |column: Option<usize>| {
            column.map(|column| unescape(record.cell(column))).filter(|cell| !cell.is_empty())
        };
        let image =
            text_in(Some(header.image)).ok_or_else(|| place.error("no picture is named"))?;
        let split = text_in(header.split).map(str::parse::<Split>).transpose();
        let split = split.map_err(|cause| place.error(cause.to_string()))?;
        unsplit.extend((split.is_none() && header.split.is_some()).then(|| place.clone()));
        let object = header.object.map(|columns| object(&record, columns, &numbers));
        let entry = Entry {
            image: paths.resolve(image).map_err(|cause| place.error(cause))?,
            class: text_in(header.label).and_then(class_name),
            split: split.unwrap_or(Split::Train),
            object: object.transpose()?.flatten(),
        };
        rows.push(Row { place: record.place, entry });
    }
    if rows.is_empty() {
        return Err(header.place.error("there are no rows below this header"));
    }

    let mut notes = header.notes();
    notes.extend(paths.note());
    notes.extend(note_on("no split is given, so these rows count as train", unsplit));
    let mut entries = one_for_each_picture(rows, &mut notes)?;
    if header.split.is_none() {
        split_by_folder(&mut entries);
    }
    Ok(Listing::annotated(source, "CSV", entries, notes))
}

fn object(
    record: &Record,
    columns: BoxColumns,
    numbers: &Numbers,
) -> Result<Option<GivenBox>, Error> {
    let place = &record.place;
    let [a, b, c, d] =
        columns.cells(record).map(|cell| numbers.parse(cell).map_err(|e| place.error(e)));
    let values @ [x, y, third, fourth] = match [a?, b?, c?, d?] {
        [None, None, None, None] => return Ok(None),
        [Some(a), Some(b), Some(c), Some(d)] => [a, b, c, d],
        _ => return Err(place.error("fill in all four cells of the box, or leave all four empty")),
    };
    if values.iter().all(|v| v.abs() <= 1.0) && values.iter().any(|v| v.fract() != 0.0) {
        return Err(place.error("this box is in fractions of the picture; give it in pixels"));
    }
    let corners = if columns.sized { [x, y, x + third, y + fourth] } else { values };
    Ok(Some(GivenBox { corners, place: place.clone() }))
}

/// Of a picture's rows, keeps the one with the largest box, whatever their order.
fn one_for_each_picture(mut rows: Vec<Row>, notes: &mut Vec<String>) -> Result<Vec<Entry>, Error> {
    let area = |entry: &Entry| entry.object.as_ref().map_or(-1.0, GivenBox::area);
    let corners =
        |entry: &Entry| entry.object.as_ref().map(|given| given.corners.map(f64::to_bits));
    rows.sort_by(|Row { entry: a, .. }, Row { entry: b, .. }| {
        let ties = || (&a.class, corners(a)).cmp(&(&b.class, corners(b)));
        a.image.cmp(&b.image).then(area(b).total_cmp(&area(a))).then_with(ties)
    });
    let mut repeated = Vec::new();
    for group in rows.chunk_by(|a, b| a.entry.image == b.entry.image).filter(|g| g.len() > 1) {
        let Row { entry: kept, place: Place { line, .. } } = &group[0];
        for Row { place, entry } in &group[1..] {
            let conflict = if entry.split != kept.split {
                "split"
            } else if entry.class != kept.class && entry.object.is_none() {
                "label"
            } else {
                continue;
            };
            let image = &entry.image;
            return Err(place.error(format!("{image} has another {conflict} on line {line}")));
        }
        repeated.push(&kept.image);
    }
    notes
        .extend(note_on("on several rows, of which the one with the largest box counts", repeated));
    rows.dedup_by(|a, b| a.entry.image == b.entry.image);
    Ok(rows.into_iter().map(|row| row.entry).collect())
}

fn split_by_folder(entries: &mut [Entry]) {
    let images: Vec<_> = entries.iter().map(|entry| entry.image.as_str()).collect();
    let Some(split_of) = folders::splits(&images) else {
        return;
    };
    for entry in entries {
        entry.split = split_of(&entry.image).unwrap_or(Split::Train);
    }
}
