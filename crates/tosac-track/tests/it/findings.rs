use tosac_track::Timestamp;
use tosac_track::config::Config;
use tosac_track::findings::{self, Acknowledgement, Conflict, Finding, Kind};
use tosac_track::store::{Measurement, Store};

use super::{review, run};

/// A database that gains one run each night, with the benchmarks `b0`, `b1` and so on.
struct Nightly {
    store: Store,
    day: usize,
}

impl Nightly {
    /// Twenty quiet nights at 100.
    fn new(benchmarks: usize) -> Self {
        let mut nightly = Self { store: Store::in_memory().unwrap(), day: 0 };
        for day in 0..20 {
            nightly.night(&vec![100.0 + (day % 3) as f64 / 2.0; benchmarks]);
        }
        nightly
    }

    fn night(&mut self, values: &[f64]) -> Vec<Finding> {
        let results =
            values.iter().enumerate().map(|(index, &it)| Measurement::timed(format!("b{index}"), vec![it]));
        self.store.record(&[run(self.day, results.collect())]).unwrap();
        self.day += 1;
        self.findings("", self.day - 1)
    }

    fn findings(&mut self, settings: &str, day: usize) -> Vec<Finding> {
        review(&mut self.store, settings, day).testbeds.remove(0).findings
    }

    fn acknowledge(&mut self, findings: &[Finding], note: &str) -> anyhow::Result<()> {
        let seen: Vec<_> = findings.iter().map(Finding::seen).collect();
        let acknowledgement = Acknowledgement { date: Timestamp::UNIX_EPOCH, note: note.to_owned() };
        self.store.write(|db| findings::acknowledge(db, &seen, Some(&acknowledgement)))
    }
}

/// Each finding's run, benchmark and note, or "open".
fn states(findings: &[Finding]) -> Vec<String> {
    let state = |it: &Finding| {
        let note = it.acknowledged.as_ref().map_or("open", |it| &it.note);
        format!("{} {} {note}{}", it.position, it.benchmark, if it.withdrawn { " withdrawn" } else { "" })
    };
    findings.iter().map(state).collect()
}

#[test]
fn a_step_that_is_confirmed_in_an_acknowledged_run_is_open_and_known_that_night() {
    let mut nightly = Nightly::new(2);
    let first = nightly.night(&[150.0, 110.0]);
    nightly.acknowledge(&first, "meant").unwrap();
    assert_eq!(states(&nightly.night(&[150.0, 110.0])), ["20 b0 meant"]);
    // Someone who looks with other settings changes nothing for the rest.
    assert_eq!(nightly.findings("threshold = 5", 21).len(), 2);
    let findings = nightly.night(&[150.0, 110.0]);
    assert_eq!(states(&findings), ["20 b0 meant", "20 b1 open"]);
    assert_eq!([findings[0].known, findings[1].known], [20, 22].map(|day| run(day, Vec::new()).date));
}

#[test]
fn an_acknowledged_spike_keeps_its_note_and_covers_for_no_later_step() {
    let mut nightly = Nightly::new(1);
    let spike = nightly.night(&[130.0]);
    nightly.acknowledge(&spike, "noise").unwrap();
    nightly.night(&[100.0]);
    nightly.night(&[100.0]);
    assert_eq!(states(&nightly.night(&[130.0])), ["20 b0 noise withdrawn", "23 b0 open"]);
}

#[test]
fn a_change_that_hovers_at_the_threshold_is_one_finding() {
    let mut nightly = Nightly::new(1);
    let ids = [122.0, 118.0, 122.0, 119.0, 121.0]
        .map(|value| nightly.night(&[value]).iter().map(|it| it.id).collect::<Vec<_>>());
    assert_eq!(ids, [[1]; 5]);
}

#[test]
fn a_stale_view_cannot_overwrite_a_note() {
    let mut nightly = Nightly::new(1);
    let seen = nightly.night(&[150.0]);
    nightly.acknowledge(&seen, "mine").unwrap();
    assert!(nightly.acknowledge(&seen, "theirs").unwrap_err().is::<Conflict>());
    assert_eq!(states(&nightly.findings("", 20)), ["20 b0 mine"]);
}

#[test]
fn a_note_outlives_the_removal_of_its_run() {
    let mut nightly = Nightly::new(1);
    let findings = [150.0; 5].map(|value| nightly.night(&[value]));
    nightly.acknowledge(&findings[4], "meant").unwrap();
    assert!(nightly.store.write(|db| findings::remove_run(db, &Config::default(), 21)).unwrap());
    assert_eq!(states(&nightly.findings("", 24)), ["20 b0 meant"]);
}

#[test]
fn a_wave_leaves_its_note_to_the_machine_event_that_it_was() {
    let mut nightly = Nightly::new(6);
    let wave = nightly.night(&[200.0; 6]);
    nightly.acknowledge(&wave, "fan").unwrap();
    for _ in 0..2 {
        let findings = nightly.night(&[100.0; 6]);
        assert_eq!((states(&findings), findings[0].kind), (vec!["20  fan".to_owned()], Kind::MachineEvent));
    }
}

#[test]
fn a_nightly_that_stops_is_one_finding_until_it_resumes() {
    let mut nightly = Nightly::new(1);
    assert!(nightly.findings("", 20).is_empty());
    assert!(nightly.findings("max_silence = inf", 30).is_empty());
    assert!(nightly.findings("", 200).is_empty(), "an archive has not stopped");
    let [first, later] = [21, 200].map(|day| nightly.findings("", day).remove(0));
    assert_eq!((first.summary.as_str(), first.id), ("no run since 1970-01-20 00:00", later.id));
    nightly.day = 201;
    assert!(nightly.night(&[100.0]).is_empty());
    assert_ne!(nightly.findings("", 204)[0].id, first.id);
}

#[test]
fn a_pause_for_the_weekend_is_no_stop() {
    let mut nightly = Nightly { store: Store::in_memory().unwrap(), day: 0 };
    for day in (0..40).filter(|day| day % 7 < 5) {
        nightly.day = day;
        nightly.night(&[100.0]);
    }
    assert_eq!([42, 45].map(|day| nightly.findings("", day).len()), [0, 1]);
}
