//! Pascal VOC: an XML file for each picture.

use std::collections::HashSet;

use roxmltree::{Document, Node};

use super::{
    Listing,
    csv::decimal,
    paths::{Paths, stem},
    splits,
};
use crate::{
    Error,
    entry::{Entry, Place, class_name, stated_size},
    object::{Convention, Object},
    source::{Source, Text},
};

pub fn read(source: &Source, paths: &mut Paths) -> Result<Option<Listing>, Error> {
    let files = source.named(&["xml"], usize::MAX);
    let parsed =
        source.read_each(&files, |file| file, |file, bytes| parse(file, &Text::of(file, bytes)?));
    let mut entries = Vec::new();
    for (file, entry) in files.into_iter().zip(parsed) {
        if let Some(entry) = entry? {
            let image = picture(paths, file, &entry.image)
                .map_err(|cause| Place::new(file, 1).error(cause))?;
            entries.push(Entry { image, ..entry });
        }
    }
    if entries.is_empty() {
        return Ok(None);
    }
    // An old name inside a file whose picture is gone may be another picture's by now.
    let own_name =
        |entry: &Entry| entry.place.as_ref().map(|place| stem(&place.file)).unwrap_or_default();
    let owned = HashSet::<_>::from_iter(
        entries
            .iter()
            .filter(|entry| own_name(entry) == stem(&entry.image))
            .map(|entry| entry.image.clone()),
    );
    for entry in entries
        .iter_mut()
        .filter(|entry| own_name(entry) != stem(&entry.image) && owned.contains(&entry.image))
    {
        entry.image = own_name(entry);
    }
    let splits = splits::listed(source, paths)?;
    entries.iter_mut().for_each(|entry| entry.split = splits.get(&entry.image).copied());
    Ok(Some(Listing::new("Pascal VOC", entries)))
}

/// Files are often renamed in pairs, which leaves an old name inside. So the file's own name wins.
fn picture(paths: &mut Paths, file: &str, written: &str) -> Result<String, String> {
    if paths.source.has(written) && stem(written) == stem(file) {
        return Ok(written.into());
    }
    match paths.namesake(file) {
        Ok(Some(namesake)) => Ok(namesake.into()),
        Ok(None) => paths.resolve_quietly(written, file),
        Err(cause) => paths
            .resolve_quietly(written, file)
            .ok()
            .filter(|named| paths.source.has(named) && stem(named) == stem(file))
            .ok_or(cause),
    }
}

fn children<'a>(node: Node<'a, 'a>, name: &'a str) -> impl Iterator<Item = Node<'a, 'a>> {
    node.children().filter(move |child| child.tag_name().name().eq_ignore_ascii_case(name))
}

fn text<'a>(node: Node<'a, 'a>, name: &'a str) -> Option<&'a str> {
    Some(children(node, name).next()?.text()?.trim())
}

/// `None` for XML of another kind. The entry's `image` is as written.
fn parse(file: &str, contents: &Text) -> Result<Option<Entry>, Error> {
    let start = contents.lossy[..contents.lossy.floor_char_boundary(4096)].to_ascii_lowercase();
    if start.contains("<annotations>") && contents.lossy.contains("<image ") {
        return Err(Place::new(file, 1).error("this is CVAT's own format; export as Pascal VOC, COCO or YOLO, or give --layout folders"));
    }
    if !["<annotation>", "<annotation "].iter().any(|root| start.contains(root)) {
        return Ok(None);
    }
    let xml = contents.exact()?;
    let (skipped, xml) = xml.split_at(xml.len() - xml.trim_start().len());
    let first = Place::new(file, 1);
    let at = |row: u32| Place {
        line: u64::from(row) + skipped.matches('\n').count() as u64,
        ..first.clone()
    };
    let document = Document::parse(xml).map_err(|cause| {
        at(cause.pos().row).error(format!("this is not well-formed XML: {cause}"))
    })?;
    let root = document.root_element();
    if !root.tag_name().name().eq_ignore_ascii_case("annotation") {
        return Err(first.error("it must hold one <annotation>, at its top"));
    }
    let side = |name| decimal(text(children(root, "size").next()?, name)?);
    let mut entry = Entry {
        image: text(root, "filename").map_or_else(|| stem(file), Into::into),
        stated: stated_size(side("width"), side("height")),
        place: Some(first.clone()),
        ..Entry::default()
    };
    for object in children(root, "object") {
        let class = text(object, "name").and_then(class_name);
        let Some(corners) = children(object, "bndbox").next() else {
            entry.class = entry.class.or(class);
            continue;
        };
        let place = at(document.text_pos_at(corners.range().start).row);
        let [a, b, c, d] = ["xmin", "ymin", "xmax", "ymax"].map(|name| {
            text(corners, name)
                .and_then(decimal)
                .ok_or_else(|| place.error(format!("the box has no number for <{name}>")))
        });
        let is_set = |name| {
            text(object, name).is_some_and(|flag| flag == "1" || flag.eq_ignore_ascii_case("true"))
        };
        let is_unclear = ["occluded", "truncated", "difficult"].into_iter().any(is_set);
        entry.objects.push(Object {
            class,
            is_unclear,
            ..Object::new([a?, b?, c?, d?], Convention::CornersFromOne, place)
        });
    }
    Ok(Some(entry))
}
