//! Whether more is better, as far as a benchmark's unit or name says.

/// Units, and words in names, of what should grow.
const MORE: &str = "accuracy acc speedup throughput bandwidth goodput efficiency utilization utilisation \
    recall precision f1 auc bleu rouge miou iou psnr ssim pcc top1 top5 ipc mfu \
    fps qps rps tps ips pps bps kbps mbps gbps iops kiops mips dmips ops kops mops gops tops pops \
    flops kflops mflops gflops tflops pflops gmacs tmacs hz khz mhz ghz rpm";
/// And of what should shrink.
const LESS: &str = "time latency duration elapsed runtime delay overhead slowdown loss error errors failures \
    perplexity wer size memory rss allocs allocations alloc misses faults stalls cycles cycle ticks clocks \
    instructions instruction packets count calls cpi ttft energy power \
    ps ns us µs μs ms s sec seconds min minutes h hours b kb mb gb tb kib mib gib tib byte bytes bits \
    j mj uj µj nj pj kj joules w mw kw watts wh kwh";
/// Words that are as often part of a name for a time: `mixed_precision`, `string_ops`.
const ONLY_AS_UNITS: [&str; 5] = ["precision", "ops", "acc", "pops", "f1"];
/// Figures that may go either way.
const OPEN: [&str; 5] = ["score", "ratio", "rate", "percent", "points"];
/// What a rate is counted over.
const PERIODS: &str = "s sec secs second ms us µs μs ns min minute h hr hour day cycle clock w watt j joule";

fn is_in(list: &str, word: &str) -> bool {
    list.split_whitespace().any(|listed| listed == word)
}

fn words_of(text: &str) -> Vec<String> {
    let spaced =
        text.to_lowercase().replace('/', " per ").replace("top-", "top").replace("speed-up", "speedup");
    spaced.split(|c: char| !c.is_alphanumeric()).filter(|word| !word.is_empty()).map(Into::into).collect()
}

/// `tok/s/user` should grow, and `ms/token` and `errors/s` should not.
fn of_rate(words: &[String]) -> Option<bool> {
    let per = words.array_windows().position(|[per, period]| per == "per" && is_in(PERIODS, period))?;
    let is_unwanted = |word: &String| ["errors", "failures", "misses", "faults", "allocs"].contains(&&**word);
    Some(!words[..per].last().is_some_and(is_unwanted))
}

/// Whether `text` is a rate, or no more than the name of a gain: `GB/s`, `TOPS`, `speedup`.
pub(crate) fn is_rate_or_gain(text: &str) -> bool {
    let words = words_of(text);
    of_rate(&words).is_some() || words.len() == 1 && of_unit(text) == Some(true)
}

/// `None` for a unit that does not say, such as `%` or one that we do not know.
pub(crate) fn of_unit(unit: &str) -> Option<bool> {
    let words = words_of(unit);
    let first = words.first()?;
    let is_more = is_in(MORE, first) || ["flops", "iops", "bps", "hz"].iter().any(|end| first.ends_with(end));
    of_rate(&words).or(is_more.then_some(true)).or(is_in(LESS, first).then_some(false))
}

/// What a name or a heading says: the measure is its last word, ahead of any parameters.
fn of_words(words: &[String]) -> Option<bool> {
    let last = words.last()?;
    let is_more = is_in(MORE, last) && (words.len() == 1 || !ONLY_AS_UNITS.contains(&&**last));
    // The short ones are units: `case_b` is not about bytes.
    let is_less = is_in(LESS, last) && last.len() > 3;
    of_rate(words).or(is_more.then_some(true)).or(is_less.then_some(false))
}

/// The words that name the measure: those of a parameter `metric`, or else those before any parameter.
fn measure_in(name: &str) -> Vec<String> {
    let first_parameter = name.find('=').and_then(|equals| name[..equals].rfind('/'));
    let metric = ["/metric=", "/measure="].iter().find_map(|key| Some(name.split_once(key)?.1));
    let without_later = |rest: &str| rest.find('=').and_then(|equals| rest[..equals].rfind('/'));
    words_of(match metric {
        Some(rest) => &rest[..without_later(rest).unwrap_or(rest.len())],
        None => &name[..first_parameter.unwrap_or(name.len())],
    })
}

pub(crate) fn of_name(name: &str) -> Option<bool> {
    of_words(&measure_in(name))
}

/// Whether a name hints that its figure is no cost, without saying so: `score`, `accuracy_on_dev`.
pub(crate) fn is_doubtful(name: &str) -> bool {
    let hints =
        |word: &String| is_in(MORE, word) && !ONLY_AS_UNITS.contains(&&**word) || OPEN.contains(&&**word);
    of_name(name).is_none() && measure_in(name).iter().any(hints)
}

/// `said` is what a user or a source has stated. A bare number is a cost.
pub(crate) fn is_higher_better(name: &str, unit: &str, said: Option<bool>) -> bool {
    said.or_else(|| of_unit(unit)).or_else(|| of_name(name)).unwrap_or(false)
}

/// Whether an import can go on without being told.
pub(crate) fn is_settled(name: &str, unit: &str) -> bool {
    of_unit(unit).or_else(|| of_name(name)).is_some() || unit.is_empty() && !is_doubtful(name)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn units_and_names_settle_it_or_leave_it_open() {
        let verdict = |(name, unit)| is_settled(name, unit).then(|| is_higher_better(name, unit, None));
        for unit in ["TOPS", "IOPS", "rps", "tok/s/user", "GB/s", "images per second", "GFLOP/s", "speedup"] {
            assert_eq!(verdict(("b", unit)), Some(true), "{unit}");
        }
        for unit in ["ns", "ms/token", "cycles", "MiB", "errors/s", "B/op", "mJ", ""] {
            assert_eq!(verdict(("b", unit)), Some(false), "{unit}");
        }
        for (case, expected) in [
            (("top-1 accuracy", "%"), Some(true)),
            (("speedup/threads=4", "x"), Some(true)),
            (("tokens_per_second", ""), Some(true)),
            (("bert/batch=8/metric=tok/s/seq=64", ""), Some(true)),
            (("throughput_test", "ns"), Some(false)),
            (("mixed_precision", ""), Some(false)),
            (("accuracy_on_dev", ""), None),
            (("score", ""), None),
            (("b", "%"), None),
            (("b", "widgets"), None),
        ] {
            assert_eq!(verdict(case), expected, "{case:?}");
        }
    }
}
