//! Whether a short model runs faster with its workers or without them.
//!
//! That depends on how far apart the cores are, on what else they do, and on whether the workers fall asleep
//! between runs. None of it is known in advance, so now and then a few runs try the other way.

use std::time::Duration;

/// A model that takes longer than this gains from threads wherever they get a core.
const SHORT: Duration = Duration::from_millis(2);
/// Runs in a trial. The first ones find the caches as the other way left them.
const TRIAL: usize = 7;
/// Runs between trials. The pause grows for as long as the same way wins.
const LEAST_PAUSE: usize = 2 * TRIAL;
const MOST_PAUSE: usize = 1 << 12;

pub(crate) struct Sharing {
    on: bool,
    /// The times of the latest runs.
    times: [Duration; TRIAL],
    /// Runs until the next decision.
    left: usize,
    pause: usize,
    /// During a trial, the time to beat.
    rival: Option<Duration>,
}

impl Default for Sharing {
    fn default() -> Self {
        Self { on: true, times: [Duration::ZERO; TRIAL], left: LEAST_PAUSE, pause: LEAST_PAUSE, rival: None }
    }
}

impl Sharing {
    /// Whether the next run uses the workers.
    pub fn is_on(&self) -> bool {
        self.on
    }

    pub fn record(&mut self, time: Duration) {
        self.left -= 1;
        self.times[self.left % TRIAL] = time;
        if self.left > 0 {
            return;
        }
        self.times.sort_unstable();
        let median = self.times[TRIAL / 2];
        match self.rival.take() {
            None if self.on && self.times[0] > SHORT => self.left = self.pause,
            None => (self.on, self.left, self.rival) = (!self.on, TRIAL, Some(median)),
            Some(rival) if median < rival => (self.left, self.pause) = (LEAST_PAUSE, LEAST_PAUSE),
            Some(_) => {
                self.pause = MOST_PAUSE.min(4 * self.pause);
                (self.on, self.left) = (!self.on, self.pause);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// How many of 20,000 runs use the workers, given the microseconds with and without them.
    fn shared_runs(sharing: &mut Sharing, with: u64, without: u64) -> usize {
        let run = |_: &usize| {
            let on = sharing.is_on();
            sharing.record(Duration::from_micros(if on { with } else { without }));
            on
        };
        (0..20_000).filter(run).count()
    }

    #[test]
    fn nearly_all_runs_take_the_faster_way_even_when_that_changes() {
        let mut sharing = Sharing::default();
        assert!(shared_runs(&mut sharing, 60, 50) < 100);
        assert!(shared_runs(&mut sharing, 30, 50) > 20_000 - MOST_PAUSE - 100);
    }

    #[test]
    fn a_long_model_never_spends_runs_on_trials() {
        assert_eq!(shared_runs(&mut Sharing::default(), 5_000, 9_000), 20_000);
    }
}
