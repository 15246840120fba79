use tosac_track::detect::{Rule, find_steps};
use tosac_track::machine::Machine;
use tosac_track::store::{Measurement, Run};

use super::{analyse, noise, run};

/// `days` runs of the benchmarks `b0`, `b1` and so on, with 1 % noise. NaN stands for no result.
fn history(days: usize, benchmarks: usize, level: impl Fn(usize, usize) -> f64) -> Vec<Run> {
    let mut rng = fastrand::Rng::with_seed(7);
    let mut results = |day| {
        let values = (0..benchmarks).map(|index| (index, level(day, index) * noise(&mut rng, 0.01)));
        let measured = values.filter(|(_, value)| !value.is_nan());
        measured.map(|(index, value)| Measurement::timed(format!("b{index}"), vec![value])).collect()
    };
    (0..days).map(|day| run(day, results(day))).collect()
}

/// Each alert's commit and summary, up to any bracket.
fn alerts(runs: &[Run], settings: &str) -> Vec<String> {
    let alerts = analyse(runs, settings).alerts().into_iter();
    alerts.map(|alert| format!("{} {}", alert.commit, alert.summary.split(" (").next().unwrap())).collect()
}

const NONE: [&str; 0] = [];

#[test]
fn a_small_lasting_step_is_found_and_tall_spikes_are_not() {
    let level = |day, _| match day {
        0 | 20 | 31..=33 => 300.0,
        60.. => 105.0,
        _ => 100.0,
    };
    assert_eq!(alerts(&history(100, 1, level), ""), ["c60 1 regression"]);
}

#[test]
fn the_threshold_fires_at_once_stays_on_its_run_and_lets_go_of_a_spike() {
    let runs = history(46, 1, |day, _| if day >= 40 { 130.0 } else { 100.0 });
    for days in 41..=46 {
        let shifts = &analyse(&runs[..days], "").testbeds[0].analysis.shifts;
        let rule = if days < 43 { Rule::Threshold } else { Rule::Step };
        assert_eq!(shifts.iter().map(|shift| (shift.run, shift.rule)).collect::<Vec<_>>(), [(40, rule)]);
    }
    assert_eq!(alerts(&history(42, 1, |day, _| if day == 40 { 130.0 } else { 100.0 }), ""), NONE);
}

#[test]
fn exactly_twenty_percent_between_two_runs_counts_either_way() {
    let pair = |after| [100.0, after].map(|value| vec![Measurement::timed("b", vec![value])]);
    let alerts_for = |after| {
        alerts(
            &pair(after).into_iter().zip(0..).map(|(results, day)| run(day, results)).collect::<Vec<_>>(),
            "",
        )
    };
    assert_eq!(alerts_for(120.0), ["c1 1 regression"]);
    assert_eq!(alerts_for(80.0), ["c1 1 improvement"]);
    assert_eq!(alerts_for(119.0), NONE);
}

#[test]
fn settings_apply_to_the_series_that_they_match() {
    let runs = history(30, 3, |day, _| if day == 29 { 112.0 } else { 100.0 });
    assert_eq!(alerts(&runs, ""), NONE);
    assert_eq!(alerts(&runs, "[[series]]\nbenchmark = '*1'\nthreshold = 8"), ["c29 1 regression"]);
    assert_eq!(
        alerts(&runs, "threshold = 8\n[[series]]\nbenchmark = 'b0'\nmute = true"),
        ["c29 2 regressions"]
    );
    assert_eq!(alerts(&runs, "[[series]]\nthreshold = 8\nhigher_is_better = true"), ["c29 3 improvements"]);
}

#[test]
fn a_faint_step_that_many_series_share_is_one_alert() {
    let found = alerts(&history(120, 40, |day, _| if day >= 60 { 103.0 } else { 100.0 }), "");
    assert_eq!(found, ["c60 40 regressions"]);
}

#[test]
fn a_machine_event_is_one_alert_and_hides_no_real_change() {
    let level = |day, benchmark| {
        let own = if benchmark == 0 && day >= 40 { 110.0 } else { 100.0 };
        if (20..23).contains(&day) { own * 1.9 } else { own }
    };
    let found = alerts(&history(60, 20, level), "");
    assert!(found[0].starts_with("c20 machine event: 20 benchmarks moved by about +"), "{found:?}");
    assert_eq!(found[1..], ["c40 1 regression"]);
}

