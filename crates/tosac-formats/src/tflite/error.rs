//! Why a file was refused.

use std::fmt;

use crate::flatbuffer::OutOfBounds;

/// A file that is broken, or that needs something which is not supported.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{message}")]
pub struct Error {
    message: String,
    unsupported: Vec<String>,
}

pub(super) type Result<T, E = Error> = std::result::Result<T, E>;

impl Error {
    /// One line for each thing in the model that is not supported. Empty for any other error.
    pub fn unsupported(&self) -> &[String] {
        &self.unsupported
    }

    pub(super) fn invalid(message: impl Into<String>) -> Self {
        Self { message: message.into(), unsupported: Vec::new() }
    }

    pub(super) fn lacking(things: Vec<String>) -> Self {
        let lines: String = things.iter().map(|thing| format!("\n  {thing}")).collect();
        Self { message: format!("the model needs what tosac does not support:{lines}"), unsupported: things }
    }

    /// Puts the place in the file in front of the message.
    pub(super) fn at(self, place: impl fmt::Display) -> Self {
        Self { message: format!("{place}: {}", self.message), ..self }
    }
}

impl From<OutOfBounds> for Error {
    fn from(error: OutOfBounds) -> Self {
        Self::invalid(error.to_string())
    }
}

impl From<tosac_ir::Error> for Error {
    fn from(error: tosac_ir::Error) -> Self {
        Self::invalid(error.to_string())
    }
}

/// Returns an error for a model that is wrong.
macro_rules! invalid {
    ($($message:tt)+) => {
        return Err($crate::tflite::Error::invalid(format!($($message)+)))
    };
}

/// Returns an error for a model that is right but out of reach. Legalization goes on, to list all of them.
macro_rules! unsupported {
    ($($message:tt)+) => {
        return Err($crate::tflite::Error::lacking(vec![format!($($message)+)]))
    };
}

/// [`invalid`] unless the condition holds.
macro_rules! ensure {
    ($condition:expr, $($message:tt)+) => {
        let holds: bool = $condition;
        if !holds {
            $crate::tflite::invalid!($($message)+);
        }
    };
}

pub(super) use {ensure, invalid, unsupported};
