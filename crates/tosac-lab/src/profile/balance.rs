//! How evenly a kernel's work was spread, and why not.

use super::Unit;
use super::model::{Balance, Slice, fraction};

/// Below this imbalance a load counts as even, and gets no cause.
const UNEVEN: f64 = 0.05;

/// What is known of the way that a kernel was shared out.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Sharing {
    /// The pieces of equal cost that the work divides into.
    pub tiles: Option<usize>,
    /// From the first core's start to the last one's.
    pub start_spread_ns: f64,
}

impl Balance {
    /// From the summary figures of `count` cores, during a kernel that took `duration_ns`.
    pub(super) fn from_summary(
        count: usize,
        [min_ns, max_ns, mean_ns]: [f64; 3],
        duration_ns: f64,
    ) -> Balance {
        Balance {
            count,
            min_ns,
            max_ns,
            mean_ns,
            waiting_ns: (duration_ns - mean_ns).max(0.0),
            imbalance: fraction(max_ns - mean_ns, mean_ns).max(0.0),
            slowest: None,
            cause: None,
        }
    }

    /// From each lane's busy time. `None` without any lane.
    pub(super) fn from_lanes(busy: &[(&str, f64)], duration_ns: f64) -> Option<Balance> {
        let (slowest, max) = *busy.iter().max_by(|a, b| a.1.total_cmp(&b.1))?;
        let min = busy.iter().map(|lane| lane.1).fold(max, f64::min);
        let mean = busy.iter().map(|lane| lane.1).sum::<f64>() / busy.len() as f64;
        let summary = Balance::from_summary(busy.len(), [min, max, mean], duration_ns);
        Some(Balance { slowest: Some(slowest.to_owned()), ..summary })
    }

    pub(super) fn is_uneven(&self) -> bool {
        self.imbalance >= UNEVEN
    }

    /// Names the cause of an uneven load: the first candidate that accounts for half of it.
    pub(super) fn explain(&mut self, sharing: Sharing) {
        if !self.is_uneven() {
            return;
        }
        let split = sharing.tiles.filter(|&tiles| split_imbalance(tiles, self.count) >= self.imbalance / 2.0);
        self.cause = Some(match split {
            Some(tiles) => describe_split(tiles, self.count),
            None if sharing.start_spread_ns >= (self.max_ns - self.min_ns) / 2.0 => {
                format!("the last core started {} late", Unit::Nanoseconds.show(sharing.start_spread_ns))
            }
            None => "unequal work, or contention".to_owned(),
        });
    }

    /// The load on every one of `lanes`, from a kernel's slices, which say how many tiles each computed.
    pub(super) fn of_threads(slices: &[Slice], lanes: &[String], duration_ns: f64) -> Option<Balance> {
        let on = |lane: usize| slices.iter().filter(move |slice| slice.lane == lane);
        let busy: Vec<(&str, f64)> = (lanes.iter().enumerate())
            .map(|(lane, name)| (name.as_str(), on(lane).fold(0.0, |sum, slice| sum + slice.duration_ns)))
            .collect();
        let mut load = Balance::from_lanes(&busy, duration_ns)?;
        let tiles: usize = slices.iter().filter_map(|slice| slice.tiles).sum();
        let starts: Vec<f64> = (0..lanes.len())
            .filter_map(|lane| on(lane).map(|slice| slice.offset_ns).reduce(f64::min))
            .collect();
        if split_imbalance(tiles, lanes.len()) >= UNEVEN && slices.len() >= tiles.min(lanes.len()) {
            // The split is a fact, so it is reported even when noise hides it in the times.
            load.cause = Some(describe_split(tiles, lanes.len()));
        } else if starts.len() < lanes.len() {
            let reason =
                if slices.len() < lanes.len() { "too little work to share" } else { "the rest were busy" };
            load.cause = Some(format!("ran on {} of {} cores: {reason}", starts.len(), lanes.len()));
        } else {
            let first = starts.iter().copied().fold(f64::INFINITY, f64::min);
            let last = starts.iter().copied().fold(first, f64::max);
            load.explain(Sharing { tiles: None, start_spread_ns: last - first });
        }
        Some(load)
    }
}

/// The imbalance of the best way to share `tiles` equal pieces among `cores`.
fn split_imbalance(tiles: usize, cores: usize) -> f64 {
    if tiles == 0 || cores == 0 {
        return 0.0;
    }
    tiles.div_ceil(cores) as f64 * cores as f64 / tiles as f64 - 1.0
}

fn describe_split(tiles: usize, cores: usize) -> String {
    let noun = if tiles == 1 { "tile" } else { "tiles" };
    format!("{tiles} {noun} over {cores} cores")
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each slice is `(lane, offset, duration, tiles)`.
    fn load(slices: &[(usize, f64, f64, usize)]) -> Balance {
        let slices: Vec<Slice> = slices
            .iter()
            .map(|&(lane, offset_ns, duration_ns, tiles)| Slice {
                lane,
                offset_ns,
                duration_ns,
                tiles: Some(tiles),
            })
            .collect();
        let end = slices.iter().map(|slice| slice.offset_ns + slice.duration_ns).fold(0.0, f64::max);
        Balance::of_threads(&slices, &["core 0".into(), "core 1".into()], end).unwrap()
    }

    #[test]
    fn seven_tiles_over_two_cores() {
        let load = load(&[(0, 0.0, 400.0, 4), (1, 0.0, 300.0, 3)]);
        assert_eq!((load.min_ns, load.max_ns, load.mean_ns, load.waiting_ns), (300.0, 400.0, 350.0, 50.0));
        assert!((load.imbalance - 1.0 / 7.0).abs() < 1e-12);
        assert_eq!(load.slowest.as_deref(), Some("core 0"));
        assert_eq!(load.cause.as_deref(), Some("7 tiles over 2 cores"));
    }

    #[test]
    fn an_even_load_has_no_cause() {
        assert_eq!(load(&[(0, 0.0, 400.0, 4), (1, 5.0, 395.0, 4)]).cause, None);
        assert_eq!(load(&[(0, 0.0, 510.0, 51), (1, 0.0, 500.0, 50)]).cause, None);
    }

    #[test]
    fn other_causes_are_told_apart() {
        let cause = |slices| load(slices).cause.unwrap();
        assert_eq!(cause(&[(0, 0.0, 800.0, 8)]), "ran on 1 of 2 cores: too little work to share");
        assert_eq!(
            cause(&[(0, 0.0, 400.0, 4), (0, 400.0, 400.0, 4)]),
            "ran on 1 of 2 cores: the rest were busy"
        );
        assert_eq!(cause(&[(0, 0.0, 800.0, 1)]), "1 tile over 2 cores");
        assert_eq!(cause(&[(0, 0.0, 600.0, 6), (1, 400.0, 200.0, 2)]), "the last core started 400 ns late");
        assert_eq!(cause(&[(0, 0.0, 400.0, 4), (1, 0.0, 900.0, 4)]), "unequal work, or contention");
    }
}
