//! A journal file, of which a crash may lose whatever was not synced.

#[derive(Debug, Default)]
pub(super) struct JournalDisk {
    pub(super) bytes: Vec<u8>,
    /// This many bytes survive a power cut.
    pub(super) synced: usize,
}

impl JournalDisk {
    pub(super) fn append(&mut self, lines: &[u8], sync: bool) {
        self.bytes.extend_from_slice(lines);
        if sync {
            self.synced = self.bytes.len();
        }
    }

    pub(super) fn truncate(&mut self, length: usize) {
        self.bytes.truncate(length);
        self.synced = self.synced.min(length);
    }

    /// Where the line around `offset` begins.
    pub(super) fn line_start(&self, offset: usize) -> usize {
        let mut before = self.bytes.iter().take(offset);
        let line_end = before.rposition(|byte| *byte == b'\n');
        line_end.map_or(0, |end| end + 1)
    }
}
