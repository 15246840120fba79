//! How tests in another process report what they run: a file of JSON lines, named in the environment.
//!
//! `tosac ttperf` and `tosac sweep run --command` make the file. The Python package asks for a
//! [`Recorder`], and reports to it when there is one.

use std::io::Write;
use std::path::PathBuf;
use std::process::Command;
use std::sync::OnceLock;

use anyhow::{Context, Result};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use tempfile::NamedTempFile;
use tosac::Model;
use tosac_ir::Module;
use tosac_runtime::Profile;

use crate::trace::coverage::Test;

/// What the process that started the tests wants to know.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mode {
    /// The configurations of each model that runs.
    Trace,
    /// The time of each kernel of each run.
    Kernels,
}

impl Mode {
    const ALL: [Mode; 2] = [Mode::Trace, Mode::Kernels];

    fn variable(self) -> &'static str {
        match self {
            Mode::Trace => "TOSAC_RECORD_TRACE",
            Mode::Kernels => "TOSAC_RECORD_KERNELS",
        }
    }
}

/// One call of a kernel.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Kernel {
    pub operator: String,
    pub target: String,
    pub cores: usize,
    pub duration_ns: f64,
}

/// The tests' end of the file.
#[derive(Debug)]
pub struct Recorder {
    mode: Mode,
    path: PathBuf,
}

impl Recorder {
    /// The recorder that the environment asks for, if it does.
    pub fn get() -> Option<&'static Recorder> {
        static RECORDER: OnceLock<Option<Recorder>> = OnceLock::new();
        let asked = |mode: Mode| Some(Recorder { mode, path: std::env::var_os(mode.variable())?.into() });
        RECORDER.get_or_init(|| Mode::ALL.into_iter().find_map(asked)).as_ref()
    }

    pub fn mode(&self) -> Mode {
        self.mode
    }

    /// For [`Mode::Trace`]: a model ran for the first time.
    pub fn module(&self, module: &Module) -> Result<()> {
        let test = std::env::var("PYTEST_CURRENT_TEST").unwrap_or_else(|_| "command".to_owned());
        self.append(Test::in_module(test.trim_end_matches(" (call)"), module)?)
    }

    /// For [`Mode::Kernels`]: a model ran.
    pub fn run(&self, model: &Model, run: &Profile) -> Result<()> {
        let layers = &model.plan().context("the interpreter has no kernels to profile")?.layers;
        self.append(run.calls.iter().map(|call| Kernel {
            operator: crate::profile::describe_layer(&layers[call.layer]).operators(),
            target: model.target().to_owned(),
            cores: call.spans.iter().map(|span| span.thread + 1).max().unwrap_or(1),
            duration_ns: (call.end_ns - call.start_ns) as f64,
        }))
    }

    /// One write to a file in append mode, so that threads and processes do not mix their lines.
    fn append(&self, lines: impl IntoIterator<Item = impl Serialize>) -> Result<()> {
        let mut text = Vec::new();
        for line in lines {
            serde_json::to_writer(&mut text, &line)?;
            text.push(b'\n');
        }
        let written =
            std::fs::File::options().append(true).open(&self.path).and_then(|mut file| file.write_all(&text));
        written.with_context(|| {
            format!("cannot record to {}, which ${} names", self.path.display(), self.mode.variable())
        })
    }
}

/// The end of the file that starts the tests.
pub(crate) struct Recording {
    mode: Mode,
    file: NamedTempFile,
}

impl Recording {
    /// Makes the file, and names it in the environment of `command`.
    pub fn of(command: &mut Command, mode: Mode) -> Result<Recording> {
        let file = NamedTempFile::new().context("cannot make a temporary file")?;
        for other in Mode::ALL {
            command.env_remove(other.variable());
        }
        command.env(mode.variable(), file.path());
        Ok(Recording { mode, file })
    }

    /// What was reported. A last line that a kill cut short is left out.
    pub fn lines<T: DeserializeOwned>(&self) -> Result<Vec<T>> {
        let text = std::fs::read(self.file.path())?;
        let whole = text.split_inclusive(|&byte| byte == b'\n').filter(|line| line.ends_with(b"\n"));
        let lines: Result<_, _> = whole.map(serde_json::from_slice).collect();
        lines.with_context(|| {
            format!("cannot read ${}; is the Python package this version?", self.mode.variable())
        })
    }
}
