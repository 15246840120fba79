/// A broken rule of the IR. The message shows the operator, its operand types and the numbers at fault;
/// whoever knows the place in the user's file adds that.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct Error(String);

impl Error {
    pub fn new(message: impl Into<String>) -> Self {
        Self(message.into())
    }

    /// Puts `place` in front of the message.
    pub fn context(self, place: impl std::fmt::Display) -> Self {
        Self(format!("{place}: {}", self.0))
    }
}

pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Returns an [`Error`] with a formatted message unless the condition holds.
#[macro_export]
macro_rules! ensure {
    ($condition:expr, $($message:tt)+) => {{
        let holds: bool = $condition;
        if !holds {
            $crate::bail!($($message)+);
        }
    }};
}

/// Returns an [`Error`] with a formatted message.
#[macro_export]
macro_rules! bail {
    ($($message:tt)+) => {
        return Err($crate::Error::new(format!($($message)+)).into())
    };
}
