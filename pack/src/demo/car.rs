//! Six cars, seen from the side, that share a body and differ in their roofs and trim.
//!
//! Each is 100 units long and faces right, with y growing downwards.

use tiny_skia::{Color, FillRule, LineJoin, Path, PathBuilder, Pixmap, Rect, Stroke, Transform};

use super::paint;

const OUTLINE_WIDTH: f32 = 1.6;
const DARK: [u8; 3] = [22, 22, 26];
const GLASS: [u8; 3] = [205, 235, 255];
const WHITE: [u8; 3] = [250, 250, 250];
const YELLOW: [u8; 3] = [255, 215, 0];
const LEATHER: [u8; 3] = [140, 70, 30];

#[derive(Clone, Copy, Debug)]
pub enum Model {
    Convertible,
    Estate,
    Pickup,
    Racer,
    Saloon,
    Taxi,
}

pub struct Part {
    shape: Path,
    colour: Color,
}

impl Model {
    pub const ALL: [Self; 6] =
        [Self::Convertible, Self::Estate, Self::Pickup, Self::Racer, Self::Saloon, Self::Taxi];

    pub fn name(self) -> &'static str {
        match self {
            Self::Convertible => "convertible",
            Self::Estate => "estate",
            Self::Pickup => "pickup",
            Self::Racer => "racer",
            Self::Saloon => "saloon",
            Self::Taxi => "taxi",
        }
    }

    /// From back to front.
    pub fn parts(self, paintwork: Color) -> Vec<Part> {
        let painted = |shape| Part { shape, colour: paintwork };
        let part =
            |[r, g, b]: [u8; 3], shape| Part { shape, colour: Color::from_rgba8(r, g, b, 255) };
        let cabin = |foot, roof| painted(polygon(&[(foot, 24), (roof, 6), (64, 6), (78, 24)]));
        let window = |foot, top, front| {
            part(GLASS, polygon(&[(foot, 22), (top, 9), (front, 9), (front, 22)]))
        };
        let front_window = part(GLASS, polygon(&[(50, 22), (50, 9), (62, 9), (72, 22)]));
        let mut parts = match self {
            Self::Convertible => vec![
                part(GLASS, polygon(&[(66, 24), (60, 9), (64, 9), (77, 24)])),
                part(LEATHER, block(24, 15, 32, 25)),
                part(LEATHER, block(43, 13, 51, 25)),
            ],
            Self::Estate => vec![cabin(1, 4), window(6, 8, 24), window(28, 28, 46), front_window],
            Self::Pickup => vec![cabin(45, 46), front_window, part(DARK, block(1, 21, 45, 25))],
            Self::Racer => vec![
                part(DARK, block(4, 14, 7, 25)),
                part(DARK, block(0, 11, 15, 14)),
                cabin(16, 44),
                front_window,
            ],
            Self::Saloon | Self::Taxi => vec![cabin(17, 30), window(23, 32, 46), front_window],
        };
        parts.push(painted(polygon(&[(0, 24), (80, 24), (98, 28), (100, 42), (0, 42)])));
        match self {
            Self::Racer => parts.push(part(WHITE, disc(50, 33, 6))),
            Self::Taxi => {
                parts.push(part(YELLOW, block(38, -1, 56, 6)));
                parts.push(part(YELLOW, block(33, 29, 67, 36)));
            }
            _ => {}
        }
        parts.push(part(WHITE, block(93, 30, 98, 34)));
        for axle in [21, 79] {
            parts.extend([part(DARK, disc(axle, 42, 9)), part(WHITE, disc(axle, 42, 4))]);
        }
        parts
    }
}

pub fn draw(canvas: &mut Pixmap, parts: &[Part], pose: Transform) {
    let ink = paint(Color::from_rgba8(DARK[0], DARK[1], DARK[2], 255));
    let outline = Stroke { width: OUTLINE_WIDTH, line_join: LineJoin::Round, ..Stroke::default() };
    for Part { shape, colour } in parts {
        canvas.fill_path(shape, &paint(*colour), FillRule::Winding, pose, None);
        canvas.stroke_path(shape, &ink, &outline, pose, None);
    }
}

/// The rectangle around all the parts once they are posed.
pub fn bounds(parts: &[Part], pose: Transform) -> Rect {
    let mut whole = PathBuilder::new();
    parts.iter().for_each(|part| whole.push_path(&part.shape));
    let posed = whole.finish().and_then(|whole| whole.transform(pose)?.compute_tight_bounds());
    let edge = OUTLINE_WIDTH / 2.0;
    posed.and_then(|bounds| bounds.outset(edge, edge)).expect("a car has an area")
}

fn polygon(corners: &[(i8, i8)]) -> Path {
    let mut path = PathBuilder::new();
    path.move_to(corners[0].0.into(), corners[0].1.into());
    corners[1..].iter().for_each(|&(x, y)| path.line_to(x.into(), y.into()));
    path.close();
    path.finish().expect("a polygon has corners")
}

fn block(left: i8, top: i8, right: i8, bottom: i8) -> Path {
    polygon(&[(left, top), (right, top), (right, bottom), (left, bottom)])
}

fn disc(x: i8, y: i8, radius: i8) -> Path {
    PathBuilder::from_circle(x.into(), y.into(), radius.into()).expect("the radius is positive")
}
