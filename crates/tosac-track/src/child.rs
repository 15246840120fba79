//! Running another program under a time limit, and keeping what it printed.

use std::fs::File;
use std::io::{self, Read, Write};
use std::process::{Child, Command, ExitStatus, Stdio};
use std::sync::mpsc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use rustix::process::{Pid, Signal, WaitId, WaitIdOptions, kill_process, waitid};

/// How long a program may take to clean up after it is asked to end.
const GRACE: Duration = Duration::from_secs(2);
/// Past twice this much output, only the last this much is kept.
const KEPT_BYTES: usize = 8 << 20;

/// How a program ended.
pub struct Finished {
    /// `None` if it was stopped at the time limit.
    pub status: Option<ExitStatus>,
    /// Stdout and stderr, in the order written.
    pub output: String,
}

/// Runs `command` to its end. With `echo`, its output also goes to stderr as it comes.
///
/// The program stays in our process group, so that Ctrl-C reaches it. Its output goes through a
/// file, which a background process that it leaves behind cannot hold open as it would a pipe.
pub fn run(command: &mut Command, limit: Option<Duration>, echo: bool) -> Result<Finished> {
    let (writer, mut reader) = {
        let log = tempfile::Builder::new().append(true).tempfile().context("cannot make a temporary file")?;
        let reader = log.reopen()?;
        (log.into_file(), reader)
    };
    command.stdin(Stdio::null()).stdout(writer.try_clone()?).stderr(writer);
    let mut child =
        command.spawn().with_context(|| format!("cannot start {}", command.get_program().display()))?;
    let start = Instant::now();
    let ended = watch(&child);
    let mut output = Vec::new();
    let status = loop {
        if let Some(status) = child.try_wait()? {
            break Some(status);
        }
        if limit.is_some_and(|limit| start.elapsed() >= limit) {
            stop(&mut child)?;
            break None;
        }
        drain(&mut reader, &mut output, echo)?;
        let _ = ended.recv_timeout(Duration::from_millis(50));
    };
    drain(&mut reader, &mut output, echo)?;
    Ok(Finished { status, output: String::from_utf8_lossy(&output).into_owned() })
}

/// Speaks up the moment that the child ends, so that a caller can time it. It leaves the child unreaped.
fn watch(child: &Child) -> mpsc::Receiver<()> {
    let (sender, ended) = mpsc::channel();
    let process = Pid::from_child(child);
    std::thread::spawn(move || {
        let options = WaitIdOptions::EXITED | WaitIdOptions::NOWAIT;
        let _ = rustix::io::retry_on_intr(|| waitid(WaitId::Pid(process), options));
        let _ = sender.send(());
    });
    ended
}

fn drain(log: &mut File, output: &mut Vec<u8>, echo: bool) -> io::Result<()> {
    let known = output.len();
    log.read_to_end(output)?;
    if echo {
        // A closed stderr is no reason to lose the measurement.
        let _ = io::stderr().write_all(&output[known..]);
    }
    if output.len() > 2 * KEPT_BYTES {
        output.drain(..output.len() - KEPT_BYTES);
    }
    Ok(())
}

/// Ends the child and all that descends from it, including what has moved to another session.
fn stop(child: &mut Child) -> io::Result<()> {
    let mut family = vec![Pid::from_child(child).as_raw_nonzero().get()];
    let parents = parents();
    let mut next = 0;
    while let Some(&ancestor) = family.get(next) {
        family.extend(parents.iter().filter(|&&(_, parent)| parent == ancestor).map(|&(process, _)| process));
        next += 1;
    }
    let signal_all = |signal| {
        for process in family.iter().copied().filter_map(Pid::from_raw) {
            // It may have ended by itself.
            let _ = kill_process(process, signal);
        }
    };
    signal_all(Signal::TERM);
    let asked = Instant::now();
    while child.try_wait()?.is_none() && asked.elapsed() < GRACE {
        std::thread::sleep(Duration::from_millis(10));
    }
    signal_all(Signal::KILL);
    child.wait().map(drop)
}

/// Every process with its parent: from `/proc`, or else from `ps`.
fn parents() -> Vec<(i32, i32)> {
    if let Ok(entries) = std::fs::read_dir("/proc") {
        let pair = |entry: std::fs::DirEntry| {
            let process = entry.file_name().to_str()?.parse().ok()?;
            let stat = std::fs::read_to_string(entry.path().join("stat")).ok()?;
            // The name in parentheses may hold anything; the state and the parent follow it.
            Some((process, stat.rsplit_once(')')?.1.split_whitespace().nth(1)?.parse().ok()?))
        };
        return entries.flatten().filter_map(pair).collect();
    }
    let listing = Command::new("ps").args(["-A", "-o", "pid=", "-o", "ppid="]).output();
    let listing = String::from_utf8_lossy(&listing.map(|done| done.stdout).unwrap_or_default()).into_owned();
    let pair = |line: &str| {
        let (process, parent) = line.trim().split_once(' ')?;
        Some((process.parse().ok()?, parent.trim().parse().ok()?))
    };
    listing.lines().filter_map(pair).collect()
}

/// The last `count` lines that say something.
pub fn tail(output: &str, count: usize) -> String {
    let mut lines: Vec<&str> =
        output.lines().rev().filter(|line| !line.trim().is_empty()).take(count).collect();
    lines.reverse();
    lines.join("\n")
}

/// Whether a shell passes `word` on as it is. Brackets, as in pytest's case names, would have to match a file.
pub fn is_plain_word(word: &str) -> bool {
    !word.is_empty() && word.chars().all(|c| c.is_ascii_alphanumeric() || "_-./:=+,@%[]".contains(c))
}

/// `word` as a POSIX shell must be given it.
pub fn quoted(word: &str) -> String {
    if is_plain_word(word) { word.to_owned() } else { format!("'{}'", word.replace('\'', r"'\''")) }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn shell(script: &str, limit: Option<Duration>) -> Finished {
        run(Command::new("sh").args(["-c", script]), limit, false).unwrap()
    }

    #[test]
    fn both_streams_are_kept_in_order_and_quoted_words_stay_text() {
        let done = shell(&format!("echo a; echo {} >&2; echo c; exit 3", quoted("it's $(b)")), None);
        assert_eq!((done.status.unwrap().code(), done.output.as_str()), (Some(3), "a\nit's $(b)\nc\n"));
    }

    #[test]
    #[cfg(target_os = "linux")]
    fn the_limit_ends_grandchildren_too() {
        let done = shell("sleep 600 & echo $!; wait", Some(Duration::from_millis(500)));
        assert!(done.status.is_none());
        let stat = format!("/proc/{}/stat", done.output.trim());
        let is_gone = || std::fs::read_to_string(&stat).map_or(true, |stat| stat.contains(") Z "));
        assert!((0..500).any(|_| {
            std::thread::sleep(Duration::from_millis(10));
            is_gone()
        }));
    }
}
