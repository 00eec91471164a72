//! What the user sees while a batch is under way.

use std::collections::{BTreeMap, HashSet, VecDeque};
use std::fmt::Display;
use std::io;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use indicatif::HumanDuration;
use serde_json::Value;
use smol::Timer;
use stepgraph_engine::{Notice, RowState, Update};
use stepgraph_live::{BatchNotice, BatchPreview};

use super::active_steps::{Gauge, Row};
use super::{Screen, events};
use crate::terminal::signals::Signals;
use crate::terminal::{console, text};

const REFRESH_INTERVAL: Duration = Duration::from_millis(250);
const LOG_INTERVAL: Duration = Duration::from_secs(10);
/// The summary has the others.
const MAX_MESSAGES: usize = 10;
/// The rate is that of this many latest rows, so that it follows a server that slows down.
const RATE_WINDOW: usize = 1000;

type Counts = BTreeMap<RowState, usize>;

/// Turns a batch's notices into a bar on a terminal, and into a line now and then elsewhere.
pub(crate) struct BatchReporter<'a> {
    screen: &'a Screen,
    signals: &'a Signals,
    /// How many rows this execution runs.
    total: usize,
    state: Mutex<State>,
}

struct State {
    counts: Counts,
    ended: usize,
    /// The start, and then the moments at which the latest rows ended.
    ends: VecDeque<Instant>,
    messages: HashSet<String>,
}

/// For instance "120 done, 8 running".
pub(crate) fn describe_counts(counts: &Counts) -> String {
    let describe = |state: &RowState| {
        let count = counts.get(state).filter(|count| **count > 0)?;
        Some(format!("{count} {}", state.name()))
    };
    let parts: Vec<_> = RowState::ALL.iter().filter_map(describe).collect();
    parts.join(", ")
}

pub(crate) fn counts_to_json(counts: &Counts) -> Value {
    let count = |state: &RowState| (state.name(), counts.get(state).copied().unwrap_or(0));
    RowState::ALL.iter().map(count).collect()
}

impl<'a> BatchReporter<'a> {
    pub(crate) fn new(screen: &'a Screen, signals: &'a Signals, preview: &BatchPreview) -> Self {
        Self {
            screen,
            signals,
            total: preview.starts + preview.continues + preview.retries,
            state: Mutex::new(State {
                counts: preview.counts.clone(),
                ended: 0,
                ends: [Instant::now()].into(),
                messages: HashSet::new(),
            }),
        }
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub(crate) fn notice(&self, notice: &BatchNotice<'_>) {
        match *notice {
            BatchNotice::Started { counts, .. } => self.state().counts.clone_from(counts),
            BatchNotice::Step { key, notice, .. } => self.step(key, notice),
            BatchNotice::Ended {
                key,
                state,
                job_id,
                error,
                counts,
                ..
            } => {
                self.state().end_row(counts);
                if self.can_print_event() {
                    let (row, state) = (("row", key.into()), ("state", state.name().into()));
                    let (job, error) = (("jobId", job_id.into()), ("error", error.into()));
                    console::event("row", [row, state, job, error]);
                } else if let Some(error) = error {
                    self.warn(format_args!("row {key}: {error}"));
                }
            }
            _ => {}
        }
    }

    fn step(&self, key: &str, notice: &Notice) {
        if self.can_print_event() {
            events::print(notice, Some(key));
        } else if let Notice::Progress { update, .. } = notice
            && let Update::Warning(warning) = update
        {
            self.warn(warning);
        }
    }

    fn can_print_event(&self) -> bool {
        console::prints_events() && self.signals.wait_until_writable(io::stderr())
    }

    fn warn(&self, warning: impl Display) {
        let (messages, warning) = (&mut self.state().messages, warning.to_string());
        if messages.len() < MAX_MESSAGES && messages.insert(warning.clone()) {
            self.print_line(format_args!("warning: {warning}"));
        }
    }

    pub(crate) fn print_line(&self, line: impl Display) {
        self.screen.clear();
        if self.signals.wait_until_writable(io::stderr()) {
            console::message(text::escape_line(&line.to_string()));
        }
    }

    /// Shows the progress until `work` is done.
    pub(crate) async fn show_during<T>(&self, work: impl Future<Output = T>) -> T {
        let refresh = async {
            let mut logged = Counts::new();
            loop {
                if self.screen.is_terminal() {
                    self.screen.show_batch(self.bar());
                    Timer::after(REFRESH_INTERVAL).await;
                } else {
                    Timer::after(LOG_INTERVAL).await;
                    self.log(&mut logged);
                }
            }
        };
        (self.screen.draw_during(smol::future::or(work, refresh))).await
    }

    fn bar(&self) -> Row {
        let state = self.state();
        Row {
            name: "rows".into(),
            status: state.describe(self.total),
            gauge: Gauge::Items {
                done: state.ended as u64,
                total: self.total as u64,
            },
        }
    }

    fn log(&self, logged: &mut Counts) {
        let state = self.state();
        if state.counts == *logged {
            return;
        }
        logged.clone_from(&state.counts);
        match self.can_print_event() {
            true => console::event("progress", [("states", counts_to_json(logged))]),
            false => self.print_line(format_args!("progress: {}", state.describe(self.total))),
        }
    }
}

impl State {
    fn end_row(&mut self, counts: &Counts) {
        self.counts.clone_from(counts);
        self.ended += 1;
        self.ends.push_back(Instant::now());
        if self.ends.len() > RATE_WINDOW {
            self.ends.pop_front();
        }
    }

    fn describe(&self, total: usize) -> String {
        let counts = describe_counts(&self.counts);
        let Some(first) = self.ends.front().filter(|_| self.ended > 0) else {
            return counts;
        };
        let rate = (self.ends.len() - 1) as f64 / first.elapsed().as_secs_f64();
        let left = total.saturating_sub(self.ended) as f64 / rate;
        let left = HumanDuration(Duration::try_from_secs_f64(left).unwrap_or_default());
        let rate = match rate {
            1.0.. => format!("{rate:.1}/s"),
            0.02.. => format!("{:.1}/min", rate * 60.0),
            _ => format!("{:.1}/h", rate * 3600.0),
        };
        format!("{left:#} left at {rate}; {counts}")
    }
}
