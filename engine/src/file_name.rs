//! What a file in a directory is called. Real and simulated transports share these rules.

use percent_encoding::percent_decode_str;
use stepgraph_schema::text::is_unsafe;

use crate::{FileName, Target};

/// In bytes. File systems allow 255, and an item's index and a number may be added.
const MAX_NAME: usize = 220;
const MAX_EXTENSION: usize = 16;

impl Target {
    /// Whether `output` is a directory even if there is none of that name yet.
    pub fn names_directory(&self) -> bool {
        self.item.is_some() || self.output.ends_with('/')
    }

    /// Where to write instead if `output` is a file: an earlier step of the run has that one.
    pub fn beside_taken_file(&self) -> Option<Self> {
        let (folder, name) = self.output.rsplit_once('/').unwrap_or((".", &self.output));
        let name = FileName::Supplied(Self::numbered(name, self.rank));
        (self.rank > 0).then(|| Self {
            prefix: self.prefix.clone(),
            ..Self::new(format!("{folder}/"), name, None, self.key.clone())
        })
    }

    /// The safe name for a file that a server called `suggested` and offered at `url`.
    pub fn file_name(&self, suggested: Option<&str>, url: Option<&str>) -> String {
        let name = match &self.name {
            FileName::Chosen(name) => base_name(name),
            FileName::Supplied(name) => sanitized_name(name),
            FileName::Inferred(fallback) => suggested
                .and_then(sanitized_name)
                .or_else(|| sanitized_name(&last_segment(url?)?))
                .or_else(|| sanitized_name(fallback)),
        };
        let name = name.unwrap_or_else(|| "download".to_owned());
        let name = match (&self.name, self.item) {
            (FileName::Inferred(_), Some(item)) => format!("{item}-{name}"),
            _ => name,
        };
        // Made safe again: the whole may be too long, and a prefix can come from any program.
        let prefixed = |prefix| sanitized_name(&format!("{prefix}-{name}"));
        self.prefix.as_ref().and_then(prefixed).unwrap_or(name)
    }

    /// The path to report for `name` inside the directory `output`.
    pub fn path_of(&self, name: &str) -> String {
        let is_separated = self.output.is_empty() || self.output.ends_with('/');
        let separator = if is_separated { "" } else { "/" };
        format!("{}{separator}{name}", self.output)
    }

    /// `a.csv`, `a-1.csv`, `a-2.csv` for the numbers from 0: the names to try until one is free.
    pub fn numbered(name: &str, number: u64) -> String {
        let (stem, extension) = split_extension(name);
        match number {
            0 => name.to_owned(),
            _ => format!("{stem}-{number}{extension}"),
        }
    }
}

fn last_segment(url: &str) -> Option<String> {
    let (_, rest) = url.split(['?', '#']).next()?.split_once("://")?;
    let (_, segment) = rest.rsplit_once('/')?;
    Some(percent_decode_str(segment).decode_utf8_lossy().into_owned())
}

/// The last part of a path, short enough to be stored and safe to print.
fn base_name(path: &str) -> Option<String> {
    let name = path.rsplit(['/', '\\']).next()?.trim();
    let name = name.replace(is_unsafe, "_");
    if name.chars().all(|c| c == '.') {
        return None;
    }
    let (stem, extension) = split_extension(&name);
    let stem = stem.get(..stem.floor_char_boundary(MAX_NAME - extension.len()))?;
    Some(format!("{stem}{extension}"))
}

/// Also not hidden, and fit for the file systems of Windows, which any machine may mount.
fn sanitized_name(path: &str) -> Option<String> {
    let name = base_name(path)?.replace(['<', '>', ':', '"', '|', '?', '*'], "_");
    match name.trim_matches(|c: char| c == '.' || c.is_whitespace()) {
        "" => None,
        name if is_device(name) => Some(format!("_{name}")),
        name => Some(name.to_owned()),
    }
}

