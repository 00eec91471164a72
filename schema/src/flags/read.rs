//! From a command's `flags` to [`Flags`].

use serde_json::Value;

use super::{Flag, FlagKind, Flags, RESERVED, RuntimeDefault, Transform};
use crate::Diagnostics;
use crate::json::{Entry, Fields, Kind, Node, Unknown};
use crate::text::{is_unsafe, kebab_case, quoted};

#[rustfmt::skip]
pub(crate) const FLAG_FIELDS: &[&str] = &[
    "alias", "aliases", "shorthand", "description", "hidden", "type", "required", "positional",
    "positionalIndex", "default", "envDefault", "runtimeDefault", "omitWhen", "mapsTo",
    "pipelineLocal", "transform", "transformArgs", "secret",
];

const RUNTIME_DEFAULTS: [(&str, RuntimeDefault); 2] = [
    ("$now", RuntimeDefault::Now),
    ("$today", RuntimeDefault::Today),
];

impl Flags {
    /// Reads the flags and constraints among a command's `fields`.
    pub(crate) fn read(command: &Fields<'_>, report: &mut Diagnostics) -> Self {
        let mut flags = Self::default();
        let mut written = Vec::new();
        for entry in command.map("flags", report) {
            let Some(fields) = entry.value.fields(FLAG_FIELDS, Unknown::Warn, report) else {
                continue;
            };
            let flag = read_flag(&entry, &fields, report);
            let names = [Some(&flag.name), flag.long.as_ref()];
            if let Some(name) = names
                .into_iter()
                .flatten()
                .find(|name| flags.named(name).is_some())
            {
                report
                    .error(entry.key, format!("two flags are called {}", quoted(name)))
                    .help("give one of them another `alias`");
                continue;
            }
            let index = flags.all.len();
            flags.by_name.extend(
                names
                    .into_iter()
                    .flatten()
                    .map(|name| (name.clone(), index)),
            );
            flags.all.push(flag);
            written.push(fields);
        }
        flags.add_other_names(&written, report);
        flags.read_constraints(command, report);
        flags.body_wrapper = command.word("bodyWrapper", report);
        flags
    }

