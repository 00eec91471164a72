//! Checks every row before the first is sent, and gives each its key and digest.

use std::collections::{BTreeMap, HashMap};
use std::fmt::Write;
use std::io;
use std::time::{Duration, SystemTime};

use super::binder::Binder;
use super::cell::{self, Expected};
use super::identity::{self, HASH_DIGITS, Hasher};
use super::keys::Keys;
use super::paths::Outputs;
use super::report::Report;
use super::table::{Cell, Format, Kind, Table, cell_in};
use crate::flags::{FlagKind, Given};
use crate::text::quoted;
use crate::{Host, Inputs};

/// Gives the keys, and the digests one after the other. They are usable if `report` gets no error.
pub(super) fn check_rows(
    table: &Table,
    binder: &Binder,
    host: &dyn Host,
    report: &mut Report,
) -> (Keys, String) {
    let mut check = Check {
        table,
        binder,
        host: FixedClock {
            host,
            has_clock: host.now().is_some(),
        },
        report,
        expected: expectations(table, binder),
        outputs: Outputs::new(&binder.command),
        keys: Keys::default(),
        digests: String::with_capacity(table.len() * HASH_DIGITS),
        by_hash: HashMap::new(),
        equal_rows: Tally::default(),
        unset_rows: Tally::default(),
    };
    let mut cells = Vec::new();
    for row in 0..table.len() {
        cells.clear();
        cells.extend(table.cells(row));
        check.check_row(row, &cells);
    }
    check.finish()
}

struct Check<'a> {
    table: &'a Table,
    binder: &'a Binder,
    host: FixedClock<'a>,
    report: &'a mut Report,
    /// For the key column and each that reaches a flag.
    expected: BTreeMap<usize, Expected>,
    outputs: Outputs<'a>,
    keys: Keys,
    digests: String,
    /// Without a key column: the first row with each hash, and how many have it.
    by_hash: HashMap<u64, (u32, u32)>,
    equal_rows: Tally<(usize, usize)>,
    unset_rows: Tally<usize>,
}

/// How often something was found, and where first.
#[derive(Default)]
struct Tally<T> {
    first: Option<T>,
    count: usize,
}

impl<T> Tally<T> {
    fn add(&mut self, place: T) {
        self.first.get_or_insert(place);
        self.count += 1;
    }

    fn and_others(&self) -> String {
        match self.count {
            0 | 1 => String::new(),
            count => format!(" ({count} such rows in all)"),
        }
    }
}