fn is_device(name: &str) -> bool {
    let stem = name.split('.').next().unwrap_or(name).to_ascii_lowercase();
    matches!(
        stem.as_bytes(),
        b"con"
            | b"prn"
            | b"aux"
            | b"nul"
            | [b'c', b'o', b'm', b'1'..=b'9']
            | [b'l', b'p', b't', b'1'..=b'9']
    )
}

/// The extension keeps its dot, and `.tar.gz` counts as one.
fn split_extension(name: &str) -> (&str, &str) {
    let is_extension = |&dot: &usize| dot > 0 && name.len() - dot <= MAX_EXTENSION;
    let archive = name.rfind(".tar.").filter(is_extension);
    let dot = archive.or(name.rfind('.').filter(is_extension));
    dot.and_then(|dot| name.split_at_checked(dot))
        .unwrap_or((name, ""))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn target(name: FileName, item: Option<usize>) -> Target {
        Target::new("out".into(), name, item, "k".into())
    }

    #[test]
    fn a_supplied_name_is_made_harmless() {
        for (given, safe) in [
            ("../x.txt", "x.txt"),
            ("/etc/passwd", "passwd"),
            ("C:\\a\\b.txt", "b.txt"),
            ("..", "download"),
            (". .bashrc", "bashrc"),
            ("a\nb\u{1b}\u{202e}.txt", "a_b__.txt"),
            ("NUL.txt", "_NUL.txt"),
            ("报告 12:30.xlsx", "报告 12_30.xlsx"),
        ] {
            let target = target(FileName::Supplied(given.into()), None);
            assert_eq!(target.file_name(None, None), safe);
        }
    }

    #[test]
    fn a_chosen_name_may_be_hidden() {
        let target = target(FileName::Chosen("a/.env".into()), None);
        assert_eq!(target.file_name(Some("other"), None), ".env");
    }

    #[test]
    fn a_name_is_inferred_from_the_first_source_that_has_one() {
        let target = target(FileName::Inferred("file.bin".into()), Some(7));
        let url = Some("https://h/x/a%20b.pdf?sig=c/d");
        assert_eq!(target.file_name(Some("s.txt"), url), "7-s.txt");
        assert_eq!(target.file_name(Some(".."), url), "7-a b.pdf");
        assert_eq!(target.file_name(None, Some("https://h?a/b")), "7-file.bin");
    }

    #[test]
    fn a_prefix_starts_the_name_and_keeps_it_short_and_inside_the_folder() {
        let mut target = target(FileName::Inferred("a.bin".into()), Some(7));
        target.prefix = Some("row".into());
        assert_eq!(target.file_name(None, None), "row-7-a.bin");
        let long = target.file_name(Some(&format!("{}.mp4", "x".repeat(300))), None);
        assert!(long.len() == MAX_NAME && long.starts_with("row-7-x") && long.ends_with(".mp4"));
        target.prefix = Some("../up".into());
        assert_eq!(target.file_name(None, None), "up-7-a.bin");
    }

    #[test]
    fn a_number_goes_before_the_extension() {
        assert_eq!(Target::numbered("a.csv", 0), "a.csv");
        assert_eq!(Target::numbered("a.b.csv", 2), "a.b-2.csv");
        assert_eq!(Target::numbered("a.tar.gz", 1), "a-1.tar.gz");
        assert_eq!(Target::numbered("a", 1), "a-1");
    }

    proptest! {
        #![proptest_config(ProptestConfig {
            rng_seed: prop::test_runner::RngSeed::Fixed(1),
            ..ProptestConfig::default()
        })]

        #[test]
        fn any_text_gives_one_visible_name(text in "([./\\\\ a\\x00]|é{1,90}){0,12}") {
            let target = target(FileName::Inferred(String::new()), None);
            let name = Target::numbered(&target.file_name(Some(&text), None), u64::MAX);
            prop_assert!(name.len() <= 255 && !name.starts_with('.'));
            prop_assert!(!name.contains(['/', '\\', '\0']));
        }
    }
}
