//! How a classifier did on each class, and which classes it takes for each other.

use std::{cmp::Reverse, collections::BTreeMap};

use serde::Serialize;

const PAIRS: usize = 8;
/// The rows of a list that are in view,
const SHOWN: usize = 12;
/// and the most that it has once it is unfolded.
const LISTED: usize = 400;

/// How often each true class was given each answer.
#[derive(Default)]
pub struct Answers(BTreeMap<String, BTreeMap<String, u64>>);

#[derive(Clone, Copy, Serialize)]
pub(crate) struct Class<'a> {
    pub name: &'a str,
    right: u64,
    images: u64,
    pub accuracy: f64,
}

#[derive(Debug, PartialEq, Serialize)]
pub(crate) struct Pair<'a> {
    first: &'a str,
    second: &'a str,
    /// How often the first was taken for the second. It is the larger of the two.
    forth: u64,
    back: u64,
}

/// The head of a long list.
#[derive(Serialize)]
pub(crate) struct Listing<T> {
    shown: Vec<T>,
    folded: Vec<T>,
    left_out: usize,
}

impl<T> From<Vec<T>> for Listing<T> {
    fn from(mut shown: Vec<T>) -> Self {
        let left_out = shown.len().saturating_sub(LISTED);
        shown.truncate(LISTED);
        let folded = shown.split_off(shown.len().min(SHOWN));
        Self { shown, folded, left_out }
    }
}

impl Answers {
    pub fn add(&mut self, truth: &str, guess: &str) {
        *self.0.entry(truth.into()).or_default().entry(guess.into()).or_default() += 1;
    }

    fn count(&self, truth: &str, guess: &str) -> u64 {
        self.0.get(truth).and_then(|guesses| guesses.get(guess)).copied().unwrap_or(0)
    }

    pub(crate) fn class(&self, name: &str) -> Option<Class<'_>> {
        let (name, guesses) = self.0.get_key_value(name)?;
        let (right, images) = (self.count(name, name), guesses.values().sum());
        Some(Class { name, right, images, accuracy: right as f64 / images as f64 })
    }

    /// Those that were tested, weakest first.
    pub(crate) fn classes(&self) -> Vec<Class<'_>> {
        let mut classes = Vec::from_iter(self.0.keys().filter_map(|name| self.class(name)));
        classes.sort_by(|a, b| a.accuracy.total_cmp(&b.accuracy).then(b.images.cmp(&a.images)));
        classes
    }

    /// Those with the most mistakes in both directions together.
    pub(crate) fn pairs(&self) -> Vec<Pair<'_>> {
        let cells = self.0.iter().flat_map(|(first, guesses)| {
            guesses.iter().map(move |(second, &forth)| Pair {
                first,
                second,
                forth,
                back: self.count(second, first),
            })
        });
        // Keeps one direction of each pair, and no class with itself.
        let is_kept = |pair: &Pair| (pair.forth, pair.second) > (pair.back, pair.first);
        let mut pairs = Vec::from_iter(cells.filter(is_kept));
        pairs.sort_by_key(|pair| Reverse(pair.forth + pair.back));
        pairs.truncate(PAIRS);
        pairs
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_pair_counts_both_directions_once_and_classes_come_weakest_first() {
        let mut answers = Answers::default();
        for answer in "aa aa ab ba ba bb cd dc ce".split(' ') {
            answers.add(&answer[..1], &answer[1..]);
        }
        let pair = |first, second, forth, back| Pair { first, second, forth, back };
        let pairs = [pair("b", "a", 2, 1), pair("c", "d", 1, 1), pair("c", "e", 1, 0)];
        assert_eq!(answers.pairs(), pairs);
        let classes = answers.classes().into_iter().map(|c| (c.name, c.right, c.images));
        assert_eq!(Vec::from_iter(classes), [("c", 0, 2), ("d", 0, 1), ("b", 1, 3), ("a", 2, 3)]);
    }
}
