//! The names that files would get in a folder that starts empty.

use std::collections::BTreeMap;

use stepgraph_engine::{FileName, Target};

#[derive(Clone, Debug, Default)]
pub(crate) struct OutputFolder {
    /// For each path in use, the next number to try as a suffix.
    taken: BTreeMap<String, u64>,
    /// By [`Target::key`], so that a step's second attempt does not collide with its first.
    assigned: BTreeMap<String, String>,
}

impl OutputFolder {
    pub(crate) fn assign_path(
        &mut self,
        target: &Target,
        offered: Option<&str>,
        url: Option<&str>,
    ) -> String {
        if !target.names_directory() {
            return match target.beside_taken_file() {
                Some(beside) => self.assign_path(&beside, None, None),
                None => target.output.clone(),
            };
        }
        if let Some(path) = self.assigned.get(&target.key) {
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
        if self.taken.insert(path.clone(), 0).is_some() {
            // The file that was there is replaced, so its step can no longer go back to it.
            self.assigned.retain(|_, earlier| *earlier != path);
        }
        self.taken.insert(wanted, number);
        self.assigned.insert(target.key.clone(), path.clone());
        path
    }
}
