//! How regularly a testbed's runs come, and so when one is overdue.

use jiff::{SignedDuration, Timestamp};

use super::History;
use crate::config::Config;

const DAY: SignedDuration = SignedDuration::from_hours(24);
/// The rhythm is taken from this many days that had a run, and needs `MIN_DAYS` of them.
const RECENT_DAYS: usize = 25;
const MIN_DAYS: usize = 5;
/// A history that has been still for more days than this when it is first looked at has ended.
const ARCHIVE_DAYS: i32 = 60;

impl History {
    pub fn newest_date(&self) -> Option<Timestamp> {
        self.runs.iter().map(|run| run.date).max()
    }

    /// When the trunk's next run is overdue, if runs have come regularly.
    pub fn overdue_at(&self, config: &Config) -> Option<Timestamp> {
        self.last_and_overdue(config, Timestamp::MAX).map(|(_, overdue)| overdue)
    }

    /// The date of the last run up to `moment`, and when the next was overdue.
    pub(crate) fn last_and_overdue(
        &self,
        config: &Config,
        moment: Timestamp,
    ) -> Option<(Timestamp, Timestamp)> {
        let mut dates: Vec<Timestamp> =
            self.runs.iter().map(|run| run.date).filter(|&it| it <= moment).collect();
        dates.sort_unstable_by(|a, b| b.cmp(a));
        let last = *dates.first().filter(|_| self.testbed.branch.is_empty())?;
        let patience = match config.max_silence {
            Some(hours) => SignedDuration::try_from_secs_f64(hours * 3600.0).ok()?,
            None => usual_pause(&dates)? * 3 / 2,
        };
        Some((last, last.checked_add(patience).ok()?))
    }

    pub(crate) fn is_archive(&self, config: &Config, now: Timestamp) -> bool {
        let is_old = |newest| now.duration_since(newest) > DAY * ARCHIVE_DAYS;
        config.max_silence.is_none() && self.newest_date().is_some_and(is_old)
    }
}

/// The longest pause that keeps coming, such as a weekend, and at least a day. `dates` are newest first.
fn usual_pause(dates: &[Timestamp]) -> Option<SignedDuration> {
    let day = |date: &Timestamp| date.as_second().div_euclid(DAY.as_secs());
    let between_days = dates.array_windows().filter(|[later, earlier]| day(later) != day(earlier));
    let mut pauses: Vec<SignedDuration> =
        between_days.take(RECENT_DAYS).map(|[later, earlier]| later.duration_since(*earlier)).collect();
    if pauses.len() + 1 < MIN_DAYS {
        return None;
    }
    pauses.sort_unstable_by(|a, b| b.cmp(a));
    // An outage or two is no habit.
    Some(pauses[pauses.len() / 10].max(DAY))
}
