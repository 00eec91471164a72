//! A batch in a few lines: its counts, the rows that need attention, and what to type next.

use std::collections::BTreeMap;
use std::fmt::{self, Display};

use stepgraph_engine::RowState;
use stepgraph_live::{Ledger, RowResult};

use crate::terminal::console;
use crate::terminal::progress::{counts_to_json, describe_counts};
use crate::terminal::text::{count_rows, escape_line, shell_quote};

const MAX_ROWS_OF_A_STATE: usize = 10;

pub(crate) struct Summary {
    /// What `status` and `cancel` take for this batch.
    arguments: String,
    /// How many pending rows `--limit` has held back.
    held: usize,
    /// Another process is working on the batch.
    is_running: bool,
    counts: BTreeMap<RowState, usize>,
    /// For each state, how many rows need attention, and a line for the first few.
    noted: BTreeMap<RowState, (usize, Vec<String>)>,
    first_keys: BTreeMap<RowState, String>,
    has_corrected_row: bool,
}

impl Summary {
    pub(crate) fn new(ledger: &Ledger, arguments: String, held: usize) -> Self {
        Self {
            arguments,
            held,
            is_running: ledger.is_running(),
            counts: BTreeMap::new(),
            noted: BTreeMap::new(),
            first_keys: BTreeMap::new(),
            has_corrected_row: false,
        }
    }

    pub(super) fn add(&mut self, row: &RowResult) {
        *self.counts.entry(row.state).or_default() += 1;
        (self.first_keys.entry(row.state)).or_insert_with(|| row.key.clone());
        self.has_corrected_row |=
            (row.state, row.run_state) == (RowState::Changed, RowState::Failed);
        let Some(error) = &row.error else { return };
        let (count, lines) = self.noted.entry(row.state).or_default();
        *count += 1;
        if lines.len() < MAX_ROWS_OF_A_STATE {
            let line = row.line.map(|line| format!(", line {line}"));
            let job = row.job_id.as_ref().map(|id| format!(", job {id}"));
            let (line, job) = (line.unwrap_or_default(), job.unwrap_or_default());
            lines.push(format!("row {}{line}{job}: {error}", row.key));
        }
    }

    /// Writes it to stderr.
    pub(crate) fn report(&self) {
        if !console::prints_events() {
            return console::message(self);
        }
        let (states, next) = (counts_to_json(&self.counts), self.next_steps());
        console::event("summary", [("states", states), ("next", next.into())]);
    }

    fn command(&self, subcommand: &str) -> String {
        format!("stepgraph {subcommand} {}", self.arguments)
    }

    fn count(&self, state: RowState) -> usize {
        self.counts.get(&state).copied().unwrap_or_default()
    }

    fn next_steps(&self) -> Vec<String> {
        if self.is_running {
            let cancel = self.command("cancel");
            return vec![format!("wait for the batch, or stop it with `{cancel}`")];
        }
        let mut steps = Vec::new();
        let first = |state| self.first_keys.get(&state);
        if let Some(key) = first(RowState::Unknown) {
            let adopt = shell_quote(&format!("{key}=REPLY_AS_JSON")).into_owned();
            steps.push(format!(
                "look up each row in doubt on its server; if its call ran, add --adopt={adopt} \
                 to the batch command, and if not, --resend={}",
                shell_quote(key)
            ));
        }
        let incomplete = self
            .noted
            .get(&RowState::Done)
            .map_or(0, |(count, _)| *count);
        if let count @ 1.. = self.count(RowState::Failed) + incomplete {
            let rows = count_rows(count);
            steps.push(format!(
                "add --retry-failed to the batch command to run {rows} again"
            ));
        }
        if self.has_corrected_row {
            steps.push("add --retry-failed to the batch command to run a failed row that you have corrected".into());
        }
        let restore = "restore the flags that a changed row had, or ";
        for (state, or) in [(RowState::Changed, restore), (RowState::Cancelled, "")] {
            steps.extend(first(state).map(|key| {
                let (key, state) = (shell_quote(key), state.name());
                format!("{or}add --redo={key} to the batch command to run a {state} row again")
            }));
        }
        let pending = self.count(RowState::Pending).saturating_sub(self.held);
        if let count @ 1.. = self.count(RowState::Running) + pending {
            let rows = count_rows(count);
            steps.push(format!("type the batch command again to go on with {rows}"));
        }
        if self.held > 0 {
            let rows = count_rows(self.held);
            steps.push(format!(
                "type the batch command without --limit to start the {rows} that it held back"
            ));
        }
        if steps.is_empty() {
            let status = self.command("status");
            steps.push(format!(
                "nothing is left to run; `{status} --format csv` prints the results"
            ));
        }
        steps
    }
}

impl Display for Summary {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (state, (count, lines)) in &self.noted {
            for line in lines {
                writeln!(out, "{}: {}", state.name(), escape_line(line))?;
            }
            if let more @ 1.. = count - lines.len() {
                let status = self.command("status");
                let (name, status) = (state.name(), escape_line(&status));
                writeln!(
                    out,
                    "{name}: {more} more, which `{status} --format table` shows"
                )?;
            }
        }
        match self.counts.values().sum() {
            0 => writeln!(out, "The sheet has no rows.")?,
            total => writeln!(
                out,
                "{}: {}",
                count_rows(total),
                describe_counts(&self.counts)
            )?,
        }
        (self.next_steps().iter()).try_for_each(|step| writeln!(out, "next: {}", escape_line(step)))
    }
}
