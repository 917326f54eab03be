//! The little of MATLAB's files that the Stanford and Oxford sets use.

use matrw::{MatFile, MatVariable, MatlabType};

use crate::{Error, source::Source};

pub struct Mat {
    pub file: String,
    contents: MatFile,
}

impl Mat {
    /// The highest file of this name.
    pub fn find(source: &Source, name: &str) -> Result<Option<Self>, Error> {
        let Some(file) = source.find(name) else { return Ok(None) };
        let refuse = |cause: String| Error::Unreadable { file: file.into(), cause };
        let mut bytes = Vec::from(source.read(file).map_err(|cause| refuse(cause.to_string()))?);
        // A file starts with free text, but the library takes only MATLAB's wording, not SciPy's.
        if bytes.starts_with(b"MATLAB 5.0 MAT-file ")
            && let Some(text) = bytes.get_mut(..21)
        {
            text.copy_from_slice(b"MATLAB 5.0 MAT-file, ");
        }
        // The library panics on some damaged files, and its errors run to many lines.
        let contents = std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| {
            matrw::load_matfile_from_u8(&bytes).ok()
        }));
        let contents = contents
            .ok()
            .flatten()
            .ok_or_else(|| refuse("it is damaged, or not a MAT file of version 5 to 7".into()))?;
        Ok(Some(Self { file: file.into(), contents }))
    }

    pub fn lacks(&self, what: &str) -> Error {
        Error::Unreadable {
            file: self.file.clone(),
            cause: format!("it has no {what}; it may be cut short, so download it again"),
        }
    }

    pub fn numbers(&self, name: &str) -> Result<Vec<f64>, Error> {
        numbers(&self.contents[name]).ok_or_else(|| self.lacks(name))
    }

    /// The members of an array of cells or of structures.
    pub fn items(&self, name: &str) -> Result<&[MatVariable], Error> {
        match &self.contents[name] {
            MatVariable::CellArray(cells) => Ok(&cells.value),
            MatVariable::StructureArray(structures) => Ok(&structures.value),
            one @ MatVariable::Structure(_) => Ok(std::slice::from_ref(one)),
            _ => Err(self.lacks(name)),
        }
    }
}

pub fn field<'a>(structure: &'a MatVariable, name: &str) -> Option<&'a MatVariable> {
    let MatVariable::Structure(fields) = structure else { return None };
    fields.value.get(name)
}

pub fn numbers(variable: &MatVariable) -> Option<Vec<f64>> {
    macro_rules! widened {
        ($($kind:ident),*) => {
            match variable.numeric_type()? {
                $(MatlabType::$kind(values) => Some(values.iter().map(|&value| value as f64).collect()),)*
                MatlabType::F64(values) => Some(values.clone()),
                MatlabType::BOOL(values) => Some(values.iter().map(|&value| u8::from(value).into()).collect()),
                MatlabType::UTF8(_) | MatlabType::UTF16(_) => None,
            }
        };
    }
    widened!(U8, I8, U16, I16, U32, I32, U64, I64, F32)
}

pub fn text(variable: &MatVariable) -> Option<String> {
    match variable.numeric_type()? {
        MatlabType::UTF8(letters) | MatlabType::UTF16(letters) => Some(letters.iter().collect()),
        _ => None,
    }
}
