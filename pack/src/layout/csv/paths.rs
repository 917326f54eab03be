//! From a path as someone wrote it to a file of the source.

use std::{cell::OnceCell, collections::HashMap, path::Path};

use unicode_normalization::UnicodeNormalization;

use crate::{
    source::{Source, relative},
    summary::note_on,
};

pub struct Paths<'a> {
    source: &'a Source,
    /// The source's files by their folded name. Most tables never need it.
    by_name: OnceCell<HashMap<String, Vec<&'a str>>>,
    /// What was written and what was taken for it, where they differ.
    matched: Vec<(String, &'a str)>,
}

impl<'a> Paths<'a> {
    pub fn new(source: &'a Source) -> Self {
        Self { source, by_name: OnceCell::new(), matched: Vec::new() }
    }

    /// The file that is meant, relative to the source. If there is none, the path as written, so
    /// that it is reported as missing.
    ///
    /// A path that leads nowhere is matched by its ending, in any letter case: `1.jpg` finds
    /// `images/1.jpg`, and so does `C:\cars\Images\1.JPG`.
    pub fn resolve(&mut self, written: &str) -> Result<String, String> {
        if self.source.has(written) {
            return Ok(written.into());
        }
        let absolute = written.starts_with(['/', '\\']) || written.get(1..2) == Some(":");
        let parts: Vec<_> = written.split(['/', '\\']).filter(|p| !["", "."].contains(p)).collect();
        let tidy = parts.join("/");
        if absolute && let Ok(real) = real_folder(Path::new(written)) {
            return Ok(relative(&self.source.root, &real));
        }
        if self.source.root.join(&tidy).exists() {
            return Ok(tidy);
        }
        match self.by_ending(&folded(&tidy), absolute)[..] {
            [] => Ok(if absolute { written.into() } else { tidy }),
            [file] => {
                self.matched.push((written.into(), file));
                Ok(file.into())
            }
            [first, second, ..] => Err(format!(
                "{written} could be {first} or {second}; give its path from the source folder"
            )),
        }
    }

    pub fn note(&self) -> Option<String> {
        let pairs = self.matched.iter().map(|(written, file)| format!("{written} as {file}"));
        note_on("paths matched by their ending", pairs)
    }

    fn by_ending(&self, path: &str, absolute: bool) -> Vec<&'a str> {
        let name = |path: &str| folded(path.rsplit('/').next().unwrap_or(path));
        let by_name = self.by_name.get_or_init(|| {
            let mut by_name: HashMap<_, Vec<_>> = HashMap::new();
            for file in &self.source.files {
                by_name.entry(name(file)).or_default().push(file.as_str());
            }
            by_name
        });
        let mut files = by_name.get(&name(path)).cloned().unwrap_or_default();
        if absolute {
            files.retain(|file| Path::new(path).ends_with(folded(file)));
            let longest = files.iter().map(|file| file.len()).max();
            files.retain(|file| Some(file.len()) == longest);
        } else {
            files.retain(|file| Path::new(&folded(file)).ends_with(path));
        }
        files
    }
}

/// An existing file's path with the links in its folder resolved, as the source's root is.
fn real_folder(file: &Path) -> std::io::Result<std::path::PathBuf> {
    file.metadata()?;
    let folder = file.parent().unwrap_or(file).canonicalize()?;
    Ok(folder.join(file.file_name().unwrap_or_default()))
}

/// Windows ignores letter case in paths, and macOS also how accents are encoded.
fn folded(path: &str) -> String {
    path.to_lowercase().nfc().collect()
}
