//! JSON Lines, or a JSON list of objects.

use std::collections::HashMap;
use std::fmt;

use serde::Deserializer as _;
use serde::de::{Error, MapAccess, SeqAccess, Visitor};
use serde_json::Deserializer;
use serde_json::value::RawValue;

use crate::rows::header::normalize;
use crate::rows::table::{Format, Kind, Table};
use crate::text::quoted;

pub(super) fn starts_like_rows(text: &str) -> bool {
    let mut letters = text.chars().filter(|letter| !letter.is_whitespace());
    matches!(
        (letters.next(), letters.next()),
        (Some('{'), Some('"' | '}')) | (Some('['), Some('{' | ']'))
    )
}

pub(super) fn read(text: &str) -> Result<Table, String> {
    let is_list = text.trim_start().starts_with('[');
    let mut reader = Reader {
        table: Table::new(Format::Json { is_list }),
        rest: text,
        line: 1,
        columns: HashMap::new(),
        last_objects: Vec::new(),
        objects: 0,
        refusal: None,
    };
    let mut json = Deserializer::from_str(text);
    let result = if is_list {
        (json.deserialize_seq(List(&mut reader))).and_then(|()| json.end())
    } else {
        json.into_iter().try_for_each(|row| reader.read_row(row?))
    };
    match (reader.refusal, result) {
        (Some(refusal), _) => Err(refusal),
        (None, Err(error)) => Err(format!("it is not valid JSON: {error}")),
        (None, Ok(())) => Ok(reader.table),
    }
}

struct Reader<'a> {
    table: Table,
    /// The text from the start of the current row, which is on `line`.
    rest: &'a str,
    line: usize,
    /// By normalised name.
    columns: HashMap<String, usize>,
    /// For each column, the number of the last object that had it.
    last_objects: Vec<usize>,
    objects: usize,
    /// Why reading stopped, if the JSON itself is valid.
    refusal: Option<String>,
}

impl<'a> Reader<'a> {
    fn read_row<E: Error>(&mut self, row: &'a RawValue) -> Result<(), E> {
        let offset = row.get().as_ptr().addr() - self.rest.as_ptr().addr();
        let (before, rest) = self.rest.split_at(offset);
        self.line += before.matches('\n').count();
        self.rest = rest;
        self.objects += 1;
        let line = self.line;
        if !row.get().starts_with('{') {
            let advice = "write each row as an object, such as {\"prompt\": \"a cat\"}";
            return Err(self.refuse(format!(
                "line {line} has a row that is not an object; {advice}"
            )));
        }
        if let Err(error) = Deserializer::from_str(row.get()).deserialize_map(Object(self)) {
            return Err(self.refuse(format!("line {line}: {error} of the row")));
        }
        (self.table.end_row(line, 0)).map_err(|cause| self.refuse(cause))
    }

    fn read_cell(&mut self, name: &str, value: &str) -> Result<(), String> {
        let (line, next) = (self.line, self.columns.len());
        let column = *self.columns.entry(normalize(name)).or_insert(next);
        if column == next {
            let name = Some(name.trim()).filter(|name| !name.is_empty());
            self.table
                .names
                .push(name.unwrap_or("(no name)").to_owned());
            self.last_objects.push(0);
        }
        if std::mem::replace(&mut self.last_objects[column], self.objects) == self.objects {
            let name = quoted(name);
            return Err(format!("line {line} has {name} twice; remove one"));
        }
        match value {
            "null" => self.table.push_cell(column, Kind::Json, ""),
            _ if value.starts_with('"') => {
                let text: String = serde_json::from_str(value)
                    .map_err(|error| format!("line {line}, column {}: {error}", quoted(name)))?;
                self.table.push_cell(column, Kind::JsonString, &text)
            }
            _ => self.table.push_cell(column, Kind::Json, value),
        }
    }

    fn refuse<E: Error>(&mut self, cause: String) -> E {
        E::custom(self.refusal.get_or_insert(cause))
    }
}

struct List<'r, 'a>(&'r mut Reader<'a>);

impl<'a> Visitor<'a> for List<'_, 'a> {
    type Value = ();

    fn expecting(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("a list of rows")
    }

    fn visit_seq<A: SeqAccess<'a>>(self, mut rows: A) -> Result<(), A::Error> {
        while let Some(row) = rows.next_element()? {
            self.0.read_row(row)?;
        }
        Ok(())
    }
}

struct Object<'r, 'a>(&'r mut Reader<'a>);

impl<'a> Visitor<'a> for Object<'_, 'a> {
    type Value = ();

    fn expecting(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("a row")
    }

    fn visit_map<A: MapAccess<'a>>(self, mut cells: A) -> Result<(), A::Error> {
        while let Some((name, value)) = cells.next_entry::<String, &RawValue>()? {
            (self.0.read_cell(&name, value.get())).map_err(|cause| self.0.refuse(cause))?;
        }
        Ok(())
    }
}
