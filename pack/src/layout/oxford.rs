//! Oxford 102 Flowers: `imagelabels.mat` and `setid.mat`, for `jpg/image_00001.jpg` onwards.

use fieldmark_common::dataset::Split;

use super::{Listing, mat::Mat, paths::Paths};
use crate::{
    Error,
    entry::{Entry, Place},
    source::Source,
};

pub fn read(source: &Source, paths: &mut Paths) -> Result<Option<Listing>, Error> {
    let Some(labels) = Mat::find(source, "imagelabels.mat")? else { return Ok(None) };
    let mut entries = Vec::new();
    for (number, label) in (1..).zip(labels.numbers("labels")?) {
        let place = Place::new(&labels.file, number);
        let image = paths
            .resolve_quietly(&format!("image_{number:05}.jpg"), &labels.file)
            .map_err(|cause| place.error(cause))?;
        entries.push(Entry {
            image,
            class: Some(label.to_string()),
            place: Some(place),
            ..Entry::default()
        });
    }
    if let Some(sets) = Mat::find(source, "setid.mat")? {
        for (name, split) in
            [("trnid", Split::Train), ("valid", Split::Validation), ("tstid", Split::Test)]
        {
            for number in sets.numbers(name)? {
                let entry = entries.get_mut((number as usize).wrapping_sub(1));
                entry.ok_or_else(|| labels.lacks(&format!("label for picture {number}")))?.split =
                    Some(split);
            }
        }
    }
    let hint = "the pictures are not the whole of Oxford's jpg folder, image_00001.jpg onwards";
    Ok(Some(Listing { hint: Some(hint), ..Listing::new("Oxford Flowers", entries) }))
}