    /// Aliases and shorthands come last, so that none takes a flag's own name.
    fn add_other_names(&mut self, written: &[Fields<'_>], report: &mut Diagnostics) {
        let mut shorts = std::collections::BTreeSet::new();
        for (index, (flag, fields)) in self.all.iter_mut().zip(written).enumerate() {
            for node in fields
                .get("aliases")
                .map(Node::one_or_many)
                .unwrap_or_default()
            {
                let Some(alias) = node.word(report).map(without_dashes) else {
                    continue;
                };
                match self.by_name.get(&alias) {
                    Some(owner) if *owner == index => {}
                    None if is_typeable(&alias) && !RESERVED.contains(&&*alias) => {
                        self.by_name.insert(alias.clone(), index);
                        flag.aliases.push(alias);
                    }
                    _ => report
                        .warning(
                            node,
                            format!("the alias {} is not available", quoted(&alias)),
                        )
                        .help("it is ignored; choose one that no other flag or option has"),
                }
            }
            let Some(node) = fields.filled("shorthand") else {
                continue;
            };
            let letter = node
                .scalar(report)
                .and_then(|text| without_dashes(text.into()).parse().ok());
            flag.short =
                letter.filter(|letter: &char| letter.is_alphanumeric() && shorts.insert(*letter));
            if flag.short.is_none() {
                report
                    .warning(node, "this shorthand is ignored")
                    .help("choose one letter that no other flag of the command has");
            }
        }
    }
}

fn read_flag(entry: &Entry<'_>, fields: &Fields<'_>, report: &mut Diagnostics) -> Flag {
    let alias = fields.word("alias", report).map(without_dashes);
    let has_long = alias.is_some() || fields.filled("aliases").is_some();
    let positional = fields.is_on("positional", report);
    let name = alias.unwrap_or_else(|| kebab_case(&entry.name));
    let at = fields.filled("alias").unwrap_or(entry.key);
    let long = (has_long || !positional).then(|| long_name(&name, at, report));
    let index = fields
        .get("positionalIndex")
        .and_then(|node| node.count(0, report));
    let omit = [("zero", true), ("empty", false), ("never", false)];
    let mut flag = Flag {
        kind: lenient_choice(fields, "type", &FlagKind::NAMED, report).unwrap_or(FlagKind::Text),
        description: fields.word("description", report).unwrap_or_default(),
        required: fields.is_on("required", report),
        default: None,
        env_default: fields.word("envDefault", report),
        secret: fields.is_on("secret", report),
        hidden: fields.is_on("hidden", report),
        output: false,
        uploads: false,
        parameter: entry.name.to_string(),
        aliases: Vec::new(),
        short: None,
        position: positional.then(|| index.unwrap_or(0)),
        runtime_default: lenient_choice(fields, "runtimeDefault", &RUNTIME_DEFAULTS, report),
        local: fields.is_on("pipelineLocal", report),
        maps_to: fields.word("mapsTo", report),
        omit_zero: lenient_choice(fields, "omitWhen", &omit, report) == Some(true),
        transform: Transform::read(fields, report),
        name,
        long,
    };
    flag.default = read_default(&flag, fields, report);
    let has_fallback = flag.default.is_some() || flag.runtime_default.is_some();
    flag.required |= flag.long.is_none() && !has_fallback;
    flag
}

fn long_name(name: &str, at: Node<'_>, report: &mut Diagnostics) -> String {
    if !is_typeable(name) {
        report
            .error(at, format!("{} cannot be a flag's name", quoted(name)))
            .help("set an `alias` without spaces or `=`");
    } else if RESERVED.contains(&name) {
        report
            .warning(at, format!("`--{name}` is always stepgraph's own option"))
            .help(format!(
                "this flag is typed as `--flag-{name}`; or give it another `alias`"
            ));
        return format!("flag-{name}");
    }
    name.to_owned()
}

fn read_default(flag: &Flag, fields: &Fields<'_>, report: &mut Diagnostics) -> Option<Value> {
    let node = fields.get("default").filter(|node| node.raw() != "\"\"")?;
    let converted = match node.kind() {
        // As written, since serde_json may spell a number another way.
        Kind::Number if flag.kind == FlagKind::Text => Ok(node.raw().into()),
        Kind::Text => flag.kind.parse(&node.text(report)?),
        _ => flag.accept(node.value(report)),
    };
    if let Err(wanted) = &converted {
        report
            .error(node, format!("the default of {flag} is not {wanted}"))
            .help("change the default, or the flag's `type`");
    } else if flag.required && !node.is_blank() {
        report
            .warning(
                node,
                format!("{flag} is required, so its default is never used"),
            )
            .help("remove `required` or `default`");
    } else if flag.env_default.is_some() && !flag.required {
        report
            .warning(
                node,
                format!("the `default` of {flag} always overrides its `envDefault`"),
            )
            .help("remove one of the two");
    }
    converted.ok().filter(|_| !flag.required)
}

/// Catalogues hold names that only other programs know, so an unknown one is only a warning.
pub(super) fn lenient_choice<T: Clone>(
    fields: &Fields<'_>,
    field: &str,
    choices: &[(&str, T)],
    report: &mut Diagnostics,
) -> Option<T> {
    let word = fields.word(field, report)?;
    let chosen = choices
        .iter()
        .find(|(name, _)| name.eq_ignore_ascii_case(&word));
    if chosen.is_none() {
        report
            .run_warning(
                fields.get(field)?,
                format!("the unknown `{field}` {} is ignored", quoted(&word)),
            )
            .suggest(&word, choices.iter().map(|(name, _)| *name));
    }
    chosen.map(|(_, value)| value.clone())
}

pub(super) fn without_dashes(name: String) -> String {
    name.trim_start_matches('-').to_owned()
}

fn is_typeable(name: &str) -> bool {
    let unfit = |letter: char| letter == '=' || letter.is_whitespace() || is_unsafe(letter);
    !name.is_empty() && !name.contains(unfit)
}
