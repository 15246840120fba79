//! Judging a target's results by the interpreter's.

mod compare;
mod oracle;

pub use compare::{Difference, Layers, difference, tolerances};
pub use oracle::{Expected, Oracle};
