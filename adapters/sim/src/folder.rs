//! The names that files would get in a folder that starts empty.

use std::collections::BTreeMap;

use stepgraph_engine::{FileName, Target};

#[derive(Debug, Default)]
pub(crate) struct Folder {
    /// For each path in use, the number to try first when it is wanted again.
    taken: BTreeMap<String, u64>,
    /// By [`Target::key`], so that a step's second attempt does not collide with its first.
    given: BTreeMap<String, String>,
}

impl Folder {
    pub(crate) fn place(
        &mut self,
        target: &Target,
        offered: Option<&str>,
        url: Option<&str>,
    ) -> String {
        if !target.names_directory() {
            return match target.beside_taken_file() {
                Some(beside) => self.place(&beside, None, None),
                None => target.output.clone(),
            };
        }
        if let Some(path) = self.given.get(&target.key) {
            return path.clone();
        }
        let name = target.file_name(offered, url);
        let wanted = target.path_of(&name);
        let mut number = self.taken.get(&wanted).copied().unwrap_or_default();
        let mut path = wanted.clone();
        while self.taken.contains_key(&path) && !matches!(target.name, FileName::Chosen(_)) {
            number += 1;
            path = target.path_of(&Target::numbered(&name, number));
        }
        self.taken.insert(path.clone(), 0);
        self.taken.insert(wanted, number);
        self.given.insert(target.key.clone(), path.clone());
        path
    }
}
