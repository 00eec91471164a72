//! The keys of all rows, packed into one text.

use std::fmt::{Display, Write};

#[derive(Default)]
pub(super) struct Keys {
    text: String,
    /// By row.
    ends: Vec<usize>,
    /// The rows in the order of their keys.
    sorted: Vec<u32>,
}

impl Keys {
    pub(super) fn push(&mut self, key: impl Display) {
        // Writing to a string cannot fail.
        let _ = write!(self.text, "{key}");
        self.ends.push(self.text.len());
    }

    /// Prepares [`Self::position`] and [`Self::repeats`], once all keys are there.
    pub(super) fn sort(&mut self) {
        let mut sorted: Vec<_> = (0..self.ends.len() as u32).collect();
        sorted.sort_by_key(|row| self.get(*row as usize));
        self.sorted = sorted;
        self.text.shrink_to_fit();
    }

    pub(super) fn get(&self, row: usize) -> &str {
        let start = row.checked_sub(1).map_or(0, |before| self.ends[before]);
        &self.text[start..self.ends[row]]
    }

    pub(super) fn position(&self, key: &str) -> Option<usize> {
        let found = (self.sorted).binary_search_by_key(&key, |row| self.get(*row as usize));
        Some(self.sorted[found.ok()?] as usize)
    }

    /// Each row whose key an earlier row has, with the first such row, in the sheet's order.
    pub(super) fn repeats(&self) -> Vec<(usize, usize)> {
        let is_same = |one: &u32, other: &u32| self.get(*one as usize) == self.get(*other as usize);
        let mut repeats: Vec<_> = (self.sorted.chunk_by(is_same))
            .flat_map(|rows| {
                rows[1..]
                    .iter()
                    .map(|row| (*row as usize, rows[0] as usize))
            })
            .collect();
        repeats.sort_unstable();
        repeats
    }
}
