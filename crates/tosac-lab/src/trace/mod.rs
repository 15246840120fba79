//! The distinct operator configurations that models use, and how well tests cover them.

mod configuration;
pub mod coverage;
mod difference;
mod extract;
mod json;
mod notation;
mod store;
mod weights;

pub(crate) use configuration::digest;
pub use configuration::{Configuration, Extra, Trace, Traced};
pub use difference::Difference;
pub use extract::configurations;
pub use json::{read_json, write_json};
pub use store::{Added, add, load, remove};
pub(crate) use store::{configuration_at, insert_configuration};

#[cfg(test)]
mod tests;
