//! Which machine took a measurement.

use std::fmt;

use serde::{Deserialize, Serialize};

/// Timings are compared only when both fields agree.
///
/// The processor is part of the identity because a pool of CI runners can hide several models
/// behind one name. The operating system is not: an update should show as a change in a series
/// instead of ending it.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Machine {
    pub name: String,
    /// Empty when the source of the results does not say.
    #[serde(default)]
    pub cpu: String,
}

impl Machine {
    /// This machine, named by `$TOSAC_MACHINE` or else by its host name.
    pub fn current() -> Self {
        let name = std::env::var("TOSAC_MACHINE")
            .ok()
            .filter(|name| !name.is_empty())
            .unwrap_or_else(|| gethostname::gethostname().to_string_lossy().into_owned());
        Self { name, cpu: cpu_model().unwrap_or_else(|| std::env::consts::ARCH.to_owned()) }
    }

    /// A machine of which only the name is known.
    pub fn named(name: impl Into<String>) -> Self {
        Self { name: name.into(), cpu: String::new() }
    }
}

impl fmt::Display for Machine {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (self.name.as_str(), self.cpu.as_str()) {
            ("", "") => f.write_str("unnamed machine"),
            (only, "") | ("", only) => f.write_str(only),
            (name, cpu) => write!(f, "{name} ({cpu})"),
        }
    }
}

fn cpu_model() -> Option<String> {
    if cfg!(target_os = "macos") {
        let mut sysctl = std::process::Command::new("sysctl");
        let output = sysctl.args(["-n", "machdep.cpu.brand_string"]).output().ok()?;
        return Some(String::from_utf8_lossy(&output.stdout).trim().to_owned());
    }
    model_in_cpuinfo(&std::fs::read_to_string("/proc/cpuinfo").ok()?)
}

fn model_in_cpuinfo(cpuinfo: &str) -> Option<String> {
    let field = |wanted: &str| {
        let mut fields = cpuinfo.lines().filter_map(|line| line.split_once(':'));
        let (_, value) = fields.find(|(name, _)| name.trim() == wanted)?;
        Some(value.split_whitespace().collect::<Vec<_>>().join(" "))
    };
    // Arm kernels give numbers for the maker and the core, and no name.
    field("model name").or_else(|| Some(format!("Arm {} {}", field("CPU implementer")?, field("CPU part")?)))
}

#[cfg(test)]
mod tests {
    use super::model_in_cpuinfo;

    #[test]
    fn names_x86_and_arm_processors() {
        let x86 = "model\t: 1\nmodel name\t: AMD EPYC  7B13\n";
        assert_eq!(model_in_cpuinfo(x86).unwrap(), "AMD EPYC 7B13");
        let arm = "CPU implementer\t: 0x41\nCPU part\t: 0xd0c\n";
        assert_eq!(model_in_cpuinfo(arm).unwrap(), "Arm 0x41 0xd0c");
    }
}
