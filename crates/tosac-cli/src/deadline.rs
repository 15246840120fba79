//! A limit on work in this process. Kernels cannot be interrupted, so passing it ends the process.

use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread;
use std::time::Duration;

use anyhow::{Context, Result, anyhow};

use crate::exit;

/// Does `work`, unless that takes longer than `limit`. `what` names it in the error.
pub fn within<T>(limit: Option<Duration>, what: &str, work: impl FnOnce() -> Result<T>) -> Result<T> {
    let Some(limit) = limit else { return work() };
    let late = anyhow!("{what} took longer than the timeout of {} s", limit.as_secs_f64());
    let (_working, finished) = mpsc::channel::<()>();
    let watch = move || {
        if finished.recv_timeout(limit) == Err(RecvTimeoutError::Timeout) {
            std::process::exit(exit::status(Err(late)).into());
        }
    };
    thread::Builder::new().spawn(watch).context("cannot start a thread for the timeout")?;
    work()
}
