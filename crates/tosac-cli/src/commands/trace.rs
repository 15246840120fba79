//! `tosac trace`: the operator configurations that models use.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use serde_json::json;
use tosac_lab::database;
use tosac_lab::trace::{self, Configuration, Trace, Traced};
use tosac_track::store::{Connection, Store, Subject};

use crate::exit::Outcome;
use crate::lab::{self, Database, shortened};
use crate::model::{CompileArguments, ModelArguments};
use crate::output;
use crate::table::Table;

#[derive(clap::Args)]
pub struct Arguments {
    #[command(subcommand)]
    command: Command,
    #[command(flatten)]
    database: Database,
}

#[derive(clap::Subcommand)]
enum Command {
    /// Store the configurations of models, of an export, or of a file from tt-metal's tracer
    #[command(visible_alias = "import")]
    #[command(mut_args(hide_unless_it_shapes_the_graph))]
    Add {
        /// Models, folders of models, or JSON files. A model replaces its own earlier trace
        #[arg(required = true, value_name = "MODEL")]
        files: Vec<PathBuf>,
        #[command(flatten)]
        compiling: Box<CompileArguments>,
    },
    /// Show the stored configurations, and the models that use them
    List {
        /// Print them as JSON
        #[arg(long)]
        json: bool,
        #[command(flatten)]
        selection: Selection,
    },
    /// Write the stored configurations as JSON, in the layout of tt-metal's tracer
    Export {
        /// Where to write them
        #[arg(long, short, value_name = "FILE", default_value = "-")]
        output: PathBuf,
        #[command(flatten)]
        selection: Selection,
    },
    /// Forget models
    Remove {
        #[arg(required = true, value_name = "MODEL")]
        models: Vec<String>,
    },
}

fn hide_unless_it_shapes_the_graph(argument: clap::Arg) -> clap::Arg {
    let shapes_the_graph = ["shape", "matching", "signature"].contains(&argument.get_id().as_str());
    let is_hidden = !shapes_the_graph && !argument.is_positional();
    argument.hide(is_hidden)
}

/// A part of the stored trace.
#[derive(clap::Args)]
pub struct Selection {
    /// Only the configurations of this traced model; may be repeated
    #[arg(long, value_name = "NAME")]
    pub model: Vec<String>,
    /// Only this operator; may be repeated
    #[arg(long, value_name = "NAME")]
    pub op: Vec<String>,
}

impl Selection {
    pub fn load(&self, store: &Store) -> Result<Trace> {
        let mut trace = store.read(trace::load)?;
        ensure!(
            trace.iter().len() > 0,
            "the database holds no trace yet; start with `tosac trace add MODEL`"
        );
        trace.select(&self.model, &self.op)?;
        Ok(trace)
    }
}

pub fn run(arguments: Arguments) -> Result<Outcome> {
    let db = &arguments.database.db;
    match arguments.command {
        Command::Add { files, compiling } => {
            let read = Read::of(&files, &compiling)?;
            let add = |db: &Connection| {
                trace::add(db, &read.into_trace(|file| lab::folders_of(db, Subject::of_file(file).as_ref()))?)
            };
            let added = database::open(db)?.write(add)?;
            let trace::Added { models, configurations, new } = added;
            output::print(format!("{configurations} configurations in {models} model(s); {new} are new"))?;
        }
        Command::List { json, selection } => list(&selection.load(&database::open_existing(db)?)?, json)?,
        Command::Export { output, selection } => {
            let trace = selection.load(&database::open_existing(db)?)?;
            lab::stream_to(&output, |out| trace::write_json(&trace, out))?;
        }
        Command::Remove { models } => {
            database::open_existing(db)?
                .write(|db| models.iter().try_for_each(|model| trace::remove(db, model)))?;
        }
    }
    Ok(Outcome::Success)
}

pub fn has_extension(path: &Path, extensions: &[&str]) -> bool {
    extensions.iter().any(|wanted| path.extension().is_some_and(|found| found.eq_ignore_ascii_case(wanted)))
}

/// Models, folders of models and JSON files, before the models have their names.
struct Read {
    imported: Trace,
    models: Vec<(ModelArguments, Vec<Configuration>)>,
}

impl Read {
    fn of(paths: &[PathBuf], compiling: &CompileArguments) -> Result<Self> {
        let mut read = Self { imported: Trace::default(), models: Vec::new() };
        for path in expand_folders(paths)? {
            if has_extension(&path, &["json"]) {
                read.imported.merge(trace::read_json(&path)?);
                continue;
            }
            let model = ModelArguments {
                model: path.clone(),
                dtype: None,
                compiled: false,
                compiling: compiling.clone(),
            };
            let configurations =
                trace::configurations(&model.module()?).with_context(|| path.display().to_string())?;
            read.models.push((model, configurations));
        }
        Ok(read)
    }

    /// `folders` gives what goes before a file's name. A model that is given twice counts once.
    fn into_trace(self, folders: impl Fn(&Path) -> Result<String>) -> Result<Trace> {
        let (mut trace, mut seen) = (self.imported, BTreeSet::new());
        for (model, configurations) in self.models {
            let name = folders(&model.model)? + &lab::model_name(&model);
            if seen.insert(name.clone()) {
                configurations.into_iter().for_each(|configuration| trace.insert(configuration, &name, 1));
            }
        }
        Ok(trace)
    }
}

/// One trace of models, folders of models and JSON files, that is not to be stored.
pub fn read_all(paths: &[PathBuf], compiling: &CompileArguments) -> Result<Trace> {
    let read = Read::of(paths, compiling)?;
    let names = database::in_memory()?;
    read.into_trace(|file| {
        Ok(Subject::of_file(file).map(|it| it.claim(names.db())).transpose()?.unwrap_or_default().0)
    })
}

fn expand_folders(paths: &[PathBuf]) -> Result<Vec<PathBuf>> {
    let mut files = Vec::new();
    for path in paths {
        if !path.is_dir() {
            files.push(path.clone());
            continue;
        }
        let entries = path.read_dir().with_context(|| format!("cannot read {}", path.display()))?;
        let mut models = entries.map(|entry| Ok(entry?.path())).collect::<Result<Vec<_>>>()?;
        models.retain(|model| has_extension(model, &["tflite", "onnx", "tosa", "mlir"]));
        ensure!(!models.is_empty(), "{} holds no .tflite, .onnx, .tosa or .mlir file", path.display());
        models.sort();
        files.append(&mut models);
    }
    Ok(files)
}

fn list(trace: &Trace, as_json: bool) -> Result<()> {
    if as_json {
        let entry = |Traced { configuration: it, uses }: &Traced| json!({"hash": it.hash, "operator": it.operator, "signature": it.signature(), "models": uses});
        return output::print_json(&trace.iter().map(entry).collect::<Vec<_>>());
    }
    let mut table = Table::new(["hash", "operator", "tensors", "models"]);
    for Traced { configuration, uses } in trace.iter() {
        let used = |(model, &count): (&String, &u64)| {
            if count == 1 { model.clone() } else { format!("{model} x{count}") }
        };
        let models = uses.iter().map(used).collect::<Vec<_>>().join(", ");
        let tensors = shortened(&configuration.signature(), 64);
        table.row([configuration.short_hash(), configuration.operator.clone(), tensors, models]);
    }
    output::print(format!("{table}\n{} configurations", trace.iter().len()))
}
