//! The key that lets a server drop a repeated call, or find its job.

use stepgraph_schema::model::{self, KeyPlace};

use super::Context;
use crate::calendar::{Calendar, Timestamp};
use crate::time::Millis;
use crate::{Failure, Request, random};

/// A call that is not safe to repeat, as it was sent.
pub(super) struct Submission {
    /// Without its key.
    pub(super) summary: String,
    /// The first attempt that may have run.
    pub(super) sent: Timestamp,
    key: String,
    /// Where the key went, which a reload may since have changed in the plan.
    places: Vec<KeyPlace>,
}

impl Submission {
    /// Puts the key into `request`. It is that of `earlier`, unless the call is another by now.
    pub(super) fn prepare(
        earlier: Option<Box<Self>>,
        is_in_doubt: bool,
        cx: &Context<'_>,
        call: &model::Call,
        request: &mut Request,
    ) -> Result<Box<Self>, Box<Failure>> {
        let (summary, now) = (request.summary(), cx.calendar.stamp(cx.now));
        let places = call.key_places();
        let submission = match earlier {
            Some(earlier) if is_in_doubt => earlier,
            Some(earlier) if earlier.summary == summary && earlier.places == places => {
                Box::new(Self {
                    sent: now,
                    ..*earlier
                })
            }
            _ => Box::new(Self {
                summary,
                sent: now,
                key: if places.is_empty() {
                    String::new()
                } else {
                    new_key(cx)
                },
                places,
            }),
        };
        for place in &submission.places {
            request.set_key(place, &submission.key, cx.scope.seed)?;
        }
        Ok(submission)
    }

    /// The key, if it was sent where `call` says.
    pub(super) fn key(&self, call: &model::Call) -> Option<&str> {
        (!self.places.is_empty() && self.places == call.key_places()).then_some(&self.key)
    }

    /// Whether the server would still drop a repeat.
    pub(super) fn is_deduplicated(
        &self,
        call: &model::Call,
        calendar: &Calendar,
        now: Millis,
    ) -> bool {
        let declared = call.idempotency_key.as_ref().zip(self.key(call));
        let age = calendar.age(self.sent, now);
        declared
            .zip(age)
            .is_some_and(|((key, _), age)| age < key.valid.into())
    }
}

/// A version 4 UUID that differs for each run, step, item and first attempt.
fn new_key(cx: &Context<'_>) -> String {
    let id = cx.id;
    let place = [
        id.index(),
        id.item().map_or(0, |item| item + 1),
        id.position(),
    ];
    let place = place.map(|part| part as u64);
    let bytes = random::public_bytes(
        cx.scope.seed,
        &[&place[..], &[cx.generation.into(), cx.attempts]].concat(),
    );
    uuid::Builder::from_random_bytes(bytes)
        .into_uuid()
        .to_string()
}
