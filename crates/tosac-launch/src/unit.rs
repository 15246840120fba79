//! What a measurement counts, and how people read it.

use serde::{Deserialize, Serialize};

/// What a device's counter counts. An emulator gives counts, which are never shown as time.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Unit {
    #[default]
    #[serde(rename = "ns")]
    Nanoseconds,
    /// Of the processor's clock, if the device is real hardware.
    Cycles,
    Instructions,
    /// Hexagon's bundles of up to four instructions.
    Packets,
}

impl Unit {
    /// The unit as it ends a JSON key or a CSV heading.
    pub fn name(self) -> &'static str {
        match self {
            Self::Nanoseconds => "ns",
            Self::Cycles => "cycles",
            Self::Instructions => "instructions",
            Self::Packets => "packets",
        }
    }

    /// Whether every run of the same inputs gives the same count, as under an emulator.
    pub fn is_exact(self) -> bool {
        matches!(self, Self::Instructions | Self::Packets)
    }

    /// A duration for people: `1.25 ms`, or a count such as `3.40 M`.
    pub fn show(self, value: f64) -> String {
        match self {
            Self::Nanoseconds => scaled(value, &[" ns", " µs", " ms", " s"]),
            _ => show_count(value),
        }
    }
}

/// A count to three figures: `512`, `3.40 k`, `301 M`.
pub fn show_count(value: f64) -> String {
    scaled(value, &["", " k", " M", " G", " T"])
}

fn scaled(mut value: f64, suffixes: &[&str]) -> String {
    let mut step = 0;
    while value.abs() >= 999.5 && step + 1 < suffixes.len() {
        value /= 1000.0;
        step += 1;
    }
    let decimals = match value.abs() {
        _ if step == 0 => 0,
        size if size < 9.995 => 2,
        size if size < 99.95 => 1,
        _ => 0,
    };
    format!("{value:.decimals$}{}", suffixes[step])
}
