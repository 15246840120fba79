//! The subcommands. Each has a module with its `Arguments` and a `run` that takes them.

mod bench;
mod check;
mod compile;
mod completions;
mod doctor;
#[cfg(feature = "generate")]
mod generate;
mod inspect;
#[cfg(feature = "lab")]
mod profile;
mod run;
#[cfg(feature = "lab")]
mod sweep;
#[cfg(feature = "lab")]
mod trace;
#[cfg(feature = "lab")]
mod track;
#[cfg(feature = "lab")]
mod ttperf;

use anyhow::Result;

use crate::exit::Outcome;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Run a model on files, or on random data
    Run(run::Arguments),
    /// Generate text with a language model, for one prompt or as a chat
    #[cfg(feature = "generate")]
    Generate(generate::Arguments),
    /// Show a model's inputs, outputs, operators and memory
    Inspect(inspect::Arguments),
    /// Time a model
    Bench(bench::Arguments),
    /// Compare a target with the interpreter, and name the first layer that differs
    Check(check::Arguments),
    /// Show where the time goes, in a model or in a report of tt-metal's profiler
    #[cfg(feature = "lab")]
    Profile(profile::Arguments),
    /// Time the kernels of a pytest test or of one operator, as ttperf does
    #[cfg(feature = "lab")]
    Ttperf(ttperf::Arguments),
    /// Keep the operator configurations that models use
    #[cfg(feature = "lab")]
    Trace(trace::Arguments),
    /// Test and time many configurations, and judge coverage
    #[cfg(feature = "lab")]
    Sweep(sweep::Arguments),
    /// Write a model as C, a library, TOSA, or one of the compiler's stages
    Compile(compile::Arguments),
    /// Show which targets work here, and what to install for the rest
    Doctor(doctor::Arguments),
    /// Track performance over time: import results, find changes, alert, serve a dashboard
    #[cfg(feature = "lab")]
    Track(track::Arguments),
    /// Print a completion script for a shell
    Completions(completions::Arguments),
}

impl Command {
    pub fn run(self) -> Result<Outcome> {
        match self {
            Self::Run(arguments) => run::run(arguments),
            #[cfg(feature = "generate")]
            Self::Generate(arguments) => generate::run(arguments),
            Self::Inspect(arguments) => inspect::run(arguments),
            Self::Bench(arguments) => bench::run(arguments),
            Self::Check(arguments) => check::run(arguments),
            #[cfg(feature = "lab")]
            Self::Profile(arguments) => profile::run(arguments),
            #[cfg(feature = "lab")]
            Self::Ttperf(arguments) => ttperf::run(arguments),
            #[cfg(feature = "lab")]
            Self::Trace(arguments) => trace::run(arguments),
            #[cfg(feature = "lab")]
            Self::Sweep(arguments) => sweep::run(arguments),
            Self::Compile(arguments) => compile::run(arguments),
            Self::Doctor(arguments) => doctor::run(arguments),
            #[cfg(feature = "lab")]
            Self::Track(arguments) => track::run(arguments),
            Self::Completions(arguments) => completions::run(arguments),
        }
    }
}
