//! Keeps text from being run as a formula when a CSV is opened in a spreadsheet.

use std::borrow::Cow;

/// Puts an apostrophe before text that a spreadsheet would evaluate or a reader would trim.
pub fn escape(text: &str) -> Cow<'_, str> {
    if needs_escape(text) { format!("'{text}").into() } else { text.into() }
}

/// Undoes [`escape`], and leaves other apostrophes alone.
pub fn unescape(cell: &str) -> &str {
    cell.strip_prefix('\'').filter(|text| needs_escape(text)).unwrap_or(cell)
}

fn needs_escape(text: &str) -> bool {
    text.trim_start_matches('\'').starts_with(|c: char| "=+-@".contains(c) || c.is_whitespace())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_text_comes_back_and_none_is_left_as_a_formula() {
        for text in ["=1+1", "+x", "-2", "@a", "\t=1", "'=1", "''@", "'Tis", "'", "a=b", ""] {
            assert_eq!(unescape(&escape(text)), text);
            assert!(!escape(text).starts_with(['=', '+', '-', '@', '\t']));
        }
        assert_eq!(escape("'Tis"), "'Tis");
    }
}
