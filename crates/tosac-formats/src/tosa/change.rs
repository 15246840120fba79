//! The ways in which an export may give other results than its model.

use std::fmt;
use std::str::FromStr;

/// A kind of difference between a model and its export. Users must ask for each by its name.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Change {
    /// An integer of more than 32 bits is held in 32.
    NarrowIntegers,
    /// A run goes on where the model would stop it.
    DroppedChecks,
    /// A float operation that rounds once is composed from several.
    FloatRounding,
    /// All NaNs have the same bits.
    NanBits,
    /// A scatter that names a row twice may keep either write.
    RepeatedRows,
}

impl Change {
    pub const ALL: [Self; 5] =
        [Self::NarrowIntegers, Self::DroppedChecks, Self::FloatRounding, Self::NanBits, Self::RepeatedRows];

    pub fn name(self) -> &'static str {
        match self {
            Self::NarrowIntegers => "narrow-integers",
            Self::DroppedChecks => "dropped-checks",
            Self::FloatRounding => "float-rounding",
            Self::NanBits => "nan-bits",
            Self::RepeatedRows => "repeated-rows",
        }
    }
}

impl FromStr for Change {
    type Err = String;

    fn from_str(name: &str) -> Result<Self, String> {
        let found = Self::ALL.into_iter().find(|change| change.name() == name);
        found.ok_or_else(|| format!("expected one of {}", Self::ALL.map(Self::name).join(", ")))
    }
}

/// One difference between a model and its export.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Note {
    /// `None` for a difference in the type of an input or output that keeps every value.
    pub change: Option<Change>,
    pub text: String,
}

impl fmt::Display for Note {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.change {
            Some(change) => write!(f, "{}: {}", change.name(), self.text),
            None => f.write_str(&self.text),
        }
    }
}
