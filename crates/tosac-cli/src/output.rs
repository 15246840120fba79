//! Results go to stdout and remarks to stderr. Unlike `println!`, nothing here panics on a closed pipe.

use std::fmt::{self, Display};
use std::io::{self, Write};

use anyhow::{Context, Result};

/// Whoever read stdout has closed it, as `head` does. The command stops quietly.
#[derive(Debug)]
pub(crate) struct ReaderLeft;

impl Display for ReaderLeft {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("stdout was closed")
    }
}

impl std::error::Error for ReaderLeft {}

/// Writes the bytes to stdout as they are.
pub fn write(bytes: &[u8]) -> Result<()> {
    let mut stdout = io::stdout().lock();
    match stdout.write_all(bytes).and_then(|()| stdout.flush()) {
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Err(ReaderLeft.into()),
        result => result.context("cannot write to stdout"),
    }
}

/// Writes the text to stdout, and ends its last line if it is open.
pub fn print(text: impl Display) -> Result<()> {
    let mut text = text.to_string();
    if !text.ends_with('\n') {
        text.push('\n');
    }
    write(text.as_bytes())
}

/// Writes the value to stdout as indented JSON.
pub fn print_json(value: &impl serde::Serialize) -> Result<()> {
    print(serde_json::to_string_pretty(value)?)
}

/// Tells the user something that is not a result.
pub fn note(text: impl Display) {
    let _ = writeln!(io::stderr(), "note: {text}");
}

/// Text from a file, made safe for a terminal: control characters are shown as escapes.
pub fn printable(text: &str) -> String {
    let mut safe = String::with_capacity(text.len());
    for character in text.chars() {
        if character.is_control() {
            safe.extend(character.escape_default());
        } else {
            safe.push(character);
        }
    }
    safe
}
