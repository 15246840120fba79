use tosac_track::bisect::{Verdict, search};

use super::noise;

/// Searches 64 commits with 3 % noise, and with one sample in fifty far too slow.
fn search_for(seed: u64, culprit: usize, step: f64, broken: impl Fn(usize) -> bool) -> (Verdict, usize) {
    let mut rng = fastrand::Rng::with_seed(seed);
    let mut runs = 0;
    let measure = |position| {
        runs += 1;
        let level = if position >= culprit { step } else { 1.0 } * if rng.u8(..50) == 0 { 1.5 } else { 1.0 };
        Ok((!broken(position)).then(|| level * noise(&mut rng, 0.03)))
    };
    (search(64, 300, measure).unwrap(), runs)
}

#[test]
fn finds_ten_percent_under_three_percent_of_noise_wherever_it_lies() {
    let mut total_runs = 0;
    for seed in 0..315 {
        let culprit = 1 + seed as usize % 63;
        let broken = |position: usize| position % 5 == 2 && position + 1 != culprit && position != culprit;
        let (verdict, runs) = search_for(seed, culprit, 1.1, broken);
        let Verdict::Step { last_good, first_bad, .. } = verdict else { panic!("seed {seed}: {verdict:?}") };
        assert_eq!((last_good, first_bad), (culprit - 1, culprit), "seed {seed}");
        total_runs += runs;
    }
    assert!(total_runs / 315 < 80, "{} runs on average", total_runs / 315);
}

#[test]
fn a_culprit_among_broken_commits_is_a_range() {
    let (verdict, _) = search_for(1, 31, 0.8, |position| (29..33).contains(&position));
    assert!(matches!(verdict, Verdict::Step { last_good: 28, first_bad: 33, .. }), "{verdict:?}");
}

#[test]
fn noise_alone_blames_nobody() {
    for seed in 0..200 {
        let (verdict, _) = search_for(seed, 1, 1.0, |_| false);
        assert!(!matches!(verdict, Verdict::Step { .. }), "seed {seed}: {verdict:?}");
    }
}
