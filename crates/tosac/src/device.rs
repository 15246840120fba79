//! Running a model outside this process: under an emulator, or on another machine.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use tosac_launch::{Device, Log};
use tosac_target::Target;

/// What standalone C marks the start and end of.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Probes {
    None,
    Layers,
    /// Layers, and the outer loops in them.
    Loops,
}

/// Where and how to run a model.
#[derive(Clone)]
pub struct Launch {
    /// The default is [`usual_device`].
    pub device: Option<Device>,
    /// The longest that one run may take.
    pub timeout: Duration,
    pub log: Log,
    /// Without probes there is no profile, and a failure cannot name its layer.
    pub probes: Probes,
}

impl Default for Launch {
    fn default() -> Self {
        Self {
            device: None,
            timeout: Duration::from_secs(300),
            log: Arc::new(|_, _| {}),
            probes: Probes::Layers,
        }
    }
}

impl fmt::Debug for Launch {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_struct("Launch").field("device", &self.device).finish_non_exhaustive()
    }
}

/// This process for its own kind of processor, and the emulator for any other.
pub fn usual_device(target: &Target) -> Device {
    let is_x86 = target.machine == tosac_target::Machine::X86_64;
    if target.machine.is_native() || is_x86 { Device::Local } else { Device::Qemu }
}
