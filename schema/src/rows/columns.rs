//! Which column reaches which flag.

use std::collections::{BTreeMap, BTreeSet};

use super::header::normalize;
use super::placeholders::{Defaults, Template};
use super::report::Report;
use super::table::Table;
use crate::flags::{Flag, Flags};
use crate::text::{closest, listed, quoted, suggestion};

pub(super) struct Columns {
    /// The key column's normalised name and index.
    pub(super) key: Option<(String, usize)>,
    /// The columns that reach flags, sorted by name.
    pub(super) used: Vec<UsedColumn>,
    /// By the flag's index, the column of its name.
    pub(super) of_flags: Vec<Option<FlagColumn>>,
    /// By the name in a `{COLUMN}`.
    pub(super) of_placeholders: BTreeMap<String, usize>,
    secret: BTreeSet<usize>,
}

#[derive(Clone, Copy)]
pub(super) struct FlagColumn {
    pub(super) index: usize,
    /// The flag's default uses the cell, as `--prompt 'Draw {prompt}'` does, and so applies.
    pub(super) is_in_default: bool,
}

pub(super) struct UsedColumn {
    /// Normalised.
    pub(super) name: String,
    pub(super) index: usize,
    /// The index of the flag that it sets by its name.
    pub(super) flag: Option<usize>,
}

impl Columns {
    pub(super) fn new(
        table: &Table,
        flags: &Flags,
        defaults: &Defaults,
        key: Option<&str>,
        if_unset: &dyn Fn(&Flag) -> Option<String>,
        report: &mut Report,
    ) -> Self {
        let by_name: BTreeMap<_, _> = (table.columns())
            .map(|(index, name)| (normalize(name), index))
            .collect();
        let find = |name: &str| by_name.get(&normalize(name)).copied();
        let mut columns = Self {
            key: key.and_then(|key| Some((normalize(key), find(key)?))),
            used: Vec::new(),
            of_flags: vec![None; flags.all.len()],
            of_placeholders: (defaults.columns())
                .filter_map(|name| Some((name.to_owned(), find(name)?)))
                .collect(),
            secret: BTreeSet::new(),
        };
        if let Some(key) = key.filter(|_| columns.key.is_none()) {
            report.error(no_column(table, key, "--key"));
        }
        columns.check_placeholders(table, flags, defaults, report);
        columns.match_flags(table, flags, defaults, report);
        let in_placeholders: BTreeSet<_> = columns.of_placeholders.values().copied().collect();
        for (name, index) in by_name {
            let sets = |own: &Option<FlagColumn>| {
                own.is_some_and(|own| own.index == index && !own.is_in_default)
            };
            let flag = columns.of_flags.iter().position(sets);
            if flag.is_some() || in_placeholders.contains(&index) {
                columns.used.push(UsedColumn { name, index, flag });
            } else if columns.key_index() != Some(index) {
                columns.warn_of_near_miss(table.name(index), flags, report);
            }
        }
        columns.find_secrets(table, flags, defaults, report);
        columns.check_required(table, flags, defaults, if_unset, report);
        columns
    }

    pub(super) fn key_index(&self) -> Option<usize> {
        self.key.as_ref().map(|(_, index)| *index)
    }

    pub(super) fn is_secret(&self, column: usize) -> bool {
        self.secret.contains(&column)
    }

    /// The columns that keys are made from if there is no key column.
    pub(super) fn identity(&self) -> impl Iterator<Item = &UsedColumn> {
        (self.used.iter()).filter(|used| self.key.is_none() && !self.is_secret(used.index))
    }

    /// The columns that can reach the flag at `flag`, its own first.
    pub(super) fn reaching(&self, flag: usize, defaults: &Defaults) -> Vec<usize> {
        let own = self.of_flags[flag].filter(|own| !own.is_in_default);
        let in_default = self.in_templates(&defaults.flags[flag]);
        own.map(|own| own.index)
            .into_iter()
            .chain(in_default)
            .collect()
    }

