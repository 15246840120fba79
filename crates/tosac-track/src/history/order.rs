//! Puts runs in the order of their commits, so that an old commit that is measured today makes no step.

use std::collections::HashMap;

use super::RunInfo;

/// `runs` come by date. A run goes back if its commit was measured before, or if a checkout has shown
/// that commit to be older than one that was; all others stay as they are.
pub(super) fn by_commit(runs: Vec<RunInfo>) -> Vec<RunInfo> {
    /// The index of the run that it goes before or with, and its rank among those that do.
    type Place = (usize, i64);
    const WITH: i64 = i64::MAX;
    let mut place_of: HashMap<&str, Place> = HashMap::new();
    // The runs that stay and whose commit has a date, so both fields ascend.
    let mut dated: Vec<(i64, usize)> = Vec::new();
    let mut newest = "";
    let mut places = Vec::with_capacity(runs.len());
    for (index, run) in runs.iter().enumerate() {
        let is_named = !run.commit.is_empty() && !run.commit.eq_ignore_ascii_case("unknown");
        let repeated = place_of.get(&*run.commit).copied().filter(|_| is_named && run.commit != newest);
        let overtaken = run.committed_ms.and_then(|committed| {
            let first_newer = dated.get(dated.partition_point(|&(other, _)| other <= committed))?;
            Some((first_newer.1, committed))
        });
        let place = repeated.or(overtaken).unwrap_or_else(|| {
            dated.extend(run.committed_ms.map(|committed| (committed, index)));
            if is_named {
                newest = &run.commit;
            }
            (index, WITH)
        });
        place_of.insert(&run.commit, place);
        places.push((place, run.date));
    }
    let mut placed: Vec<(Place, RunInfo)> = (places.iter().zip(runs))
        .map(|(&(place @ (index, _), _), run)| (place, RunInfo { reached: places[index].1, ..run }))
        .collect();
    placed.sort_by_key(|(place, _)| *place);
    placed.into_iter().map(|(_, run)| run).collect()
}
