//! The JPEG that a dataset keeps of a picture, which is also what a trained model is shown.

use crate::{Error, Header, Picture, PixelBox, Size};

/// The stored longer side is the first of these that keeps [`SHORTER_SIDE`] and [`OBJECT_SIDE`].
/// They are steps so that correcting a box seldom changes the stored pixels.
const LONGER_SIDES: [u32; 5] = [500, 750, 1000, 1250, 1500];
/// What `uniform` and `ocs` need for a crop of 224.
const SHORTER_SIDE: f64 = 256.0;
/// The square root of the box's area that `zoom` needs for a crop of 224.
const OBJECT_SIDE: f64 = 224.0;
/// A picture that would shrink less than this is not worth a second lossy pass.
const LEAST_SHRINKING: f64 = 0.9;

/// Loading time follows the file's size, and crops of a shrunk picture shrink it further.
const QUALITY_SHRUNK: u8 = 85;
/// A picture that is not shrunk is small, and likely to be enlarged by its crops.
const QUALITY_WHOLE: u8 = 95;
/// A small JPEG is rewritten after all if it has this much more than its pixels could need.
const MOST_METADATA: u64 = 1 << 20;

/// What would be stored of a picture with no box, and the size of its original.
pub fn unannotated(bytes: &[u8]) -> Result<(Vec<u8>, Size), Error> {
    let header = Header::read(bytes)?;
    Ok((encode(bytes, header, stored_size(header.size, None))?.0, header.size))
}

/// The JPEG of size `packed`, and the pixels that it was made from.
pub fn encode(bytes: &[u8], header: Header, packed: Size) -> Result<(Vec<u8>, Picture), Error> {
    // Even a file that is kept as it is gets decoded, so that training never meets a bad one.
    let picture = Picture::decode_resized(bytes, packed)?;
    let jpeg = if packed != header.size {
        picture.to_jpeg(QUALITY_SHRUNK)?
    } else if header.plain_jpeg && bytes.len() as u64 <= 3 * packed.area() + MOST_METADATA {
        bytes.into()
    } else {
        picture.to_jpeg(QUALITY_WHOLE)?
    };
    Ok((jpeg, picture))
}

pub fn stored_size(original: Size, object: Option<PixelBox>) -> Size {
    let for_object = object.map_or(0.0, |object| OBJECT_SIDE / (object.area() as f64).sqrt());
    let needed = for_object.max(SHORTER_SIDE / f64::from(original.shorter()));
    let scales @ [.., largest] = LONGER_SIDES.map(|s| f64::from(s) / f64::from(original.longer()));
    match scales.into_iter().find(|&scale| scale >= needed).unwrap_or(largest) {
        scale if scale > LEAST_SHRINKING => original,
        scale => original.scaled(scale),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn stored(width: u32, height: u32, object_side: Option<u32>) -> String {
        let object = object_side.map(|side| PixelBox::new(0, 0, side, side).unwrap());
        stored_size(Size::new(width, height), object).to_string()
    }

    #[test]
    fn large_pictures_shrink_and_small_ones_never_grow() {
        assert_eq!(stored(3000, 4000, None), "375x500");
        assert_eq!(stored(540, 400, None), "540x400");
        assert_eq!(stored(1, 1, Some(1)), "1x1");
    }

    #[test]
    fn small_objects_and_wide_pictures_keep_more_pixels_up_to_a_limit() {
        assert_eq!(stored(4000, 3000, Some(2000)), "500x375");
        assert_eq!(stored(4000, 3000, Some(1000)), "1000x750");
        assert_eq!(stored(4000, 3000, Some(50)), "1500x1125");
        assert_eq!(stored(4000, 1600, None), "750x300");
        assert_eq!(stored(100_000, 1, None), "1500x1");
    }
}
