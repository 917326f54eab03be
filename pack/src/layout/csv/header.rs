//! Finding a table's header, its delimiter and what its columns hold.

use std::sync::Arc;

use csv::{ReaderBuilder, StringRecord};
use fieldmark_common::dataset::Split;

use crate::{
    Error, entry::Place, object::Convention, source::has_picture_extension, summary::note_on,
};

const DELIMITERS: [u8; 4] = *b",;\t|";
/// Titles and comments may push the header this many rows down.
const ROWS_SEARCHED: usize = 50;

// Names are compared in lower case, by their letters and digits alone. The earlier one wins.
const IMAGE: &str = "image imagepath filepath path relativeimpath filename imagefile imagefilename \
                     imagename file fname img imgpath imgname picture photo images imageid id";
const LABEL: &str = "label labelname classname class categoryname category species breed labels \
                     target classid labelid categoryid";
const SPLIT: &str = "split subset set partition dataset";
const IS_TRAIN: &str = "istrain istraining istrainingimg istrainingimage";
const IS_TEST: &str = "istest test";
const LEFT: &str = "x1 xmin minx left bboxx1 bboxxmin bboxleft bboxx x";
const TOP: &str = "y1 ymin miny top bboxy1 bboxymin bboxtop bboxy y";
const RIGHT: &str = "x2 xmax maxx right bboxx2 bboxxmax bboxright";
const BOTTOM: &str = "y2 ymax maxy bottom bboxy2 bboxymax bboxbottom";
const MIDDLE_X: &str = "xcenter xcentre centerx centrex cx xc";
const MIDDLE_Y: &str = "ycenter ycentre centery centrey cy yc";
const PICTURE_WIDTH: &str = "imagewidth imgwidth imgw width";
const PICTURE_HEIGHT: &str = "imageheight imgheight imgh height";
const WIDTH: &str = "bboxwidth bboxw boxwidth w width";
const HEIGHT: &str = "bboxheight bboxh boxheight h height";

pub struct Record {
    pub place: Place,
    cells: StringRecord,
}

impl Record {
    /// Without padding. Cells past the end of the row are empty.
    pub fn cell(&self, column: usize) -> &str {
        self.cells.get(column).unwrap_or("").trim()
    }

    fn cells(&self) -> impl Iterator<Item = &str> {
        self.cells.iter().map(str::trim)
    }

    /// The number of cells up to the last that is not empty.
    fn filled(&self) -> usize {
        (0..self.cells.len()).rfind(|&column| !self.cell(column).is_empty()).map_or(0, |at| at + 1)
    }

    fn columns<'a>(&'a self, name: &'a str) -> impl Iterator<Item = usize> + 'a {
        (0..self.cells.len()).filter(move |&column| {
            let letters = self.cell(column).chars().filter(|c| c.is_alphanumeric());
            letters.map(|c| c.to_ascii_lowercase()).eq(name.chars())
        })
    }

    fn column(&self, names: &str) -> Option<usize> {
        names.split(' ').find_map(|name| self.columns(name).next())
    }

    /// How many kinds of column this row names, or 0 if the picture's is not among them.
    fn known_columns(&self) -> usize {
        let named = [IMAGE, LABEL, SPLIT, LEFT, TOP, RIGHT, BOTTOM].map(|names| self.column(names));
        named[0].map_or(0, |_| named.iter().flatten().count())
    }
}

/// The rows of `text` that are not empty.
fn records(file: Arc<str>, text: &str, delimiter: u8) -> impl Iterator<Item = Record> {
    let mut reader = ReaderBuilder::new();
    reader.has_headers(false).flexible(true).delimiter(delimiter);
    let (bytes, mut counted, mut line) = (text.as_bytes(), 0, 1);
    let records = reader.from_reader(bytes).into_records().map(move |cells| {
        let cells = cells.expect("any text in memory is some flexible CSV");
        // The reader's own count is off after an empty line, and for CR and CRLF endings.
        let start = cells.position().map_or(0, |position| position.byte() as usize);
        let start = start + bytes[start..].iter().take_while(|b| b"\r\n".contains(b)).count();
        let ends_line = |&at: &usize| matches!(bytes[at..], [b'\n', ..] | [b'\r', ..=9 | 11.., ..]);
        line += (std::mem::replace(&mut counted, start)..start).filter(ends_line).count() as u64;
        Record { place: Place { file: file.clone(), line }, cells }
    });
    records.filter(|record| record.filled() > 0)
}

#[derive(Clone, Copy)]
pub struct BoxColumns {
    columns: [usize; 4],
    pub convention: Convention,
}

impl BoxColumns {
    pub fn cells(self, record: &Record) -> [&str; 4] {
        self.columns.map(|column| record.cell(column))
    }

    fn find(names: &Record) -> Result<Option<Self>, Error> {
        match [LEFT, TOP, RIGHT, BOTTOM, WIDTH, HEIGHT].map(|kind| names.column(kind)) {
            [Some(left), Some(top), Some(right), Some(bottom), ..] => Ok(Some(Self {
                columns: [left, top, right, bottom],
                convention: Convention::Corners,
            })),
            [Some(left), Some(top), None, None, Some(width), Some(height)] => Ok(Some(Self {
                columns: [left, top, width, height],
                convention: Convention::CornerAndSize,
            })),
            [None, None, None, None, width, height] => {
                let columns =
                    || Some([names.column(MIDDLE_X)?, names.column(MIDDLE_Y)?, width?, height?]);
                Ok(columns().map(|columns| Self { columns, convention: Convention::CentreAndSize }))
            }
            _ => Err(names.place.error("some of a box's columns are missing; use x1, y1, x2, y2")),
        }
    }
}

