//! Asking pytest for a target's cases, and reading its verdict.

use std::path::Path;
use std::process::Command;
use std::time::Duration;

use anyhow::Result;
use tosac_track::child;

use super::report::Status;

const COLLECTION_LIMIT: Duration = Duration::from_secs(600);

pub(super) fn command(target: &str) -> Command {
    let mut command = Command::new("python3");
    command.args(["-m", "pytest", target]);
    command
}

/// The node id of each case. A target that cannot be listed is one case, whose run shows the fault.
pub(super) fn collect(target: &str) -> Result<Vec<String>> {
    if target.ends_with(']') {
        return Ok(vec![target.to_owned()]);
    }
    // A project's own options may ask for the verbose tree in place of node ids.
    let mut listing = command(target);
    listing.args(["--collect-only", "-q", "--color=no", "-o", "addopts=", "-p", "no:cacheprovider"]);
    let done = child::run(&mut listing, Some(COLLECTION_LIMIT), false)?;
    let is_whole = done.status.is_some_and(|status| status.success());
    let cases = if is_whole { node_ids(target, &done.output) } else { Vec::new() };
    Ok(if cases.is_empty() { vec![target.to_owned()] } else { cases })
}

fn node_ids(target: &str, listing: &str) -> Vec<String> {
    let given = target.split("::").next().unwrap_or(target);
    let mut cases: Vec<String> = Vec::new();
    // Warnings, which may quote node ids, come under a heading after the list.
    for line in listing.lines().take_while(|line| !(line.starts_with('=') && line.contains("summary"))) {
        let Some((file, case)) = line.split_once("::") else { continue };
        if !file.ends_with(".py") || line.starts_with(' ') {
            continue;
        }
        // Ids start at pytest's root, which is some folder above the target.
        let in_folder = || {
            let folder = std::path::absolute(given).ok().filter(|folder| folder.is_dir())?;
            let found = folder.ancestors().map(|root| root.join(file)).find(|path| path.is_file())?;
            Some(Path::new(given).join(found.strip_prefix(&folder).ok()?).display().to_string())
        };
        cases.push(format!("{}::{}", in_folder().unwrap_or_else(|| given.to_owned()), case.trim_end()));
    }
    cases.dedup();
    cases
}

/// The verdict in pytest's last line of counts, so that a test which prints "1 failed" still passes.
pub(super) fn status(output: &str) -> Status {
    let verdicts = [
        (" failed", Status::Failed),
        (" error", Status::Error),
        (" passed", Status::Passed),
        (" skipped", Status::Skipped),
        (" xfailed", Status::Skipped),
    ];
    let by_counts = |text: &str| {
        let is_counted = |word: &str| {
            text.match_indices(word).any(|(at, _)| {
                let count = text[..at].rsplit(|c: char| !c.is_ascii_digit()).next().unwrap_or("");
                count.bytes().any(|digit| digit != b'0')
            })
        };
        verdicts.into_iter().find(|(word, _)| is_counted(word)).map(|(_, status)| status)
    };
    let ends_in_a_time = |line: &&str| {
        let time = line.rsplit_once(" in ").and_then(|(_, rest)| rest.split_once('s'));
        time.is_some_and(|(seconds, _)| seconds.parse::<f64>().is_ok())
    };
    let by_word = || {
        let words = [("PASSED", Status::Passed), ("FAILED", Status::Failed)];
        words.into_iter().find(|(word, _)| output.contains(word)).map(|(_, status)| status)
    };
    let summary = output.lines().rev().filter(ends_in_a_time).find_map(by_counts);
    summary.or_else(|| by_counts(output)).or_else(by_word).unwrap_or(Status::Unknown)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_summary_line_decides() {
        assert_eq!(status("retry: 1 failed\n=== 2 passed, 1 xfailed in 0.10s ==="), Status::Passed);
        assert_eq!(status("\x1b[31m1 failed\x1b[0m, 10 passed in 65.20s (0:01:05)"), Status::Failed);
        assert_eq!(status("1 passed, 2 errors in 1.00s"), Status::Error);
        assert_eq!(status("0 failed, 3 passed"), Status::Passed);
        assert_eq!(status("1 skipped in 0.01s"), Status::Skipped);
    }

    #[test]
    fn logs_and_warnings_are_not_cases() {
        let listing = "12:00 | DEBUG | ttnn::init\nt/a.py::test_x[a::b]\nt/a.py::T::test_y\n\n\
                       === warnings summary ===\nt/a.py::test_z\n";
        assert_eq!(node_ids("a.py", listing), ["a.py::test_x[a::b]", "a.py::T::test_y"]);
    }
}
