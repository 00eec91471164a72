//! The check on a report with exit 0: each file is on the disk, whole and once.

use std::collections::{BTreeMap, BTreeSet};

use stepgraph_engine::Report;

use super::Judge;
use crate::explore::invariant::{Checked, Invariant};
use crate::explore::output_disk::OutputDisk;

impl Judge<'_> {
    /// `has_secret` tells the paths that the report has to mask.
    pub(in crate::explore) fn check_files(
        &self,
        disk: &OutputDisk,
        report: &Report,
        has_secret: impl Fn(&str) -> bool,
    ) -> Checked {
        let fail = |detail: String| Invariant::WholeFiles.fail(detail);
        let listed: BTreeSet<_> = report.files.iter().collect();
        let mut paths = BTreeMap::new();
        for (path, file) in &disk.files {
            let step = file.step;
            if paths.insert(step, path).is_some() {
                return fail(format!("step {step} saved its file twice"));
            }
            if let Some(flaw) = file.flaw {
                return fail(format!("the file of step {step} {flaw}"));
            }
            if self.announced.done.contains(&step) && !listed.contains(path) && !has_secret(path) {
                return fail(format!("the file of step {step} is not in the report"));
            }
        }
        paths.retain(|step, _| self.announced.done.contains(step));
        if paths.len() != report.files.len() {
            let (listed, saved) = (report.files.len(), paths.len());
            return fail(format!(
                "the report has {listed} files, and the disk {saved}"
            ));
        }
        let expects_all = self.follows_baseline && report.other_failures.is_empty();
        let missing = self.baseline.files.keys().find(|step| {
            !paths.contains_key(step) && (expects_all || self.announced.done.contains(step))
        });
        missing.map_or(Ok(()), |step| fail(format!("step {step} has no file")))
    }
}
