//! What the profiling and sweeping commands share.

use std::ffi::OsString;
use std::io::{self, BufWriter, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use clap::ValueEnum;
use tosac_lab::profile::Unit;
use tosac_lab::sweep::Runner;
use tosac_track::store::{self, Measurement, Run, Store, Subject};

use crate::model::{CompileArguments, ModelArguments};
use crate::output::{self, ReaderLeft};

#[derive(clap::Args)]
pub struct Database {
    /// The lab's database
    #[arg(long, global = true, value_name = "FILE", env = "TOSAC_DB", default_value = store::DEFAULT_PATH)]
    pub db: PathBuf,
}

/// For commands that only measure, unless they are given a database.
#[derive(clap::Args)]
pub struct Recording {
    /// Also record the results in this database, for `tosac track`
    #[arg(long, value_name = "FILE")]
    db: Option<PathBuf>,
}

impl Recording {
    /// Stores `results` as a run of the current commit on this machine. They are named after `subject`.
    pub fn record(
        &self,
        source: &str,
        target: &str,
        subject: Option<&Subject>,
        results: impl FnOnce() -> Vec<Measurement>,
    ) -> Result<()> {
        let Some(db) = &self.db else { return Ok(()) };
        let mut results = results();
        if results.is_empty() {
            return Ok(());
        }
        let mut store = Store::open(db)?;
        let folders = store.write(|db| folders_of(db, subject))?;
        results.iter_mut().for_each(|result| result.benchmark.insert_str(0, &folders));
        store.record(&[Run { results, ..Run::here(source, target) }]).map(drop)
    }
}

/// What goes before a model's name in this database, if another file has that name there.
pub fn folders_of(db: &store::Connection, subject: Option<&Subject>) -> Result<String> {
    let (folders, remark) = subject.map(|subject| subject.claim(db)).transpose()?.unwrap_or_default();
    remark.iter().for_each(|remark| output::note(output::printable(remark)));
    Ok(folders)
}

/// The flags that make a build another one than the usual, to follow its target's name in the tracker.
pub fn build_flags(compiling: &CompileArguments) -> String {
    fn spelled(value: &impl ValueEnum) -> Option<String> {
        Some(value.to_possible_value()?.get_name().to_owned())
    }
    let given = |flag: &Option<String>, variable| {
        flag.clone().or(std::env::var(variable).ok()).filter(|it| !it.is_empty())
    };
    // Native code is the default wherever it exists, and `$CC` means nothing to it.
    let backend = compiling.backend.as_ref().and_then(spelled).filter(|name| name != "native");
    let flags = [
        ("match", spelled(&compiling.matching).filter(|name| name != "litert")),
        ("backend", backend.clone()),
        ("optimize", compiling.optimize.as_ref().and_then(spelled)),
        ("tune", compiling.tune.then(String::new)),
        ("gpu-limits", given(&compiling.gpu_limits, "TOSAC_GPU_LIMITS")),
        ("cc", if backend.is_some() { given(&compiling.cc, "CC") } else { compiling.cc.clone() }),
        ("cflags", compiling.cflags.clone()),
        ("float-abi", compiling.float_abi.clone().filter(|abi| abi != "hard")),
    ];
    let spell =
        |(flag, value): (&str, Option<String>)| Some(format!(", --{flag} {}", value?).trim_end().to_owned());
    flags.into_iter().filter_map(spell).collect()
}

/// A model's name in traces and benchmarks: its file's, wherever that lies, and what the flags make of it.
pub fn model_name(arguments: &ModelArguments) -> String {
    let ModelArguments { model, dtype, compiling, .. } = arguments;
    let mut name = model.file_name().unwrap_or(model.as_os_str()).to_string_lossy().into_owned();
    name.extend(dtype.map(|dtype| format!(" {dtype}")));
    name.extend(compiling.shape.iter().map(|(input, shape)| format!(" {input}{shape:?}")));
    name.extend(compiling.signature.iter().map(|key| format!(" {key}")));
    name
}

/// Runs cases in further processes of this program, by default on all cores.
pub fn runner(jobs: Option<usize>) -> Result<Runner> {
    let mut worker = crate::own_command()?;
    worker.extend(["sweep", "case"].map(OsString::from));
    let cores = || std::thread::available_parallelism().map_or(1, usize::from);
    Ok(Runner { worker, jobs: jobs.unwrap_or_else(cores) })
}

/// Streams output that may be large to a file, or for `-` to stdout.
pub fn stream_to(path: &Path, write: impl FnOnce(&mut dyn Write) -> Result<()>) -> Result<()> {
    if path != Path::new("-") {
        return tosac_files::write_with(path, write)
            .with_context(|| format!("cannot write {}", path.display()));
    }
    let mut stdout = BufWriter::with_capacity(1 << 16, Stdout { is_closed: false });
    let written = write(&mut stdout);
    if stdout.get_ref().is_closed { Err(ReaderLeft.into()) } else { written }
}

/// Remembers a closed pipe, which serialisers would report in an error of their own.
struct Stdout {
    is_closed: bool,
}

impl Stdout {
    fn watched<T>(&mut self, result: io::Result<T>) -> io::Result<T> {
        result.inspect_err(|error| self.is_closed |= error.kind() == io::ErrorKind::BrokenPipe)
    }
}

impl Write for Stdout {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.watched(io::stdout().write(bytes))
    }

    fn flush(&mut self) -> io::Result<()> {
        self.watched(io::stdout().flush())
    }
}

/// The heading of a column of durations. Counts are never called time.
pub fn duration_heading(unit: Unit) -> String {
    format!(">{}", if unit == Unit::Nanoseconds { "time" } else { unit.name() })
}

/// At most `width` characters. The middle goes, since names differ at both ends.
pub fn shortened(text: &str, width: usize) -> String {
    let count = text.chars().count();
    if count <= width {
        return text.to_owned();
    }
    let head = width / 3;
    let (start, end) = (text.chars().take(head), text.chars().skip(count - (width - head - 1)));
    start.chain(['…']).chain(end).collect()
}
