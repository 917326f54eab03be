//! Names that users choose for datasets and jobs.

use std::{fmt, str::FromStr};

use serde::{Deserialize, Serialize};

const MAX_CHARACTERS: usize = 100;

/// A name that is safe as one segment of a key in the store and as one word in a shell.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(try_from = "String")]
pub struct Name(String);

#[derive(Debug, thiserror::Error)]
#[error(
    "{0:?} is not a valid name; use up to {MAX_CHARACTERS} ASCII letters, digits, '-', '_' and \
     '.', starting with a letter or a digit"
)]
pub struct InvalidName(String);

impl Name {
    pub fn as_str(&self) -> &str {
        &self.0
    }
}

impl TryFrom<String> for Name {
    type Error = InvalidName;

    fn try_from(text: String) -> Result<Self, InvalidName> {
        let valid = text.len() <= MAX_CHARACTERS
            && text.starts_with(|c: char| c.is_ascii_alphanumeric())
            && text.chars().all(|c| c.is_ascii_alphanumeric() || "-_.".contains(c));
        if valid { Ok(Self(text)) } else { Err(InvalidName(text)) }
    }
}

impl FromStr for Name {
    type Err = InvalidName;

    fn from_str(text: &str) -> Result<Self, InvalidName> {
        text.to_owned().try_into()
    }
}

impl fmt::Display for Name {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.0)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_cannot_leave_its_folder_or_pose_as_a_flag() {
        for bad in ["", "..", "../x", "a/b", "a\\b", ".hidden", "-rf", "a b", &"x".repeat(101)] {
            assert!(bad.parse::<Name>().is_err(), "{bad:?} was accepted");
        }
        assert_eq!("cars_v1.2-b".parse::<Name>().unwrap().as_str(), "cars_v1.2-b");
    }
}