pub struct Header {
    pub place: Place,
    pub delimiter: u8,
    pub image: usize,
    pub label: Option<usize>,
    pub split: Option<usize>,
    /// The splits of a true and of a false cell, where that column holds such.
    pub flag: Option<[Split; 2]>,
    pub object: Option<BoxColumns>,
    /// The picture's width and height.
    pub size: [Option<usize>; 2],
    names: Record,
}

impl Header {
    /// Whether `text` looks like annotations at all.
    pub fn is_in(text: &str) -> bool {
        likeliest("", text).is_some_and(|(_, names)| {
            [LABEL, LEFT, MIDDLE_X, "bbox"].iter().any(|kind| names.column(kind).is_some())
        })
    }

    pub fn find(file: &str, text: &str) -> Result<Self, Error> {
        let Some((delimiter, names)) = likeliest(file, text) else {
            return Err(Place { file: file.into(), line: 1 }.error(
                "no header names a column of pictures; start with a row such as \
                 image,label,split,x1,y1,x2,y2 (split and box are optional)",
            ));
        };
        let object = BoxColumns::find(&names)?;
        let is_free =
            |column: &usize| object.is_some_and(|object| !object.columns.contains(column));
        if object.is_none() && names.column("bbox").is_some() {
            return Err(names.place.error("a box in one cell could mean several things; give it as the columns x1, y1, x2, y2"));
        }
        // A column of file names wins over one of numbers, whatever they are called.
        let named = names.column(IMAGE).expect("the likeliest header has one");
        let first = records(file.into(), text, delimiter)
            .find(|record| record.place.line > names.place.line);
        let of_files = first.and_then(|first| {
            [named]
                .into_iter()
                .chain(0..names.cells.len())
                .find(|&column| has_picture_extension(first.cell(column)))
        });
        let flags =
            [(IS_TRAIN, [Split::Train, Split::Test]), (IS_TEST, [Split::Test, Split::Train])];
        let flag = flags
            .into_iter()
            .find_map(|(kind, sides)| Some((names.column(kind)?, sides)))
            .filter(|_| names.column(SPLIT).is_none());
        let header = Self {
            place: names.place.clone(),
            delimiter,
            image: of_files.unwrap_or(named),
            label: names.column(LABEL),
            split: names.column(SPLIT).or(flag.map(|(column, _)| column)),
            flag: flag.map(|(_, sides)| sides),
            object,
            size: [PICTURE_WIDTH, PICTURE_HEIGHT].map(|kind| names.column(kind).filter(is_free)),
            names,
        };
        if header.label.is_none() && header.object.is_none() {
            return Err(header.place.error("no column holds the labels; name it \"label\""));
        }
        for name in header.used().map(|column| header.names.cell(column)) {
            if header.names.cells().filter(|other| other.eq_ignore_ascii_case(name)).count() > 1 {
                return Err(header.place.error(format!("two columns are named {name:?}")));
            }
        }
        Ok(header)
    }

    /// The rows below the header, less any repeats of it, as when files were joined.
    pub fn records<'a>(&'a self, text: &'a str) -> impl Iterator<Item = Record> + 'a {
        records(self.place.file.clone(), text, self.delimiter)
            .skip_while(|record| record.place.line <= self.place.line)
            .filter(|record| self.used().any(|at| record.cell(at) != self.names.cell(at)))
    }

    /// Refuses a row whose cells may have slipped into the wrong columns.
    pub fn check(&self, record: &Record) -> Result<(), Error> {
        let (cells, columns) = (record.cells.len(), self.names.cells.len());
        let cut_short =
            [Some(self.image), self.label, self.split].iter().flatten().any(|&at| at >= cells);
        let spills = cells > columns && record.filled() > columns;
        let quoting = |cell: &str| {
            cell.contains(['\n', '\r'])
                || cell.len() > 1 && cell.starts_with('"') && !cell[1..].contains('"')
        };
        if self.used().any(|column| quoting(record.cell(column))) {
            Err(record.place.error("a quotation mark is not closed, or a cell has a line break"))
        } else if cut_short || spills {
            Err(record.place.error(format!(
                "the header has {columns} cells and this row has {cells}; remove the row if it is \
                 not a picture's, and put quotation marks around any cell that contains {:?}",
                char::from(self.delimiter)
            )))
        } else {
            Ok(())
        }
    }

    /// Says which columns were not used, and how ambiguous ones were read.
    pub fn notes(&self) -> Vec<String> {
        let unused = self.names.cells().enumerate();
        let unused = unused.filter(|&(at, name)| !name.is_empty() && self.used().all(|u| u != at));
        let unused =
            note_on(&format!("{}: columns ignored", self.place), unused.map(|(_, name)| name));
        let sized = self.object.filter(|columns| columns.convention != Convention::Corners).map(
            |columns| {
                let names = columns.cells(&self.names).join(", ");
                format!("{}: {names} were read as {}", self.place, columns.convention)
            },
        );
        unused.into_iter().chain(sized).collect()
    }

    fn used(&self) -> impl Iterator<Item = usize> {
        let named = [Some(self.image), self.label, self.split, self.size[0], self.size[1]]
            .into_iter()
            .flatten();
        named.chain(self.object.into_iter().flat_map(|object| object.columns))
    }
}

/// The delimiter and row that name the most known columns; of equals, the first.
fn likeliest(file: &str, text: &str) -> Option<(u8, Record)> {
    let rows = |delimiter| {
        records(file.into(), text, delimiter).take(ROWS_SEARCHED).map(move |row| (delimiter, row))
    };
    let headers = DELIMITERS.into_iter().flat_map(rows).filter(|(_, row)| row.known_columns() > 0);
    headers.min_by_key(|(_, row)| std::cmp::Reverse(row.known_columns()))
}
