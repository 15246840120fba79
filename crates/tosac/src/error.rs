//! The one error type.

use std::fmt::{self, Display};

/// What went wrong, broadly. The message has the details.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum ErrorKind {
    /// A file could not be read or written, or the system refused memory.
    Io,
    /// The model is damaged, or uses something that tosac lacks.
    Model,
    /// The options name something that does not exist, or cannot run here.
    Options,
    /// There is no C compiler, or it failed.
    Toolchain,
    /// The tensors or buffers given to a run do not fit the model.
    Input,
    /// A run stopped: the model's own check of its data failed, or its device did.
    Run,
}

/// A failure, with a message in the terms of the user's model.
#[derive(Clone, Debug)]
pub struct Error {
    kind: ErrorKind,
    message: String,
}

pub type Result<T, E = Error> = std::result::Result<T, E>;

impl Error {
    pub fn kind(&self) -> ErrorKind {
        self.kind
    }

    /// Says which file a fault of the model is in.
    pub(crate) fn in_file(self, path: &std::path::Path) -> Self {
        match self.kind {
            ErrorKind::Model => self.kind.error(format!("{}: {self}", path.display())),
            _ => self,
        }
    }
}

impl ErrorKind {
    pub(crate) fn error(self, message: impl Display) -> Error {
        Error { kind: self, message: message.to_string() }
    }
}

impl Display for Error {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(&self.message)
    }
}

impl std::error::Error for Error {}

#[doc(hidden)]
impl From<tosac_gpu::Error> for Error {
    fn from(error: tosac_gpu::Error) -> Self {
        match error {
            tosac_gpu::Error::Host(error) => error.into(),
            tosac_gpu::Error::NotBuilt | tosac_gpu::Error::NoAdapter(_) => ErrorKind::Options.error(error),
            tosac_gpu::Error::Memory(_) => ErrorKind::Io.error(error),
            _ => ErrorKind::Run.error(error),
        }
    }
}

#[doc(hidden)]
impl From<tosac_launch::Error> for Error {
    fn from(error: tosac_launch::Error) -> Self {
        match error {
            tosac_launch::Error::Toolchain(error) => error.into(),
            tosac_launch::Error::Unsuitable(_) => ErrorKind::Options.error(error),
            _ => ErrorKind::Run.error(error),
        }
    }
}

#[doc(hidden)]
impl From<tosac_runtime::Error> for Error {
    fn from(error: tosac_runtime::Error) -> Self {
        let kind = match error {
            tosac_runtime::Error::Io { .. } => ErrorKind::Io,
            tosac_runtime::Error::Assertion(_) => ErrorKind::Run,
            tosac_runtime::Error::Saved(_) => ErrorKind::Model,
            tosac_runtime::Error::Quoting(_) => ErrorKind::Options,
            _ => ErrorKind::Toolchain,
        };
        kind.error(error)
    }
}
