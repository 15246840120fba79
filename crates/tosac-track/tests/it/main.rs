mod bisect;
mod detect;
mod findings;
mod import;
mod store;
mod table;

use jiff::{SignedDuration, Timestamp};
use tosac_track::config::Config;
use tosac_track::findings::Review;
use tosac_track::history::Selection;
use tosac_track::store::{Measurement, Run, Store};

/// Roughly normal noise with this standard deviation, as a factor.
fn noise(rng: &mut fastrand::Rng, deviation: f64) -> f64 {
    1.0 + deviation * ((0..12).map(|_| rng.f64()).sum::<f64>() - 6.0)
}

/// The run of day `day`, at the commit `cDAY`.
fn run(day: usize, results: Vec<Measurement>) -> Run {
    let date = Timestamp::UNIX_EPOCH + SignedDuration::from_hours(24 * day as i64);
    Run { date, commit: format!("c{day}"), results, ..Run::default() }
}

/// As on the given day.
fn review(store: &mut Store, settings: &str, day: usize) -> Review {
    Review::load(store, &Config::parse(settings).unwrap(), &Selection::default(), run(day, Vec::new()).date)
        .unwrap()
}

fn analyse(runs: &[Run], settings: &str) -> Review {
    let mut store = Store::in_memory().unwrap();
    store.record(runs).unwrap();
    review(&mut store, settings, 0)
}
