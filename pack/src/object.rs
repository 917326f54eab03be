//! Boxes as they were written: checking them against their picture, and choosing the salient one.

use std::fmt;

use fieldmark_imaging::{Header, PixelBox, Size};

use crate::entry::{Entry, Place};

/// A box is clipped if it passes an edge by up to this share of the picture's side, or by up to
/// [`SLACK_PIXELS`]. One that goes further was probably drawn on another picture.
const SLACK: f64 = 0.1;
const SLACK_PIXELS: f64 = 2.0;

/// What a box's four numbers mean.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Convention {
    /// From 0, right and bottom exclusive.
    Corners,
    /// From 1, and inclusive.
    CornersFromOne,
    CornerAndSize,
    CentreAndSize,
    /// A centre and a size, as shares of the picture.
    Fractions,
}

#[derive(Clone, Debug)]
pub struct Object {
    /// Finite.
    pub numbers: [f64; 4],
    pub convention: Convention,
    pub class: Option<String>,
    /// Marked as occluded, truncated, difficult or a crowd.
    pub is_unclear: bool,
    pub place: Place,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum BoxFault {
    #[error("is empty or inverted")]
    Empty,
    #[error("reaches well outside the {0} picture")]
    Outside(Size),
    #[error("was drawn on a picture of {stated}, but this one is {actual}")]
    OtherSize { stated: Size, actual: Size },
    #[error("does not fit the picture, but would as {0}")]
    Convention(Convention),
}

impl Convention {
    fn corners(self, [a, b, c, d]: [f64; 4], picture: Size) -> [f64; 4] {
        let (width, height) = (f64::from(picture.width), f64::from(picture.height));
        match self {
            Self::Corners => [a, b, c, d],
            Self::CornersFromOne => [a - 1.0, b - 1.0, c, d],
            Self::CornerAndSize => [a, b, a + c, b + d],
            Self::CentreAndSize => [a - c / 2.0, b - d / 2.0, a + c / 2.0, b + d / 2.0],
            Self::Fractions => {
                Self::CentreAndSize.corners([a * width, b * height, c * width, d * height], picture)
            }
        }
    }
}

impl fmt::Display for Convention {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Corners | Self::CornersFromOne => "two corners in pixels",
            Self::CornerAndSize => "a corner and a size in pixels",
            Self::CentreAndSize => "a centre and a size in pixels",
            Self::Fractions => "fractions of the picture",
        })
    }
}

/// Rounds to whole pixels, and clips by up to `slack`.
pub fn fit(corners: [f64; 4], picture: Size, slack: f64) -> Result<PixelBox, BoxFault> {
    let [x1, y1, x2, y2] = corners.map(f64::round);
    if x2 <= x1 || y2 <= y1 {
        return Err(BoxFault::Empty);
    }
    let near = |start: f64, end: f64, extent: f64| {
        (-start).max(end - extent) <= (extent * slack).max(SLACK_PIXELS)
    };
    // The casts take negative values to 0.
    PixelBox::new(x1 as u32, y1 as u32, x2 as u32, y2 as u32)
        .ok()
        .filter(|_| near(x1, x2, picture.width.into()) && near(y1, y2, picture.height.into()))
        .and_then(|object| object.clipped(picture))
        .ok_or(BoxFault::Outside(picture))
}

impl Object {
    pub fn new(numbers: [f64; 4], convention: Convention, place: Place) -> Self {
        Self { numbers, convention, class: None, is_unclear: false, place }
    }

    pub fn fit(&self, picture: Size) -> Result<PixelBox, BoxFault> {
        use Convention::*;
        let Self { numbers, convention, .. } = *self;
        let are_shares = numbers.iter().all(|number| number.abs() <= 1.0)
            && numbers.iter().any(|number| number.fract() != 0.0);
        if are_shares && convention != Fractions {
            return Err(BoxFault::Convention(Fractions));
        }
        if numbers[2] == numbers[0]
            && numbers[3] == numbers[1]
            && matches!(convention, Corners | CornersFromOne)
        {
            return Err(BoxFault::Empty);
        }
        let others: &[_] = match convention {
            Corners | CornersFromOne => &[CornerAndSize],
            CornerAndSize => &[Corners, CentreAndSize],
            CentreAndSize => &[CornerAndSize, Corners],
            Fractions if numbers.iter().any(|&number| number > 2.0) => &[CentreAndSize, Corners],
            Fractions => &[],
        };
        fit(convention.corners(numbers, picture), picture, SLACK).map_err(|fault| {
            let fits =
                |other: &&Convention| fit(other.corners(numbers, picture), picture, 0.0).is_ok();
            others.iter().find(fits).map_or(fault, |&other| BoxFault::Convention(other))
        })
    }
}

/// How the boxes of a picture that EXIF turns or mirrors were drawn.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Drawn {
    Upright,
    /// On the pixels as they are stored.
    Coded,
    /// The stated size fits either, or none is stated. They are taken as upright.
    Unknown,
}

/// What becomes of a picture's objects.
pub struct Choice<'a> {
    pub class: Option<&'a String>,
    pub object: Option<PixelBox>,
    pub faults: Vec<(&'a Object, BoxFault)>,
    pub drawn: Option<Drawn>,
}

