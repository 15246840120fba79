//! Tests made from traces or from a grid: each checked against the interpreter, timed and stored.
//!
//! A [`Spec`] says what to run and can be sent to another machine. [`Runner::run`] gives a [`CaseResult`]
//! for each of its cases, and [`import`] stores [`Results`] once, however often they arrive.

mod grid;
mod results;
mod runner;
mod spec;
mod store;
mod worker;

pub use grid::{Grid, parse_shape};
pub use results::{CaseResult, Results, Verdict};
pub use runner::Runner;
pub use spec::{Case, Recipe, Settings, Shard, Spec, Sweep};
pub use store::{begin, costs, export, find_case, finished_cases, import, latest_tests};
pub use worker::work;
