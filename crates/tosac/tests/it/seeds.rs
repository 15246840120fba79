//! Which seeds a test runs, and the record of how each went.
//!
//! | variable | meaning |
//! |---|---|
//! | `TOSAC_SEEDS` | `FIRST..END`, or `long` for each test's full count |
//! | `TOSAC_LOG` | a file that gets a line for each seed; seeds that have passed in it are left out |
//! | `TOSAC_KEEP` | a folder that gets the graphs that fail |

use std::collections::HashSet;
use std::fs::{self, File};
use std::io::Write;
use std::ops::Range;
use std::path::Path;

use tosac_ir::Module;

pub fn seeds(usual: u64, long: u64) -> Range<u64> {
    match std::env::var("TOSAC_SEEDS").as_deref() {
        Err(_) => 0..usual,
        Ok("long") => 0..long,
        Ok(range) => {
            let (first, end) = range.split_once("..").expect("TOSAC_SEEDS is FIRST..END or long");
            first.parse().unwrap()..end.parse().unwrap()
        }
    }
}

/// The outcomes of one test. A line of the log is `TEST SEED ok|FAILED REMARK`.
pub struct Journal {
    test: String,
    log: Option<File>,
    passed: HashSet<u64>,
    failures: Vec<String>,
}

impl Journal {
    /// For the test that is running on this thread.
    pub fn open() -> Self {
        let test = std::thread::current().name().expect("a test's thread has its name").to_owned();
        let path = std::env::var_os("TOSAC_LOG");
        let log = path.as_ref().map(|path| File::options().create(true).append(true).open(path).unwrap());
        let earlier = path.map(|path| fs::read_to_string(path).unwrap()).unwrap_or_default();
        let passed = |line: &str| match line.split(' ').collect::<Vec<_>>()[..] {
            [name, seed, "ok", ..] if name == test => seed.parse().ok(),
            _ => None,
        };
        Self { passed: earlier.lines().filter_map(passed).collect(), test, log, failures: Vec::new() }
    }

    pub fn remaining(&self, seeds: Range<u64>) -> Vec<u64> {
        seeds.filter(|seed| !self.passed.contains(seed)).collect()
    }

    pub fn pass(&mut self, seed: u64) {
        self.record(seed, "ok", "");
    }

    pub fn fail(&mut self, seed: u64, reason: &str, module: &Module) {
        self.record(seed, "FAILED", reason);
        self.failures.push(format!("seed {seed}: {reason}"));
        if let Some(folder) = std::env::var_os("TOSAC_KEEP") {
            let name = format!("{}-{seed}.txt", self.test.rsplit("::").next().unwrap());
            fs::write(Path::new(&folder).join(name), format!("{module:#}")).unwrap();
        }
    }

    pub fn finish(self) {
        assert!(self.failures.is_empty(), "{}", self.failures.join("\n"));
    }

    fn record(&mut self, seed: u64, verdict: &str, remark: &str) {
        let line = format!("{} {seed} {verdict} {}\n", self.test, remark.replace('\n', " | "));
        // One write for each line, since tests share the file.
        self.log.iter_mut().for_each(|log| log.write_all(line.as_bytes()).unwrap());
    }
}
