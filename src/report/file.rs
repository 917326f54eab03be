//! Writes a report whole or not at all, and never over anything but an earlier one.

use std::{
    fs::{self, File, Permissions},
    io::{self, Read, Write},
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
};

use anyhow::{Error, Result, anyhow};
use fieldmark_report::OPENING;
use tempfile::NamedTempFile;

/// Made before the report is, so that a bad path is refused at once.
pub struct Draft {
    path: PathBuf,
    /// The earlier report, behind any links.
    earlier: Option<PathBuf>,
    file: NamedTempFile,
}

impl Draft {
    pub fn new(path: &Path) -> Result<Self> {
        let open = || {
            let earlier = path.try_exists()?.then(|| replaceable(path)).transpose()?;
            let whole = std::path::absolute(earlier.as_deref().unwrap_or(path))?;
            let folder = whole.parent().unwrap_or(&whole);
            fs::create_dir_all(folder)?;
            // As for any new file, where a temporary one would be private.
            let permissions = Permissions::from_mode(0o666);
            let file = tempfile::Builder::new().permissions(permissions).tempfile_in(folder)?;
            Ok(Self { path: path.into(), earlier, file })
        };
        open().map_err(cannot_write(path))
    }

    pub fn publish(self, page: &str) -> Result<()> {
        let Self { path, earlier, mut file } = self;
        file.write_all(page.as_bytes()).map_err(cannot_write(&path))?;
        let published = match earlier {
            Some(earlier) => file.persist(earlier),
            None => file.persist_noclobber(&path),
        };
        published.map(drop).map_err(|failure| cannot_write(&path)(failure.error))
    }
}

/// An empty file, such as `mktemp` makes, has nothing to lose either.
fn replaceable(path: &Path) -> io::Result<PathBuf> {
    if path.is_file() {
        let mut start = Vec::new();
        File::open(path)?.take(OPENING.len() as u64).read_to_end(&mut start)?;
        if start.is_empty() || start == OPENING.as_bytes() {
            return path.canonicalize();
        }
    }
    Err(io::Error::other("it exists and is not an earlier report; move it, or name another file"))
}

fn cannot_write(path: &Path) -> impl FnOnce(io::Error) -> Error {
    move |cause| anyhow!("cannot write {}: {cause}", path.display())
}
