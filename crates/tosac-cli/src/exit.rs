//! How a command ends: its exit status and its error message.

use std::fmt;
use std::io::{self, Write};

use crate::output::ReaderLeft;

pub(crate) const FAILURE: u8 = 1;
pub(crate) const USAGE: u8 = 2;

/// The end of a command that did its work and has printed all it has to say.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Outcome {
    Success,
    /// The command found what it looks for, such as a mismatch or a regression. Exits with 1.
    Finding,
    /// Passes on the status of a program that the command stands in for.
    Status(u8),
}

#[derive(Debug)]
struct Usage(String);

impl fmt::Display for Usage {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(&self.0)
    }
}

impl std::error::Error for Usage {}

/// An error in the arguments that their parser cannot see. Exits with 2.
pub fn usage(message: impl Into<String>) -> anyhow::Error {
    Usage(message.into()).into()
}

/// Prints the error, if there is one, and gives the exit status.
pub(crate) fn status(result: anyhow::Result<Outcome>) -> u8 {
    match result {
        Ok(Outcome::Success) => 0,
        Ok(Outcome::Finding) => FAILURE,
        Ok(Outcome::Status(status)) => status,
        Err(error) if error.is::<ReaderLeft>() => 0,
        Err(error) => {
            let _ = writeln!(io::stderr(), "error: {error:#}");
            if error.is::<Usage>() { USAGE } else { FAILURE }
        }
    }
}