#[test]
fn small_steps_are_reported_once_they_add_up() {
    let creeping = |day: usize| vec![Measurement::timed("b", vec![100.0 + (day / 10) as f64])];
    let runs: Vec<Run> = (0..70).map(|day| run(day, creeping(day))).collect();
    let shifts = &analyse(&runs, "").testbeds[0].analysis.shifts;
    assert_eq!(
        shifts.iter().map(|it| (it.before, it.after, it.rule)).collect::<Vec<_>>(),
        [(100.0, 105.0, Rule::Drift)]
    );
}

#[test]
fn failing_missing_and_empty_runs_each_alert_once() {
    let level = |day, benchmark| match (day, benchmark) {
        (5..=7 | 9, 0) | (12.., 1) | (20..=22, _) => f64::NAN,
        _ => 100.0,
    };
    let mut runs = history(30, 4, level);
    runs[12..20].iter_mut().for_each(|run| run.results.push(Measurement::failed("b1", "crash")));
    assert_eq!(alerts(&runs, ""), ["c5 1 missing", "c12 1 failing", "c20 no results in 3 runs"]);
}

#[test]
fn suites_that_take_turns_miss_nothing() {
    let runs = history(30, 6, |day, benchmark| if day % 2 == benchmark / 3 { 100.0 } else { f64::NAN });
    assert_eq!(alerts(&runs, ""), NONE);
}

#[test]
fn other_processors_and_branches_are_other_series() {
    let mut runs = history(40, 1, |day, _| if day >= 20 { 200.0 } else { 100.0 });
    runs[..10].iter_mut().for_each(|run| run.branch = "main".into());
    assert_eq!(alerts(&runs, ""), ["c20 1 regression"]);
    runs[20..30]
        .iter_mut()
        .for_each(|run| run.machine = Machine { name: String::new(), cpu: "older".into() });
    runs[30..].iter_mut().for_each(|run| run.branch = "experiment".into());
    assert_eq!(alerts(&runs, ""), NONE);
}

#[test]
fn zeros_negatives_and_extremes_are_segmented() {
    for (before, after) in [(0.0, 3.0), (-5.0, -7.0), (1e-300, 1e300), (f64::MAX, f64::MIN)] {
        assert_eq!(find_steps(&[[before; 10], [after; 10]].concat()), [10], "{before} {after}");
    }
    assert_eq!(find_steps(&[]), [0_usize; 0]);
}

#[test]
fn a_clear_step_stays_on_its_run_when_a_crowd_moved_in_the_one_before() {
    let level = |day, benchmark| match (day, benchmark) {
        (41.., 0) => 10.0,
        (40.., 1..) => 80.0,
        _ => 100.0,
    };
    assert_eq!(alerts(&history(80, 60, level), ""), ["c40 59 improvements", "c41 1 improvement"]);
}

#[test]
fn a_step_lies_where_most_of_it_happened_and_two_large_ones_are_two() {
    let stairs = |between| {
        history(60, 1, |day, _| {
            if day < 40 {
                100.0
            } else if day == 40 {
                between
            } else {
                200.0
            }
        })
    };
    for days in [42, 43, 44, 60] {
        assert_eq!(alerts(&stairs(110.0)[..days], ""), ["c41 1 regression"], "{days}");
        assert_eq!(alerts(&stairs(185.0)[..days], ""), ["c40 1 regression"], "{days}");
        assert_eq!(alerts(&stairs(140.0)[..days], ""), ["c40 1 regression", "c41 1 regression"], "{days}");
    }
}

#[test]
fn commits_that_are_measured_again_later_make_no_step() {
    let mut runs = history(46, 1, |day, _| if (20..40).contains(&day) { 150.0 } else { 100.0 });
    (40..46).for_each(|day| runs[day].commit = format!("c{}", day - 30));
    assert_eq!(alerts(&runs, ""), ["c20 1 regression"]);
}

#[test]
fn a_machine_is_the_same_with_and_without_its_processor() {
    let mut runs = history(30, 1, |day, _| if day >= 19 { 200.0 } else { 100.0 });
    for (day, run) in runs.iter_mut().enumerate() {
        let cpu = if day < 19 {
            ""
        } else if day < 25 {
            "EPYC"
        } else {
            "Xeon"
        };
        run.machine = Machine { name: "lab1".into(), cpu: cpu.into() };
    }
    assert_eq!(alerts(&runs[..20], ""), ["c19 1 regression"]);
    assert_eq!(alerts(&runs, ""), ["c19 1 regression"]);
}
