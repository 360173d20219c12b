//! Tests of the shutdown state machine, on virtual time.

use std::time::Duration;

use proptest::prelude::*;

use super::phases::{Action, Event, Phase, Shutdown, Snapshot};
use crate::exit::Exit;
use crate::pace::Time;
use crate::pace::tests::{ms, seeded};
use crate::sys::Signal;

const STREAM: Snapshot =
    Snapshot { writer_has_records: false, running_jobs: None, has_failed_jobs: false };
const JOBS: Snapshot = Snapshot { running_jobs: Some(2), ..STREAM };
const CTRL_C: Event = Event::Signal(Signal::INT);
const TERM: Event = Event::Signal(Signal::TERM);
const READER_ENDED: Event = Event::ReaderEnded(Exit::Success);
const WRITER_ENDED: Event = Event::WriterEnded(Exit::Success);
const SAVED: Event = Event::Saved(Exit::Success);

/// Feeds each of `events` to the state machine at its time in milliseconds, with the ticks that the
/// machine asks for. Returns the time at which each action was first requested, and the last phase.
fn play(seen: Snapshot, events: &[(u64, Event)]) -> (Vec<(i64, Action)>, Phase) {
    play_on(Shutdown::new(None), seen, events)
}

fn play_on(
    mut shutdown: Shutdown,
    seen: Snapshot,
    events: &[(u64, Event)],
) -> (Vec<(i64, Action)>, Phase) {
    let mut actions = Vec::new();
    let mut events = events.iter().map(|&(at, event)| (ms(at), event)).peekable();
    let mut tick_at = None::<Time>;
    while let Some((now, event)) = events
        .next_if(|&(at, _)| tick_at.is_none_or(|tick_at| at <= tick_at))
        .or(tick_at.filter(|&at| at < ms(10_000)).map(|at| (at, Event::Tick)))
    {
        for action in shutdown.step(event, seen, now) {
            if actions.iter().all(|&(_, earlier)| earlier != action) {
                actions.push((now.0 / 1_000_000, action));
            }
        }
        tick_at = shutdown.tick_at(now);
    }
    (actions, shutdown.phase)
}

fn time_of(action: Action, actions: &[(i64, Action)]) -> Option<i64> {
    actions.iter().find(|&&(_, other)| other == action).map(|&(at, _)| at)
}

#[test]
fn a_reader_that_leaves_with_the_last_record_has_not_cut_us_short() {
    for (writer_ends, exit) in [(10, Exit::Success), (30, Exit::BrokenPipe)] {
        let ending = [WRITER_ENDED, Event::WriterCleanedUp, SAVED, Event::Reported];
        let start = [(0, READER_ENDED), (0, Event::StdoutClosed)];
        let events = [&start[..], &ending.map(|event| (writer_ends, event))].concat();
        assert_eq!(play(STREAM, &events).1, Phase::Ended(exit));
    }
}

#[test]
fn nothing_is_saved_while_a_turn_may_still_be_written() {
    let events =
        [(0, CTRL_C), (1, READER_ENDED), (5000, WRITER_ENDED), (5000, Event::WriterCleanedUp)];
    let (writing, _) = play(Snapshot { writer_has_records: true, ..STREAM }, &events);
    assert_eq!(time_of(Action::Save, &writing), Some(5000));
    let (in_a_frozen_store, _) = play(STREAM, &events);
    assert_eq!(time_of(Action::Save, &in_a_frozen_store), Some(101));
}

#[test]
fn one_signal_lets_jobs_finish_even_if_it_comes_twice_at_once() {
    let (actions, phase) =
        play(JOBS, &[(0, CTRL_C), (1, READER_ENDED), (1, Event::WriterCleanedUp), (2, CTRL_C)]);
    assert_eq!(phase, Phase::AwaitingJobs);
    assert_eq!(time_of(Action::SayWaiting { jobs: 2, after_ctrl_c: true }, &actions), Some(1));
}

#[test]
fn a_closed_stdout_ends_the_jobs_unless_a_signal_came_with_it() {
    let closed = [(0, Event::StdoutClosed), (0, READER_ENDED)];
    assert!(time_of(Action::TerminateJobs, &play(JOBS, &closed).0).is_some());
    assert_eq!(play(JOBS, &[&closed[..], &[(5, CTRL_C)]].concat()).1, Phase::AwaitingJobs);
}

