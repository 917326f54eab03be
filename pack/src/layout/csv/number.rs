//! Coordinates written with a decimal point or a decimal comma.

/// What spreadsheets and data frames write for a value that is not there.
const MISSING: [&str; 9] = ["", "-", "na", "n/a", "#n/a", "nan", "null", "none", "\\n"];

/// Reads the numbers of one file.
///
/// `1,234` could be a little over one pixel or over a thousand. It is read only if the file shows
/// elsewhere that this mark is its decimal one.
pub struct Numbers {
    decimal_marks: Vec<char>,
}

impl Numbers {
    pub fn new(delimiter: u8) -> Self {
        // Where commas part the cells, points are decimal.
        Self { decimal_marks: if delimiter == b',' { vec!['.'] } else { Vec::new() } }
    }

    pub fn observe(&mut self, cell: &str) {
        let mark = cell.chars().find(|c| ".,".contains(*c));
        if grouping_mark(cell).is_none() && decimal(cell).is_some() {
            self.decimal_marks.extend(mark.filter(|mark| !self.decimal_marks.contains(mark)));
        }
    }

    pub fn parse(&self, cell: &str) -> Result<Option<f64>, String> {
        if MISSING.iter().any(|missing| missing.eq_ignore_ascii_case(cell)) {
            return Ok(None);
        }
        if grouping_mark(cell).is_some_and(|mark| !self.decimal_marks.contains(&mark)) {
            return Err(format!(
                "{cell} could be a decimal or have a thousands separator; write whole pixels \
                 with no separator"
            ));
        }
        decimal(cell).map(Some).ok_or_else(|| format!("{cell:?} is not a number of pixels"))
    }
}

pub fn decimal(cell: &str) -> Option<f64> {
    cell.replace(',', ".").parse().ok().filter(|number: &f64| number.is_finite())
}

/// The mark in `cell`, if it could be setting off the thousands of a plausible coordinate.
fn grouping_mark(cell: &str) -> Option<char> {
    match cell.trim_start_matches(['+', '-']).as_bytes() {
        [b'1'..=b'9', mark @ (b'.' | b','), rest @ ..]
        | [b'1'..=b'9', b'0'..=b'9', mark @ (b'.' | b','), rest @ ..] => {
            (rest.len() == 3 && rest.iter().all(u8::is_ascii_digit)).then_some(char::from(*mark))
        }
        _ => None,
    }
}
