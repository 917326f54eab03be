//! Finds the salient object, by either method. Labelling and testing share this one path.

use fieldmark_cnn::{BOX_OUTPUTS, Classifier, read_box};
use fieldmark_common::{Blob, labels::Found, model::DetectorCard};
use fieldmark_imaging::{CropSpec, Header, Picture, PixelBox, Size, mirrored};
use rayon::prelude::*;

use crate::{fault::Fault, loader::with_cropper, machine::Machine, network};

/// Regionlets look at no more than this, and a network at less.
const LONGEST_SIDE: u32 = 500;

pub enum Detector {
    Regionlets(fieldmark_vision::Detector),
    Network(Box<Classifier>, CropSpec),
}

/// A picture's file, and the size of its original if it is a packed copy.
pub type File<'a> = (&'a [u8], Option<Size>);
pub type Finding = Result<Found, fieldmark_imaging::Error>;

impl Detector {
    pub fn load(machine: &Machine, card: &Blob) -> Result<Self, Fault> {
        let card: DetectorCard = machine.document(card)?;
        let weights = machine.runtime.block_on(card.weights.read(&machine.store))?;
        let Some(settings) = card.network else {
            return Ok(Self::Regionlets(fieldmark_vision::Detector::from_bytes(&weights)?));
        };
        let spec = network::network_spec(&settings, BOX_OUTPUTS);
        Ok(Self::Network(
            Classifier::load(&spec, &machine.devices, &weights)?.into(),
            settings.crop(),
        ))
    }

    /// Boxes are in pixels of the originals.
    pub fn detect(&mut self, files: &[File]) -> Result<Vec<Finding>, Fault> {
        match self {
            Self::Regionlets(detector) => Ok(read_each(files, |picture, original| {
                let found = detector.detect(&picture);
                Found {
                    object: found.object.scaled(picture.size(), original),
                    score: found.score,
                    picture: original,
                }
            })),
            Self::Network(classifier, spec) => {
                let mut findings = Vec::new();
                for files in files.chunks(classifier.images_in_a_pass().div_ceil(2)) {
                    let spec = *spec;
                    let views = read_each(files, |picture, original| {
                        (with_cropper(|cropper| cropper.whole_views(spec, &picture)), original)
                    });
                    let pixels =
                        Vec::from_iter(views.iter().flatten().map(|(views, _)| &views[..]))
                            .concat();
                    let outputs = network::outputs(classifier, spec, &pixels)?;
                    let mut pairs = outputs.chunks(2 * BOX_OUTPUTS);
                    let mut find = |(_, original)| {
                        agreed(pairs.next().expect("two views a picture"), original)
                    };
                    findings.extend(views.into_iter().map(|views| views.map(&mut find)));
                }
                Ok(findings)
            }
        }
    }
}

fn read_each<T: Send>(
    files: &[File],
    then: impl Fn(Picture, Size) -> T + Sync,
) -> Vec<Result<T, fieldmark_imaging::Error>> {
    let read = |&(bytes, original): &File| {
        let size = Header::read(bytes)?.size;
        Ok(then(
            Picture::decode_resized(bytes, size.within(LONGEST_SIDE))?,
            original.unwrap_or(size),
        ))
    };
    files.par_iter().with_max_len(1).map(read).collect()
}

/// The mean of the boxes of a picture and its mirror. The score falls as they disagree.
fn agreed(outputs: &[f32], picture: Size) -> Found {
    let ((plain, sure), (mirror, also_sure)) =
        (read_box(outputs), read_box(&outputs[BOX_OUTPUTS..]));
    let mirror = mirrored(mirror);
    let mean = std::array::from_fn(|edge| (plain[edge] + mirror[edge]) / 2.0);
    let [plain, mirror, object] =
        [plain, mirror, mean].map(|edges| PixelBox::from_fractions(edges, picture));
    Found { object, score: (sure + also_sure) / 2.0 * plain.iou(mirror) as f32, picture }
}