    fn in_templates<'a>(
        &self,
        templates: impl IntoIterator<Item = &'a Template>,
    ) -> impl Iterator<Item = usize> {
        let names = templates.into_iter().flat_map(Template::columns);
        names.filter_map(|name| self.of_placeholders.get(name).copied())
    }

    fn check_placeholders(
        &self,
        table: &Table,
        flags: &Flags,
        defaults: &Defaults,
        report: &mut Report,
    ) {
        let of_flags = (flags.all.iter().zip(&defaults.flags)).flat_map(|(flag, all)| {
            all.iter()
                .map(move |one| (flag.to_string(), flag.secret, one))
        });
        let objects = defaults.objects.iter();
        let objects = objects.map(|(name, object)| (format!("--{name}"), false, object));
        for (user, is_secret, template) in of_flags.chain(objects) {
            let names = template.columns();
            for name in names.filter(|name| !self.of_placeholders.contains_key(*name)) {
                let missing = match is_secret {
                    true => format!("the {{COLUMN}} in {user} names no column"),
                    false => no_column(table, name, &user),
                };
                report.error(format!("{missing}\nto keep braces as text, double them"));
            }
        }
    }

    fn match_flags(
        &mut self,
        table: &Table,
        flags: &Flags,
        defaults: &Defaults,
        report: &mut Report,
    ) {
        let mut by_name = BTreeMap::<_, BTreeSet<_>>::new();
        for (index, flag) in flags.all.iter().enumerate() {
            for name in flag.names() {
                by_name.entry(normalize(name)).or_default().insert(index);
            }
        }
        for (index, name) in table.columns() {
            let Some(alike) = by_name.get(&normalize(name)) else {
                continue;
            };
            let only = alike.first().copied().filter(|_| alike.len() == 1);
            let Some(flag) = flags.index_of(name).or(only) else {
                let names = listed(alike.iter().map(|flag| flags.all[*flag].name.as_str()));
                let name = quoted(name);
                report.error(format!(
                    "the column {name} fits the flags {names}; spell it as one"
                ));
                continue;
            };
            let is_in_default = self
                .in_templates(&defaults.flags[flag])
                .any(|used| used == index);
            let column = FlagColumn {
                index,
                is_in_default,
            };
            if let Some(first) = self.of_flags[flag].replace(column) {
                let (first, second) = (quoted(table.name(first.index)), quoted(name));
                let flag = &flags.all[flag];
                report.error(format!(
                    "the columns {first} and {second} both set {flag}; rename one"
                ));
            }
        }
    }

    fn warn_of_near_miss(&self, name: &str, flags: &Flags, report: &mut Report) {
        let unset = || {
            let all = flags.all.iter().zip(&self.of_flags);
            all.filter(|(_, own)| own.is_none()).map(|(flag, _)| flag)
        };
        let by_parameter = unset().find(|flag| normalize(&flag.parameter) == normalize(name));
        let meant = by_parameter.map(|flag| flag.name.as_str());
        if let Some(meant) = meant.or_else(|| closest(name, unset().flat_map(Flag::names))) {
            let (name, meant) = (quoted(name), quoted(meant));
            report.warn(format!(
                "the column {name} sets no flag; did you mean {meant}?"
            ));
        }
    }

    /// A secret column must reach nothing that is stored or shown.
    fn find_secrets(
        &mut self,
        table: &Table,
        flags: &Flags,
        defaults: &Defaults,
        report: &mut Report,
    ) {
        let mut shown: Vec<_> = (self.key_index().iter())
            .map(|key| (*key, "--key".to_owned()))
            .collect();
        for (name, object) in &defaults.objects {
            shown.extend(
                self.in_templates([object])
                    .map(|column| (column, format!("--{name}"))),
            );
        }
        for (index, flag) in flags.all.iter().enumerate() {
            let reaching = self.reaching(index, defaults);
            if flag.secret {
                self.secret.extend(reaching);
            } else {
                shown.extend(
                    reaching
                        .into_iter()
                        .map(|column| (column, flag.to_string())),
                );
            }
        }
        for (column, user) in shown.iter().filter(|(column, _)| self.is_secret(*column)) {
            report.error(format!(
                "the column {} feeds a secret flag, so {user} cannot use it; use another column",
                quoted(table.name(*column))
            ));
        }
    }

    /// Says once what would otherwise be said of every row.
    fn check_required(
        &self,
        table: &Table,
        flags: &Flags,
        defaults: &Defaults,
        if_unset: &dyn Fn(&Flag) -> Option<String>,
        report: &mut Report,
    ) {
        let mut given = defaults.given.clone();
        given.take_declared_flags(flags, false);
        let names = || listed(table.columns().map(|(_, name)| name));
        let mut is_explained = false;
        for (index, flag) in flags.all.iter().enumerate() {
            let may_be_set = self.of_flags[index].is_some()
                || given.value(index).is_some()
                || !defaults.flags[index].is_empty()
                || !defaults.objects.is_empty();
            if let Some(mistake) = if_unset(flag).filter(|_| !may_be_set) {
                let name = quoted(&flag.name);
                report.error(format!(
                    "{mistake}, and no column is called {name}; there are {}",
                    names()
                ));
                is_explained = true;
            }
        }
        if self.used.is_empty() && self.key.is_none() && !is_explained {
            report.error(format!(
                "none of the columns {} sets a flag; name one like a flag, or use it in one as {{COLUMN}}",
                names()
            ));
        }
    }
}

fn no_column(table: &Table, name: &str, user: &str) -> String {
    let advice = suggestion(name, table.columns().map(|(_, name)| name)).unwrap_or_default();
    format!("there is no column {} for {user}; {advice}", quoted(name))
}
