//! Spinners and bars on a terminal.

use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use indicatif::{MultiProgress, ProgressBar, ProgressDrawTarget, ProgressStyle};
use stepgraph_engine::{Notice, Plan};

use super::board::{Board, Gauge, Row};
use crate::terminal::text;

const FRAME: Duration = Duration::from_millis(100);
const MOST_ROWS: usize = 8;

/// The lines at the foot of a terminal. Anywhere else it does nothing, and costs nothing.
pub(crate) struct Screen {
    canvas: Option<Mutex<Canvas>>,
    /// Held while the user is being asked something.
    floor: smol::lock::Mutex<()>,
}

struct Canvas {
    board: Board,
    area: MultiProgress,
    /// In the order of the board's rows, each with its step's index.
    bars: Vec<(usize, ProgressBar)>,
    is_drawn: bool,
}

impl Screen {
    pub(crate) fn new() -> Self {
        let target = ProgressDrawTarget::stderr();
        let canvas = (!target.is_hidden()).then(|| Canvas {
            board: Board::default(),
            area: MultiProgress::with_draw_target(target),
            bars: Vec::new(),
            is_drawn: false,
        });
        Self {
            canvas: canvas.map(Mutex::new),
            floor: smol::lock::Mutex::new(()),
        }
    }

    pub(super) fn is_live(&self) -> bool {
        self.canvas.is_some()
    }

    fn canvas(&self) -> Option<MutexGuard<'_, Canvas>> {
        let canvas = self.canvas.as_ref()?;
        Some(canvas.lock().unwrap_or_else(PoisonError::into_inner))
    }

    pub(super) fn note(&self, notice: &Notice, plan: &Plan) {
        if let Some(mut canvas) = self.canvas() {
            canvas.board.note(notice, plan);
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

    /// Keeps the screen still during `dialogue`, and other dialogues waiting.
    pub(crate) async fn pause_for<T>(&self, dialogue: impl Future<Output = T>) -> T {
        let _floor = self.floor.lock().await;
        self.clear();
        dialogue.await
    }

    /// Draws frames until `work` is done.
    pub(crate) async fn draw_during<T>(&self, work: impl Future<Output = T>) -> T {
        if !self.is_live() {
            return work.await;
        }
        let frames = async {
            loop {
                smol::Timer::after(FRAME).await;
                if let (Some(_floor), Some(mut canvas)) = (self.floor.try_lock(), self.canvas()) {
                    canvas.draw();
                }
            }
        };
        let outcome = smol::future::or(work, frames).await;
        if let Some(mut canvas) = self.canvas() {
            canvas.board = Board::default();
            canvas.draw();
        }
        self.clear();
        outcome
    }
}

impl Canvas {
    fn draw(&mut self) {
        let rows: Vec<_> = self.board.rows().take(MOST_ROWS).collect();
        self.bars.retain(|(step, bar)| {
            let stays = rows.iter().any(|(shown, _)| shown == step);
            if !stays {
                self.area.remove(bar);
            }
            stays
        });
        for (place, (step, row)) in rows.into_iter().enumerate() {
            if self.bars.get(place).is_none_or(|(shown, _)| *shown != step) {
                let bar = ProgressBar::hidden().with_prefix(text::line(&row.name).into_owned());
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
    bar.set_message(text::line(&row.status).into_owned());
}