/// The car paper labels the object that is of the picture's class, large, visible and central. Here
/// the class comes first; then area counts, halved for an unclear object and for one in a corner.
pub fn choose<'a>(entry: &'a Entry, header: &Header) -> Choice<'a> {
    let (size, coded) = (header.size, header.coded_size());
    let drawn = match entry.stated.filter(|_| size != coded) {
        Some(stated) if stated == coded => Drawn::Coded,
        Some(_) => Drawn::Upright,
        None => Drawn::Unknown,
    };
    let place = |object: &Object| match entry.stated {
        Some(stated) if stated != size && stated != coded => {
            Err(BoxFault::OtherSize { stated, actual: size })
        }
        _ if drawn == Drawn::Coded => turn(object.fit(coded)?, header),
        _ => object.fit(size),
    };
    let rank = |&(object, placed): &(&'a Object, Result<PixelBox, BoxFault>)| {
        let weight = placed.map_or(0.0, |placed| {
            salience(placed, size) / if object.is_unclear { 2.0 } else { 1.0 }
        });
        let is_of_class = entry.class.is_some() && object.class == entry.class;
        (is_of_class, placed.is_ok(), weight.to_bits(), placed.ok(), &object.class)
    };
    let placed = Vec::from_iter(entry.objects.iter().map(|object| (object, place(object))));
    let best = placed.iter().copied().max_by_key(rank);
    let object = best.and_then(|(_, placed)| placed.ok());
    Choice {
        class: entry.class.as_ref().or(best.and_then(|(object, _)| object.class.as_ref())),
        object,
        faults: placed
            .into_iter()
            .filter_map(|(object, placed)| Some((object, placed.err()?)))
            .collect(),
        drawn: Some(drawn).filter(|_| header.orientation > 1 && object.is_some()),
    }
}

/// From the stored pixels to the upright picture.
pub fn turn(object: PixelBox, header: &Header) -> Result<PixelBox, BoxFault> {
    fit(header.upright(<[u32; 4]>::from(object).map(f64::from)), header.size, 0.0)
}

fn salience(object: PixelBox, picture: Size) -> f64 {
    let off = |start: u32, end: u32, extent: u32| {
        (f64::from(start) + f64::from(end)) / f64::from(extent) - 1.0
    };
    let (x, y) = (
        off(object.left(), object.right(), picture.width),
        off(object.top(), object.bottom(), picture.height),
    );
    object.area() as f64 * (1.0 - 0.5 * ((x * x + y * y) / 2.0).sqrt())
}

#[cfg(test)]
mod tests {
    use super::{Convention::*, *};

    const PICTURE: Size = Size::new(100, 50);

    fn object(numbers: [f64; 4], convention: Convention) -> Object {
        Object::new(numbers, convention, Place::new("a.csv", 2))
    }

    #[test]
    fn a_box_a_little_past_the_edge_is_clipped_and_others_say_what_is_wrong() {
        let fit =
            |numbers, convention| object(numbers, convention).fit(PICTURE).map(<[u32; 4]>::from);
        assert_eq!(fit([-3.0, 0.6, 110.0, 20.4], Corners), Ok([0, 1, 100, 20]));
        assert_eq!(fit([0.5, 0.5, 0.2, 0.4], Fractions), Ok([40, 15, 60, 35]));
        assert_eq!(fit([0.0, 0.0, 50.0, 56.0], Corners), Err(BoxFault::Outside(PICTURE)));
        assert_eq!(fit([100.0, 0.0, 105.0, 9.0], Corners), Err(BoxFault::Outside(PICTURE)));
        assert_eq!(fit([0.0; 4], CornersFromOne), Err(BoxFault::Empty));
        assert_eq!(fit([30.0, 0.0, 20.0, 9.0], Corners), Err(BoxFault::Convention(CornerAndSize)));
        assert_eq!(fit([50.0, 9.0, 90.0, 40.0], CornerAndSize), Err(BoxFault::Convention(Corners)));
        assert_eq!(fit([0.1, 0.2, 0.8, 0.9], Corners), Err(BoxFault::Convention(Fractions)));
        assert_eq!(
            fit([50.0, 25.0, 20.0, 9.0], Fractions),
            Err(BoxFault::Convention(CentreAndSize))
        );
    }

    #[test]
    fn the_salient_object_is_of_the_pictures_class_large_visible_and_central() {
        let named =
            |class: &str, numbers| Object { class: Some(class.into()), ..object(numbers, Corners) };
        let header = Header { size: PICTURE, plain_jpeg: true, orientation: 1 };
        let chosen = |class: Option<&str>, mut objects: Vec<Object>| {
            let [one, other] = [(); 2].map(|()| {
                objects.reverse();
                let entry = Entry {
                    class: class.map(Into::into),
                    objects: objects.clone(),
                    ..Entry::default()
                };
                choose(&entry, &header).object.unwrap().left()
            });
            assert_eq!(one, other);
            one
        };
        let (central, large) =
            (named("a", [40.0, 15.0, 60.0, 35.0]), named("b", [30.0, 10.0, 55.0, 35.0]));
        assert_eq!(chosen(None, vec![central.clone(), large.clone()]), 30);
        assert_eq!(chosen(Some("a"), vec![central.clone(), large.clone()]), 40);
        assert_eq!(chosen(None, vec![central.clone(), Object { is_unclear: true, ..large }]), 40);
        assert_eq!(chosen(None, vec![central, named("b", [0.0, 0.0, 22.0, 22.0])]), 40);
    }

    #[test]
    fn the_stated_size_tells_which_way_a_box_was_drawn() {
        let header = Header { size: PICTURE, plain_jpeg: false, orientation: 6 };
        let placed = |stated| {
            let entry = Entry {
                stated,
                objects: vec![object([0.0, 0.0, 10.0, 20.0], Corners)],
                ..Entry::default()
            };
            choose(&entry, &header).object.map(<[u32; 4]>::from)
        };
        assert_eq!(placed(Some(PICTURE)), Some([0, 0, 10, 20]));
        assert_eq!(placed(Some(Size::new(50, 100))), Some([80, 0, 100, 10]));
        assert_eq!(placed(Some(Size::new(200, 100))), None);
    }
}