#[test]
fn a_second_signal_or_a_hangup_ends_the_jobs_and_still_saves() {
    for last in [CTRL_C, Event::Signal(Signal::HUP)] {
        let events = [(0, CTRL_C), (1, READER_ENDED), (500, last), (1600, Event::JobsEnded)];
        let (actions, phase) = play(JOBS, &events);
        let expected = [Action::TerminateJobs, Action::InterruptJobOutput, Action::Save];
        assert_eq!(expected.map(|action| time_of(action, &actions)), [500, 1500, 1600].map(Some));
        assert_eq!(phase, Phase::Saving { notice_at: None });
    }
}

#[test]
fn a_signal_does_not_cut_off_final_messages_that_are_merely_slow() {
    let mut shutdown = Shutdown::new(None);
    for event in [TERM, READER_ENDED, Event::WriterCleanedUp, SAVED] {
        shutdown.step(event, STREAM, ms(0));
    }
    shutdown.step(Event::Tick, STREAM, ms(900));
    assert!(matches!(shutdown.phase, Phase::Reporting { .. }));
    shutdown.step(Event::Tick, STREAM, ms(1000));
    assert_eq!(shutdown.phase, Phase::Ended(Exit::By(Signal::TERM)));
}

#[test]
fn only_a_slow_save_is_announced() {
    for (saved_at, notice_at) in [(1000, None), (5000, Some(2000))] {
        let events = [(0, TERM), (0, READER_ENDED), (0, Event::WriterCleanedUp), (saved_at, SAVED)];
        assert_eq!(time_of(Action::SayStillSaving, &play(STREAM, &events).0), notice_at);
    }
}

#[test]
fn the_gravest_cause_sets_the_exit_status() {
    let (failed, overflowed) = (Snapshot { has_failed_jobs: true, ..JOBS }, Exit::OverLimit);
    for (reader, writer, exit) in [
        (Exit::Success, Exit::Success, Exit::JobsFailed),
        (Exit::Success, Exit::WaitTooLong, Exit::JobsFailed),
        (overflowed, Exit::Success, overflowed),
        (overflowed, Exit::Failure, Exit::Failure),
    ] {
        let ends = [Event::ReaderEnded(reader), Event::WriterEnded(writer)];
        let events =
            [&ends[..], &[Event::WriterCleanedUp, Event::JobsEnded, SAVED, Event::Reported]]
                .concat();
        let events: Vec<_> = events.into_iter().map(|event| (0, event)).collect();
        assert_eq!(play(failed, &events).1, Phase::Ended(exit));
    }
}

fn draining() -> Shutdown {
    Shutdown::new(Some(Duration::from_secs(3)))
}

#[test]
fn a_drain_that_empties_the_bucket_ends_as_the_input_would() {
    let ending = [READER_ENDED, WRITER_ENDED, Event::WriterCleanedUp, SAVED, Event::Reported];
    let events = [&[(0, TERM)][..], &ending.map(|event| (2000, event))].concat();
    assert_eq!(play_on(draining(), STREAM, &events).1, Phase::Ended(Exit::Success));
}

#[test]
fn a_drain_is_cut_short_as_by_a_first_signal() {
    for (events, stops_at) in [
        ([(0, TERM), (1, TERM)], 3000),
        ([(0, TERM), (700, TERM)], 700),
        ([(0, TERM), (1, CTRL_C)], 1),
        ([(0, CTRL_C), (1, TERM)], 0),
        ([(0, TERM), (700, Event::StdoutClosed)], 720),
    ] {
        let events = [&events[..], &[(4000, READER_ENDED)]].concat();
        let (actions, phase) = play_on(draining(), JOBS, &events);
        assert_eq!(time_of(Action::StopBucket, &actions), Some(stops_at), "{events:?}");
        assert_eq!(phase, Phase::AwaitingJobs, "{events:?}");
    }
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn signals_end_the_run_whichever_parts_are_blocked(
        has_jobs in any::<bool>(), writer_has_records in any::<bool>(),
        answers in prop::sample::subsequence(vec![READER_ENDED, WRITER_ENDED, Event::WriterCleanedUp], 0..=3),
    ) {
        let seen = Snapshot { writer_has_records, ..if has_jobs { JOBS } else { STREAM } };
        let answers = answers.into_iter().map(|event| (1, event));
        let signals = [(100, CTRL_C), (5000, CTRL_C)];
        let events: Vec<_> = [(0, CTRL_C)].into_iter().chain(answers).chain(signals).collect();
        prop_assert_eq!(play(seen, &events).1, Phase::Ended(Exit::By(Signal::INT)));
    }
}
