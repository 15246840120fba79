//! The headings that tables of results commonly have, by what they mean.

use crate::table::simplify;

pub const DATE: &[&str] =
    &["date", "datetime", "timestamp", "measurement date", "run date", "commit date", "day", "when"];
pub const COMMIT: &[&str] = &[
    "commit",
    "commit id",
    "commit hash",
    "commit sha",
    "git commit",
    "git commit id",
    "git sha",
    "sha",
    "revision",
    "rev",
];
pub const BENCHMARK: &[&str] = &[
    "benchmark",
    "benchmark name",
    "operation name",
    "operation",
    "operator",
    "op",
    "name",
    "test name",
    "test",
    "bench",
    "case",
    "command",
    "series",
    "metric",
];
/// In order of preference.
pub const VALUE: &[&str] = &[
    "value",
    "median",
    "mean",
    "average",
    "avg",
    "average duration",
    "real time",
    "duration",
    "time",
    "latency",
    "elapsed",
    "runtime",
    "result",
    "measurement",
    "score",
    "throughput",
    "ns",
    "us",
    "ms",
    "seconds",
];

/// These lists are words with spaces between, in the form that [`simplify`] gives.
pub struct Words(&'static str);

impl Words {
    pub fn has(&self, heading: &str) -> bool {
        let heading = simplify(heading);
        self.0.split_whitespace().any(|word| word == heading)
    }
}

/// Columns about a run or a sample that hold no measurement, even when they hold numbers.
pub const BOOKKEEPING: Words =
    Words("source note notes comment comments author message subject id run runid index row no unnamed0 url");
/// The same in a long table. In a wide one they may be operators, unless they count from 0 or 1.
pub const COUNTERS: Words = Words("repeat repetition rep trial sample iteration round attempt link log");
/// What is said about a long table's value, and so neither names nor is another benchmark.
pub const STATISTICS: Words = Words(
    "min max minimum maximum mean median average avg stddev stdev std sd stderr sem variance var cv mad iqr \
     stddeviation standarddeviation error lower upper low high ci range spread p5 p10 p25 p50 p75 p90 p95 p99 \
     iterations iters samples runs rounds count successfulruns repeats loops minduration maxduration cputime user system",
);
/// What was measured, besides the benchmark. These become part of its name, but in a wide table only
/// where they hold words.
pub const PARAMETERS: Words = Words(
    "shape shapes inputshape dtype datatype layout memoryconfig mathfidelity quantization resolution workload \
     function scenario model dataset backend compiler variant config configuration mode params parameters \
     parameter param args arguments metric measure impl implementation algorithm framework",
);
/// Those that hold whole numbers.
pub const COUNTED_PARAMETERS: Words = Words(
    "threads numthreads nthreads threadcount workers concurrency batch batchsize bs seqlen sequencelength \
     contextlength",
);
/// These may as well be figures or remarks, so they are parameters only where they tell rows apart.
pub const LIKELY_PARAMETERS: Words = Words(
    "size n m k length len width height depth channels dim dims rows cols columns elements blocksize stride \
     kernel cores cpus procs jobs level scale type precision format input build version flags arch os platform \
     suite library engine runtime case operator op",
);

pub fn may_be_parameter(heading: &str) -> bool {
    [LIKELY_PARAMETERS, PARAMETERS, COUNTED_PARAMETERS].iter().any(|words| words.has(heading))
}
