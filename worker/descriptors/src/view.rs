//! A part of a picture at a working size, and a grid of points on it.

use fieldmark_imaging::{Picture, PixelBox, Size};

/// `size` with its longer side made `side`, by reducing or enlarging.
pub(crate) fn fitted(size: Size, side: u32) -> Size {
    size.scaled(f64::from(side) / f64::from(size.longer()))
}

/// `size` is a working size, and so far from both of a picture's limits.
pub(crate) fn resized(picture: &Picture, size: Size) -> Picture {
    picture.resized(size).expect("a working size has pixels, and few of them")
}

/// `part` lies inside the picture.
pub(crate) fn cropped(picture: &Picture, part: PixelBox) -> Picture {
    let rows = picture.pixels().chunks_exact(3 * picture.size().width as usize);
    let rows: Vec<_> = (rows.take(part.bottom() as usize).skip(part.top() as usize))
        .map(|row| &row[3 * part.left() as usize..3 * part.right() as usize])
        .collect();
    Picture::from_rgb(Size::new(part.width(), part.height()), rows.concat())
        .expect("the part is inside the picture")
}

/// Which of `length` pixels from `start` lies under each pixel, once they are resized to `resized`.
pub(crate) fn sources(start: u32, length: u32, resized: u32) -> impl Iterator<Item = usize> {
    let [start, length, resized] = [start, length, resized].map(u64::from);
    (0..resized).map(move |at| (start + (2 * at + 1) * length / (2 * resized)) as usize)
}

/// The pixels under `points` of `part` once resized to `size`. None is mixed with another.
pub(crate) fn picked(
    picture: &Picture,
    part: PixelBox,
    size: Size,
    points: &[[u32; 2]],
) -> Vec<[u8; 3]> {
    let columns: Vec<_> = sources(part.left(), part.width(), size.width).collect();
    let rows: Vec<_> = sources(part.top(), part.height(), size.height).collect();
    let (pixels, width) = (picture.pixels().as_chunks().0, picture.size().width as usize);
    points.iter().map(|&[x, y]| pixels[rows[y as usize] * width + columns[x as usize]]).collect()
}

/// Points `step` pixels apart, row by row, from half a step inside the top-left corner.
pub(crate) fn grid(size: Size, step: u32) -> impl Iterator<Item = [u32; 2]> {
    let axis = move |extent: u32| (step.min(extent) / 2..extent).step_by(step as usize);
    axis(size.height).flat_map(move |y| axis(size.width).map(move |x| [x, y]))
}