impl Check<'_> {
    fn check_row(&mut self, row: usize, cells: &[Cell<'_>]) {
        let columns = &self.binder.columns;
        let mut hash = None;
        let mut digest = 0;
        if self.check_cells(row, cells) {
            let given_row = self.binder.give(cells);
            let key = (columns.key.is_none()).then(|| self.hash_cells(cells, &given_row.given));
            let extra = given_row.given.extra.clone();
            match self.binder.bind_hashed(given_row, &self.host) {
                Ok(inputs) => {
                    (hash, digest) = (key, identity::digest(&inputs, &extra));
                    self.claim_outputs(row, &inputs);
                }
                Err(mistakes) => mistakes
                    .iter()
                    .for_each(|text| self.refuse(row, cells, text)),
            }
        }
        // Writing to a string cannot fail.
        let _ = write!(self.digests, "{digest:016x}");
        if !(columns.used.iter()).any(|used| cell_in(cells, used.index).is_some()) {
            self.unset_rows.add(row);
        }
        match (columns.key_index(), hash) {
            (Some(column), _) => self.push_cell_key(row, column, cell_in(cells, column)),
            (None, Some(hash)) => self.push_hash_key(row, cells, hash),
            (None, None) => self.keys.push(""),
        }
    }

    /// Whether no cell that matters is damaged or ambiguous.
    fn check_cells(&mut self, row: usize, cells: &[Cell<'_>]) -> bool {
        let mut is_sound = true;
        for cell in cells {
            let expected = self.expected.get(&cell.column);
            if let Some(damage) = expected.and_then(|expected| cell::find_damage(*cell, *expected))
            {
                let value = match self.binder.columns.is_secret(cell.column) {
                    true => "the cell".to_owned(),
                    false => quoted(cell.text),
                };
                let message = format_args!("{value} {damage}");
                self.report
                    .row_error(self.table, row, &[cell.column], message);
                is_sound = false;
            }
        }
        is_sound
    }

    /// Reports a mistake of binding, with the columns that its flag was set from.
    fn refuse(&mut self, row: usize, cells: &[Cell<'_>], mistake: &str) {
        let subject = mistake.split(' ').next().unwrap_or_default();
        let mut flags = self.binder.command.flags().iter();
        let flag = flags.position(|flag| flag.to_string() == subject);
        let columns = flag
            .map(|flag| self.sources(flag, cells))
            .unwrap_or_default();
        self.report.row_error(self.table, row, &columns, mistake);
    }

    fn sources(&self, flag: usize, cells: &[Cell<'_>]) -> Vec<usize> {
        let Binder {
            columns, defaults, ..
        } = self.binder;
        match columns.of_flags[flag] {
            Some(own) if !own.is_in_default && cell_in(cells, own.index).is_some() => {
                vec![own.index]
            }
            _ => columns.reaching(flag, defaults),
        }
    }

    fn claim_outputs(&mut self, row: usize, inputs: &Inputs) {
        for position in 0..self.outputs.flags.len() {
            let (index, flag) = self.outputs.flags[position];
            let Some(path) = inputs.flags.get(&flag.name).and_then(|path| path.as_str()) else {
                continue;
            };
            let Err(first) = self.outputs.claim(path, row, self.host.host) else {
                continue;
            };
            let file = if flag.secret {
                "a file".into()
            } else {
                quoted(path)
            };
            let message = format!(
                "{flag} names {file}, which {} writes too (ignoring case); give each row a file \
                 of its own, as in 'out/{{COLUMN}}.ext', or name a folder, as in out/",
                self.table.place(first)
            );
            let columns = self.sources(index, &self.table.cells(row).collect::<Vec<_>>());
            self.report.row_error(self.table, row, &columns, message);
        }
    }

    fn hash_cells(&self, cells: &[Cell<'_>], given: &Given) -> u64 {
        let mut hasher = Hasher::for_key();
        for column in self.binder.columns.identity() {
            let Some(cell) = cell_in(cells, column.index) else {
                continue;
            };
            hasher.name(&column.name);
            let flags = self.binder.command.flags();
            match column
                .flag
                .and_then(|flag| Some((&flags[flag], given.value(flag)?)))
            {
                Some((flag, value)) => hasher.value(&flag.parsed(value)),
                None => match cell.to_container() {
                    Some(value) => hasher.value(&value),
                    None => hasher.text(cell.text),
                },
            }
        }
        hasher.finish()
    }

    fn push_cell_key(&mut self, row: usize, column: usize, cell: Option<Cell<'_>>) {
        let mistake = match cell {
            None => Some("the key is empty; give every row one"),
            Some(cell) if cell.kind == Kind::Json && cell.text.starts_with(['[', '{']) => {
                Some("the key is a list or an object; use a text or a number")
            }
            Some(_) => None,
        };
        if let Some(mistake) = mistake {
            self.report.row_error(self.table, row, &[column], mistake);
        }
        self.keys
            .push(identity::canonical(cell.map_or("", |cell| cell.text)));
    }

    /// Only rows that are interchangeable may be numbered, since sorting swaps their numbers.
    fn push_hash_key(&mut self, row: usize, cells: &[Cell<'_>], hash: u64) {
        let (first, count) = self.by_hash.entry(hash).or_insert((row as u32, 0));
        *count += 1;
        let (first, count) = (*first as usize, *count);
        if count == 1 {
            return self.keys.push(format_args!("{hash:016x}"));
        }
        self.keys.push(format_args!("{hash:016x}-{count}"));
        let digest = |row: usize| &self.digests[row * HASH_DIGITS..][..HASH_DIGITS];
        let secrets = |cells: &mut dyn Iterator<Item = Cell<'_>>| {
            let secret = cells.filter(|cell| self.binder.columns.is_secret(cell.column));
            BTreeMap::from_iter(secret.map(|cell| (cell.column, cell.text.to_owned())))
        };
        let difference = if digest(row) != digest(first) {
            "how a value is written"
        } else if secrets(&mut cells.iter().copied()) != secrets(&mut self.table.cells(first)) {
            "a secret cell, which is never stored"
        } else {
            return self.equal_rows.add((row, first));
        };
        let message = format!(
            "it differs from {} only in {difference}; give --key with a column that tells them apart",
            self.table.place(first)
        );
        self.report.row_error(self.table, row, &[], message);
    }

    fn finish(mut self) -> (Keys, String) {
        let table = self.table;
        self.keys.sort();
        if let Some(column) = self.binder.columns.key_index() {
            let repeats = self.keys.repeats().into_iter();
            for (row, first) in repeats.filter(|(row, _)| !self.keys.get(*row).is_empty()) {
                let (key, first) = (quoted(self.keys.get(row)), table.place(first));
                let message = format_args!("{first} has the key {key} too; give each row its own");
                self.report.row_error(table, row, &[column], message);
            }
        }
        if let Some((row, first)) = self.equal_rows.first {
            let (row, first) = (table.place(row), table.place(first));
            self.report.warn(format!(
                "{row} sets the same flags as {first}{}; each is a job of its own",
                self.equal_rows.and_others()
            ));
        }
        if let Some(row) = self.unset_rows.first {
            let (row, others) = (table.place(row), self.unset_rows.and_others());
            self.report.warn(format!(
                "{row} sets no flag{others}, so it runs with the defaults"
            ));
        }
        if table.len() == 0 {
            self.report.warn("there is no row below the header");
        }
        (self.keys, self.digests)
    }
}

fn expectations(table: &Table, binder: &Binder) -> BTreeMap<usize, Expected> {
    let Binder {
        columns, defaults, ..
    } = binder;
    let used = columns.used.iter().map(|used| used.index);
    let expect = |column| {
        let mut flags = binder.command.flags().iter().enumerate();
        let is_whole_value = |flag: usize| {
            columns.of_flags[flag].is_some_and(|own| own.index == column && !own.is_in_default)
                || (defaults.flags[flag].iter())
                    .filter_map(|template| template.only_column())
                    .any(|name| columns.of_placeholders.get(name) == Some(&column))
        };
        let flag = flags.find(|(index, _)| is_whole_value(*index));
        let kind = flag.map_or(FlagKind::Text, |(_, flag)| flag.text_kind());
        let shows_point = |row| {
            (table.cells(row))
                .any(|cell| cell.column == column && cell::shows_decimal_point(cell.text))
        };
        Expected {
            kind,
            identifies: columns.key_index() == Some(column)
                || columns.identity().any(|used| used.index == column),
            // Where the comma marks decimals, spreadsheets do not use it as the delimiter.
            has_decimal_points: kind == FlagKind::Number
                && (table.format == Format::Delimited(b',') || (0..table.len()).any(shows_point)),
        }
    };
    let all = used.chain(columns.key_index());
    all.map(|column| (column, expect(column))).collect()
}

/// Keeps the time out of digests, also where `mapsTo` passes it on to another flag.
struct FixedClock<'a> {
    host: &'a dyn Host,
    has_clock: bool,
}

impl Host for FixedClock<'_> {
    fn var(&self, name: &str) -> Option<String> {
        self.host.var(name)
    }

    fn read(&self, path: &str) -> io::Result<Vec<u8>> {
        self.host.read(path)
    }

    fn now(&self) -> Option<(SystemTime, i32)> {
        let time = SystemTime::UNIX_EPOCH + Duration::from_secs(2_000_000_000);
        self.has_clock.then_some((time, 0))
    }
}
