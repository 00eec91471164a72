use std::num::NonZeroUsize;

use proptest::prelude::*;
use serde_json::Value;

use super::*;
use crate::packed::Packed;

/// What a submitter sends that has just seen `batch`, and starts every pending row.
fn submission(batch: &Rows, keys: &[String], jobs: usize) -> Submission {
    let order = |(index, key): (usize, &String)| {
        let row = batch.rows.get(key);
        row.is_none_or(Row::is_pending).then(|| Order {
            row: RowRef::InSheet(index),
            action: Action::Start,
            start: RowStart::New,
            version: row.map_or(0, |row| row.entry.version),
        })
    };
    let place = |(index, key): (usize, &String)| (key.clone(), index + 2, digest(key));
    Submission {
        header: Header {
            definition: Value::Null,
            key_column: None,
            identity_columns: Vec::new(),
            columns: Vec::new(),
            host: Value::Null,
        },
        revision: batch.revision,
        settings: Settings::default(),
        jobs: NonZeroUsize::new(jobs).unwrap(),
        max_failures: None,
        redo: BTreeSet::new(),
        sheet: keys.iter().enumerate().map(place).collect(),
        orders: keys.iter().enumerate().filter_map(order).collect(),
    }
}

fn digest(key: &str) -> String {
    crate::ids::hash(key)[..16].into()
}

fn keys(count: usize) -> Vec<String> {
    (0..count).map(|row| row.to_string()).collect()
}

fn turns(batch: &mut Rows) -> Vec<(String, Turn)> {
    let started = |(key, message)| match message {
        Outgoing::Start(turn) => Some((key, *turn)),
        Outgoing::Stop(_) => None,
    };
    batch
        .take_outgoing()
        .into_iter()
        .filter_map(started)
        .collect()
}

fn end(batch: &mut Rows, (key, turn): &(String, Turn), state: RowState) {
    batch.end_turn(TurnEnd {
        key: key.clone(),
        turn: turn.number,
        outcome: RowOutcome {
            state,
            has_started: true,
            ..RowOutcome::PENDING
        },
        digest: digest(key),
        refusal: None,
    });
}

fn continue_as_new(batch: Rows) -> Rows {
    let json = serde_json::to_string(&Packed(batch)).unwrap();
    let stored: Packed<Rows> = serde_json::from_str(&json).unwrap();
    stored.0.reloaded()
}

#[derive(Clone, Debug)]
enum Event {
    /// A submitter reads the batch, with a sheet of so many rows.
    Read(usize),
    /// The oldest of those submits.
    Submit,
    End(usize),
    ContinueAsNew,
}

fn event() -> impl Strategy<Value = Event> {
    prop_oneof![
        (1..=8usize).prop_map(Event::Read),
        Just(Event::Submit),
        (0..3usize).prop_map(Event::End),
        Just(Event::ContinueAsNew),
    ]
}

proptest! {
    #![proptest_config(ProptestConfig::with_cases(100))]

    #[test]
    fn racing_submitters_start_each_row_once_and_within_the_limit(
        events in prop::collection::vec(event(), 0..40),
    ) {
        let (mut batch, mut waiting) = (Rows::default(), VecDeque::new());
        let (mut open, mut started) = (Vec::new(), BTreeSet::new());
        let submits = vec![Event::Submit; events.len() + 1];
        let finish = [Event::Read(8)].into_iter().chain(submits).chain(vec![Event::End(0); 8]);
        for event in events.into_iter().chain(finish) {
            match event {
                Event::Read(rows) => waiting.push_back(submission(&batch, &keys(rows), 3)),
                Event::Submit => waiting.pop_front().map_or(Ok(()), |one| batch.submit(one)).unwrap(),
                Event::End(place) if place < open.len() => {
                    end(&mut batch, &open.remove(place), RowState::Done);
                }
                Event::End(_) => {}
                Event::ContinueAsNew => batch = continue_as_new(batch),
            }
            for turn in turns(&mut batch) {
                prop_assert!(started.insert(turn.0.clone()), "{} started twice", turn.0);
                open.push(turn);
            }
            prop_assert!(open.len() <= 3);
        }
        prop_assert_eq!((started.len(), batch.view(None).is_running), (8, false));
    }
}

#[test]
fn a_resend_from_two_submitters_happens_once() {
    let (mut batch, keys) = (Rows::default(), keys(1));
    batch.submit(submission(&batch, &keys, 1)).unwrap();
    let first = turns(&mut batch).remove(0);
    end(&mut batch, &first, RowState::Unknown);
    let resend = |batch: &Rows| Submission {
        orders: vec![Order {
            row: RowRef::InSheet(0),
            action: Action::Resend,
            start: RowStart::Open,
            version: batch.rows["0"].entry.version,
        }],
        ..submission(batch, &keys, 1)
    };
    let (early, late) = (resend(&batch), resend(&batch));
    batch.submit(early).unwrap();
    let second = turns(&mut batch).remove(0);
    assert_eq!(second.1.action, Action::Resend);
    end(&mut batch, &second, RowState::Unknown);
    batch.submit(late).unwrap();
    assert!(turns(&mut batch).is_empty());
}

#[test]
fn a_start_names_the_flags_of_the_submission_that_was_accepted() {
    let (mut batch, keys) = (Rows::default(), keys(2));
    batch.submit(submission(&batch, &keys, 1)).unwrap();
    let mut edited = submission(&batch, &keys, 1);
    edited.sheet[1].2 = "edited".into();
    batch.submit(edited).unwrap();
    let first = turns(&mut batch).remove(0);
    end(&mut batch, &first, RowState::Done);
    assert_eq!(
        (first.1.digest, &*turns(&mut batch)[0].1.digest),
        (digest("0"), "edited")
    );
}

#[test]
fn the_largest_batch_fits_a_payload() {
    let random = &mut fastrand::Rng::with_seed(1);
    let mut key = |_| {
        (0..MAX_KEY_BYTES / MAX_ROWS)
            .map(|_| random.alphanumeric())
            .collect()
    };
    let keys: Vec<String> = (0..MAX_ROWS).map(&mut key).collect();
    let mut batch = Rows::default();
    batch.submit(submission(&batch, &keys, 8)).unwrap();
    let bytes = serde_json::to_vec(&Packed(&batch)).unwrap().len();
    assert!(bytes < 1_700_000, "{bytes} leave no room for the command");
    let refusal = batch.submit(submission(&batch, &keys[8..], 8).with_row("one more"));
    assert!(refusal.unwrap_err().contains("20001 rows"));
}

impl Submission {
    fn with_row(mut self, key: &str) -> Self {
        self.sheet.push((key.into(), 0, String::new()));
        self
    }
}
