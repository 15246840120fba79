//! The arguments that choose a device, and its log.

use std::fs::File;
use std::io::{self, Write};
use std::path::PathBuf;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use tosac::device::{Launch, Probes};
use tosac_launch::{Device, Level};

use crate::output::{self, printable};

#[derive(clap::Args, Clone)]
#[command(next_help_heading = "Devices")]
pub struct DeviceArguments {
    /// Where to run: local, qemu, ssh://USER@HOST, adb://SERIAL, or exec:COMMAND for a board's own script
    /// [default: qemu for a foreign target, else local]
    #[arg(long)]
    pub device: Option<Device>,
    /// The longest that a run on a device may take, in seconds [default: 300]. For `run`, it may also limit
    /// each sample on this machine
    #[arg(long, value_name = "SECONDS", value_parser = crate::numbers::seconds)]
    pub timeout: Option<Duration>,
    /// How much of the device's log to show
    #[arg(long, value_enum, value_name = "LEVEL", default_value = "warning")]
    log_level: LogLevel,
    /// Save the device's whole log
    #[arg(long, value_name = "FILE")]
    log_file: Option<PathBuf>,
    /// One file for all the models of a command.
    #[arg(skip)]
    opened: Arc<OnceLock<Option<File>>>,
    #[arg(skip = Probes::Layers)]
    pub probes: Probes,
}

/// The value of `--instrument`.
#[derive(clap::ValueEnum, Clone, Copy)]
pub enum Instrument {
    /// Each kernel
    Ops,
    /// Each kernel, and its outer loops
    Loops,
}

pub fn probes(instrument: Option<Instrument>) -> Probes {
    match instrument {
        None => Probes::None,
        Some(Instrument::Ops) => Probes::Layers,
        Some(Instrument::Loops) => Probes::Loops,
    }
}

#[derive(clap::ValueEnum, Clone, Copy)]
enum LogLevel {
    Error,
    Warning,
    Info,
    Debug,
}

impl DeviceArguments {
    pub fn launch(&self) -> Launch {
        let arguments = self.clone();
        Launch {
            device: self.device.clone(),
            timeout: self.timeout.unwrap_or(Launch::default().timeout),
            log: Arc::new(move |level, line| arguments.log(level, line)),
            probes: self.probes,
        }
    }

    fn log(&self, level: Level, line: &str) {
        let line = format!("device {}: {}\n", format!("{level:?}").to_lowercase(), printable(line));
        let shown = match self.log_level {
            LogLevel::Error => Level::Error,
            LogLevel::Warning => Level::Warning,
            LogLevel::Info => Level::Info,
            LogLevel::Debug => Level::Debug,
        };
        if level <= shown {
            let _ = io::stderr().write_all(line.as_bytes());
        }
        let Some(path) = &self.log_file else { return };
        let complain = |error: io::Error| output::note(format!("cannot write {}: {error}", path.display()));
        if let Some(mut file) = self.opened.get_or_init(|| File::create(path).map_err(complain).ok()).as_ref()
        {
            file.write_all(line.as_bytes()).unwrap_or_else(complain);
        }
    }
}
