use proptest::prelude::*;

use super::*;

const MIB: u64 = 1 << 20;
const TAG: &str = "\"v1\"";
const STEP: Duration = Duration::from_millis(25);

#[derive(Debug, Default)]
struct Outcome {
    time: Duration,
    requests: usize,
    most_connections: usize,
}

/// Downloads `total` bytes from a server that takes `accepts` connections at a time. `rate` gives
/// the bytes a second of each, from their number and the time.
fn download(total: u64, max: usize, accepts: usize, rate: fn(u64, Duration) -> u64) -> Outcome {
    let mut parts = Parts::new(PartMap::after(0, total), TAG, max);
    let (mut open, mut outcome) = (vec![Parts::FIRST_CONNECTION], Outcome::default());
    while parts.missing_bytes() > 0 {
        outcome.most_connections = outcome.most_connections.max(open.len());
        let bytes = bytes_in(STEP, rate(open.len() as u64, outcome.time));
        outcome.time += STEP;
        open.retain(|connection| {
            parts.advance(*connection, bytes);
            parts.missing_of(*connection).is_some()
        });
        if (outcome.time.as_millis()).is_multiple_of(Parts::MEASURE_INTERVAL.as_millis()) {
            parts.measure(outcome.time);
        }
        let requests: Vec<_> = std::iter::from_fn(|| parts.next_request()).collect();
        for request in requests {
            outcome.requests += 1;
            if open.len() < accepts {
                parts.accept(&request);
                open.push(request.connection);
            } else {
                parts.fail(request.connection);
            }
        }
    }
    outcome
}

#[test]
fn a_cap_on_each_connection_is_met_with_all_that_are_allowed() {
    for max in [1, 2, 3, 8, 16] {
        let outcome = download(256 * MIB, max, usize::MAX, |_, _| 4 * MIB);
        let ideal = Duration::from_secs(64) / max as u32;
        assert_eq!(outcome.most_connections, max);
        assert!(outcome.time < ideal + STEP * 25, "{outcome:?}");
    }
}

#[test]
fn a_burst_at_the_start_does_not_hide_the_cap() {
    let rate = |_, time: Duration| if time.is_zero() { 160 * MIB } else { 4 * MIB };
    assert_eq!(download(32 * MIB, 8, 8, rate).most_connections, 8);
}

#[test]
fn a_full_line_gets_no_more_connections_than_prove_it_full() {
    let shared = download(256 * MIB, 8, 8, |open, _| 10 * MIB / open);
    assert_eq!((shared.most_connections, shared.requests), (2, 1));
    assert!(shared.time <= Duration::from_millis(25_600) + STEP);
    let roomy = download(256 * MIB, 8, 8, |open, _| (10 * MIB / open).min(4 * MIB));
    assert_eq!(roomy.most_connections, 4);
}

#[test]
fn a_fast_or_short_download_makes_no_second_request() {
    assert_eq!(download(4096 * MIB, 8, 8, |_, _| 200 * MIB).requests, 0);
    assert_eq!(download(12 * MIB, 8, 8, |_, _| 10 * MIB).requests, 0);
}

#[test]
fn a_server_that_refuses_is_not_asked_again_and_again() {
    let once = download(64 * MIB, 8, 1, |_, _| 4 * MIB);
    assert_eq!((once.requests, once.time.as_secs()), (1, 16));
    let three = download(64 * MIB, 8, 3, |_, _| 4 * MIB);
    assert_eq!((three.most_connections, three.time.as_secs()), (3, 5));
}

fn with_second_request() -> (Parts, PartRequest) {
    let mut parts = Parts::new(PartMap::after(0, 64 * MIB), TAG, 8);
    for interval in 1..=2 {
        parts.advance(Parts::FIRST_CONNECTION, MIB);
        parts.measure(Parts::MEASURE_INTERVAL * interval);
    }
    let request = parts.next_request().unwrap();
    (parts, request)
}

#[test]
fn only_the_requested_bytes_of_the_same_version_match() {
    let (parts, request) = with_second_request();
    for (range, total, validator, matches) in [
        (33..64, 64, TAG, true),
        (33..64, 64, "\"v2\"", false),
        (33..65, 65, TAG, false),
        (32..64, 64, TAG, false),
        (33..63, 64, TAG, false),
    ] {
        let response = PartResponse {
            range: range.start * MIB..range.end * MIB,
            total: total * MIB,
            validator,
        };
        assert_eq!(parts.matches(&request, &response), matches, "{response:?}");
    }
}

#[test]
fn a_response_that_comes_too_late_gets_no_part() {
    for bytes in [31 * MIB, 40 * MIB] {
        let (mut parts, request) = with_second_request();
        parts.advance(Parts::FIRST_CONNECTION, bytes);
        parts.accept(&request);
        assert_eq!(parts.missing_of(request.connection), None);
        assert_eq!(parts.map(), PartMap::after(2 * MIB + bytes, 64 * MIB));
    }
}

#[test]
fn a_cut_part_goes_to_another_connection_and_the_last_cut_ends_the_attempt() {
    let (mut parts, second) = with_second_request();
    parts.accept(&second);
    parts.advance(second.connection, MIB);
    parts.fail(second.connection);
    assert_eq!(parts.next_request(), None);

    parts.advance(Parts::FIRST_CONNECTION, 64 * MIB);
    let third = parts.next_request().unwrap();
    assert_eq!(third.range, 34 * MIB..64 * MIB);
    parts.fail(third.connection);
    assert_eq!((parts.next_request(), parts.connections()), (None, 0));
}

#[test]
fn a_whole_file_is_asked_for_its_last_byte() {
    let record = PartMap::after(9, 9).encode(TAG);
    assert_eq!(PartMap::decode(&record, 9, TAG), Some(PartMap::after(8, 9)));
}

proptest! {
    #![proptest_config(ProptestConfig {
        rng_seed: prop::test_runner::RngSeed::Fixed(1),
        ..ProptestConfig::default()
    })]

    #[test]
    fn a_record_is_read_back_unless_anything_about_it_has_changed(
        offsets in prop::collection::btree_set(0..1_u64 << 40, 2..=2 * Parts::MAX_CONNECTIONS),
        damaged in 0..PartMap::RECORD_BYTES,
    ) {
        let (offsets, total) = (Vec::from_iter(offsets), 1 << 40);
        let missing = offsets.as_chunks().0.iter().map(|[start, end]| *start..*end).collect();
        let map = PartMap { total, missing };
        let mut record = map.encode(TAG);
        prop_assert_eq!(record.len(), PartMap::RECORD_BYTES);
        prop_assert_eq!(PartMap::decode(&record, total, TAG), Some(map));
        prop_assert_eq!(PartMap::decode(&record, total + 1, TAG), None);
        prop_assert_eq!(PartMap::decode(&record, total, "\"v2\""), None);
        record[damaged] ^= 1;
        prop_assert_eq!(PartMap::decode(&record, total, TAG), None);
    }
}
