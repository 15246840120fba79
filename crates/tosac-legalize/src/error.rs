//! Why a file was refused.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::fmt;

/// A file that is broken, or that needs something which is not supported.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{message}")]
pub struct Error {
    message: String,
    unsupported: Vec<String>,
}

pub type Result<T, E = Error> = std::result::Result<T, E>;

impl Error {
    /// One line for each thing in the model that is not supported. Empty for any other error.
    pub fn unsupported(&self) -> &[String] {
        &self.unsupported
    }

    pub fn invalid(message: impl Into<String>) -> Self {
        Self { message: message.into(), unsupported: Vec::new() }
    }

    pub fn lacking(things: Vec<String>) -> Self {
        let lines: String = things.iter().map(|thing| format!("\n  {thing}")).collect();
        Self { message: format!("the model needs what tosac does not support:{lines}"), unsupported: things }
    }

    /// Puts the place in the file in front of the message.
    pub fn at(self, place: impl fmt::Display) -> Self {
        Self { message: format!("{place}: {}", self.message), ..self }
    }
}

impl From<tosac_ir::Error> for Error {
    fn from(error: tosac_ir::Error) -> Self {
        Self::invalid(error.to_string())
    }
}

/// How many places to name for one thing that is not supported.
const PLACES_SHOWN: usize = 5;

/// The things in a model that are not supported, and the places that need each.
#[derive(Default)]
pub struct Lacking(RefCell<BTreeMap<String, Vec<String>>>);

impl Lacking {
    pub fn note(&self, thing: String, place: String) {
        let mut things = self.0.borrow_mut();
        let places = things.entry(thing).or_default();
        if !places.iter().take(PLACES_SHOWN).any(|known| *known == place) {
            places.push(place);
        }
    }

    pub fn is_empty(&self) -> bool {
        self.0.borrow().is_empty()
    }

    /// The result of `work` if it succeeds and lacks nothing. What it lacks is not kept.
    pub fn attempt<T>(&self, work: impl FnOnce() -> Result<T>) -> Option<T> {
        let earlier = self.0.take();
        let result = work().ok();
        let lacking = self.0.replace(earlier);
        result.filter(|_| lacking.is_empty())
    }

    /// One error that lists everything noted, if anything was.
    pub fn report(&self) -> Result<()> {
        let line = |(thing, places): (String, Vec<String>)| match places.len().saturating_sub(PLACES_SHOWN) {
            0 => format!("{thing} ({})", places.join(", ")),
            more => format!("{thing} ({} and {more} more)", places[..PLACES_SHOWN].join(", ")),
        };
        let lines: Vec<String> = self.0.take().into_iter().map(line).collect();
        if lines.is_empty() { Ok(()) } else { Err(Error::lacking(lines)) }
    }
}

/// Returns an error for a model that is wrong.
#[macro_export]
macro_rules! invalid {
    ($($message:tt)+) => {
        return Err($crate::Error::invalid(format!($($message)+)))
    };
}

/// Returns an error for a model that is right but out of reach. Legalization goes on, to list all of them.
#[macro_export]
macro_rules! unsupported {
    ($($message:tt)+) => {
        return Err($crate::Error::lacking(vec![format!($($message)+)]))
    };
}

/// [`invalid`] unless the condition holds.
#[macro_export]
macro_rules! ensure {
    ($condition:expr, $($message:tt)+) => {
        let holds: bool = $condition;
        if !holds {
            $crate::invalid!($($message)+);
        }
    };
}
