//! Spinners and bars on a terminal.

use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use indicatif::{MultiProgress, ProgressBar, ProgressDrawTarget, ProgressStyle};
use stepgraph_engine::{Notice, Plan};

use super::active_steps::{ActiveSteps, Gauge, Row};
use crate::terminal::{console, text, trace};

const FRAME_INTERVAL: Duration = Duration::from_millis(100);
const MAX_ROWS: usize = 8;

/// The progress lines at the bottom of a terminal. Anywhere else it does nothing, and costs nothing.
pub(crate) struct Screen {
    canvas: Option<Mutex<Canvas>>,
    /// Held while the user is being asked something.
    prompt_lock: smol::lock::Mutex<()>,
}

struct Canvas {
    steps: ActiveSteps,
    area: MultiProgress,
    /// In the order of the rows of `steps`, each with its step's index.
    bars: Vec<(usize, ProgressBar)>,
    is_drawn: bool,
}

impl Screen {
    pub(crate) fn new() -> Self {
        let target = ProgressDrawTarget::stderr();
        let is_log = trace::is_enabled() || console::prints_events();
        let canvas = (!target.is_hidden() && !is_log).then(|| Canvas {
            steps: ActiveSteps::default(),
            area: MultiProgress::with_draw_target(target),
            bars: Vec::new(),
            is_drawn: false,
        });
        Self {
            canvas: canvas.map(Mutex::new),
            prompt_lock: smol::lock::Mutex::new(()),
        }
    }

    pub(super) fn is_terminal(&self) -> bool {
        self.canvas.is_some()
    }

    fn canvas(&self) -> Option<MutexGuard<'_, Canvas>> {
        let canvas = self.canvas.as_ref()?;
        Some(canvas.lock().unwrap_or_else(PoisonError::into_inner))
    }

    pub(super) fn update(&self, notice: &Notice, plan: &Plan) {
        if let Some(mut canvas) = self.canvas() {
            canvas.steps.update(notice, plan);
        }
    }

    pub(super) fn show_batch(&self, row: Row) {
        if let Some(mut canvas) = self.canvas() {
            canvas.steps.set_only(row);
        }
    }

    /// Makes room for a line of text. The next frame draws below it.
    pub(crate) fn clear(&self) {
        if let Some(mut canvas) = self.canvas()
            && std::mem::take(&mut canvas.is_drawn)
        {
            let _ = canvas.area.clear();
        }
    }

    /// Stops drawing while `prompt` runs. Prompts take turns.
    pub(crate) async fn pause_for<T>(&self, prompt: impl Future<Output = T>) -> T {
        let _guard = self.prompt_lock.lock().await;
        self.clear();
        prompt.await
    }

    /// Draws frames until `work` is done.
    pub(crate) async fn draw_during<T>(&self, work: impl Future<Output = T>) -> T {
        if !self.is_terminal() {
            return work.await;
        }
        let frames = async {
            loop {
                smol::Timer::after(FRAME_INTERVAL).await;
                if let (Some(_guard), Some(mut canvas)) =
                    (self.prompt_lock.try_lock(), self.canvas())
                {
                    canvas.draw();
                }
            }
        };
        let outcome = smol::future::or(work, frames).await;
        if let Some(mut canvas) = self.canvas() {
            canvas.steps = ActiveSteps::default();
            canvas.draw();
        }
        self.clear();
        outcome
    }
}

impl Canvas {
    fn draw(&mut self) {
        let rows: Vec<_> = self.steps.rows().take(MAX_ROWS).collect();
        self.bars.retain(|(step, bar)| {
            let stays = rows.iter().any(|(shown, _)| shown == step);
            if !stays {
                self.area.remove(bar);
            }
            stays
        });
        for (place, (step, row)) in rows.into_iter().enumerate() {
            if self.bars.get(place).is_none_or(|(shown, _)| *shown != step) {
                let bar =
                    ProgressBar::hidden().with_prefix(text::escape_line(&row.name).into_owned());
                self.bars
                    .insert(place, (step, self.area.insert(place, bar)));
            }
            paint(&self.bars[place].1, row);
        }
        self.is_drawn = true;
    }
}

fn paint(bar: &ProgressBar, row: &Row) {
    let (detail, position, length) = match row.gauge {
        Gauge::None => ("", 0, None),
        Gauge::Bytes {
            received,
            total: None,
        } => ("{bytes} {bytes_per_sec} ", received, None),
        Gauge::Bytes { received, total } => (
            "{bar:16} {bytes}/{total_bytes} {bytes_per_sec} ",
            received,
            total,
        ),
        Gauge::Items { done, total } => ("{bar:16} {pos}/{len} ", done, Some(total)),
    };
    let template = format!("{{spinner}} {{prefix}} {{elapsed}}  {detail}{{wide_msg}}");
    if let Ok(style) = ProgressStyle::with_template(&template) {
        bar.set_style(style);
    }
    bar.update(|state| {
        state.set_len(length.unwrap_or(u64::MAX));
        state.set_pos(position);
    });
    bar.set_message(text::escape_line(&row.status).into_owned());
}
