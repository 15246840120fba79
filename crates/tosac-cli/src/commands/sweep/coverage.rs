//! `tosac sweep coverage`.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use anyhow::Result;
use serde_json::Value;
use tosac_lab::database;
use tosac_lab::sweep::{self, Grid};
use tosac_lab::trace::coverage::{Counts, Coverage, Gap, Test};

use crate::commands::trace::{Selection, has_extension, read_all};
use crate::exit::Outcome;
use crate::lab::shortened;
use crate::model::CompileArguments;
use crate::output::{self, printable};
use crate::table::Table;

/// How many of one configuration's differing fields are listed.
const MOST_FIELDS: usize = 6;

#[derive(clap::Args)]
pub struct Arguments {
    /// Judge these tests, in place of the stored sweeps: TOML grids, JSON traces of tests, or models
    #[arg(long, visible_alias = "grid", value_name = "FILE", num_args = 1..)]
    tests: Vec<PathBuf>,
    /// Count only the stored sweeps of this target
    #[arg(long, conflicts_with = "tests")]
    target: Option<String>,
    #[command(flatten)]
    selection: Selection,
    /// Overlook differences in these fields or categories, such as quantization or shard_spec
    #[arg(long, value_name = "NAME", value_delimiter = ',')]
    ignore: Vec<String>,
    /// Exit with 1 if less than this percentage is covered exactly
    #[arg(long, value_name = "PERCENT", value_parser = crate::numbers::share)]
    fail_under: Option<f64>,
    /// List only the N most used configurations that lack an exact test; 0 lists all
    #[arg(long, value_name = "N", default_value_t = 20)]
    top: usize,
    /// Print the report as JSON
    #[arg(long)]
    json: bool,
}

pub fn run(arguments: &Arguments, db: &Path) -> Result<Outcome> {
    let store = database::open_existing(db)?;
    let models = arguments.selection.load(&store)?;
    let tests = match &arguments.tests[..] {
        [] => store.read(|db| sweep::latest_tests(db, arguments.target.as_deref()))?,
        files => read_tests(files)?,
    };
    if tests.is_empty() {
        output::note("no test was found: run `tosac sweep run`, or name some with --tests");
    }
    let coverage = Coverage::new(&models, &tests, &arguments.ignore);
    let top = if arguments.top == 0 { usize::MAX } else { arguments.top };
    if arguments.json { output::print_json(&coverage) } else { output::print(text(&coverage, top)) }?;
    match arguments.fail_under.filter(|&least| coverage.total.exact_percent() < least) {
        Some(least) => {
            output::note(format!("exact coverage is under {least} %"));
            Ok(Outcome::Finding)
        }
        None => Ok(Outcome::Success),
    }
}

fn read_tests(files: &[PathBuf]) -> Result<Vec<Test>> {
    let is_grid = |path: &PathBuf| has_extension(path, &["toml"]) || path == Path::new(Grid::READY_MADE);
    let (grids, others): (Vec<PathBuf>, Vec<PathBuf>) = files.iter().cloned().partition(is_grid);
    let mut tests = Test::all_of(&read_all(&others, &CompileArguments::default())?);
    for path in grids {
        tests.extend(Grid::read(&path)?.tests()?);
    }
    Ok(tests)
}

fn text(coverage: &Coverage, top: usize) -> String {
    let mut text =
        format!("{}\n{}\n", table("model", &coverage.by_model), table("operator", &coverage.by_operator));
    let (differing, missing): (Vec<&Gap>, Vec<&Gap>) =
        coverage.gaps.iter().partition(|gap| gap.nearest_test.is_some());
    for (title, gaps) in [("missing", missing), ("differing", differing)] {
        text.extend(gaps.iter().take(top).map(|gap| describe(title, gap)));
        if gaps.len() > top {
            text += &format!("and {} more {title}; --top 0 lists all\n", gaps.len() - top);
        }
        text.extend((!gaps.is_empty()).then_some('\n'));
    }
    let Counts { configurations, exact, differing, missing, failing, .. } = coverage.total;
    text += &format!(
        "{configurations} configurations: {exact} exact ({}), {differing} only exercised, {missing} missing",
        coverage.total.exact_share(),
    );
    if failing > 0 {
        text += &format!("\n{failing} of the exact ones gave a wrong result");
    }
    text
}

fn table(title: &str, rows: &BTreeMap<String, Counts>) -> Table {
    let mut table =
        Table::new([title, ">configurations", ">exact", ">differing", ">missing", ">exact share"]);
    for (name, counts) in rows {
        let numbers =
            [counts.configurations, counts.exact, counts.differing, counts.missing].map(|n| n.to_string());
        table.row([shortened(name, 60)].into_iter().chain(numbers).chain([counts.exact_share()]));
    }
    table
}

fn describe(title: &str, gap: &Gap) -> String {
    let hash: String = gap.hash.chars().take(10).collect();
    let models = shortened(&gap.models.join(", "), 80);
    let mut lines = vec![format!("{title} {hash}: {} {} in {models}", gap.operator, gap.signature)];
    lines.extend(gap.nearest_test.iter().map(|test| format!("  nearest test: {test}")));
    let side = |value: &Option<Value>| {
        value.as_ref().map_or("absent".to_owned(), |it| shortened(&it.to_string(), 48))
    };
    for difference in gap.differences.iter().take(MOST_FIELDS) {
        let (model, test) = (side(&difference.model), side(&difference.test));
        lines.push(format!("  {}: {model} in the model, {test} in the test", difference.field));
    }
    if gap.differences.len() > MOST_FIELDS {
        lines.push(format!("  and {} more fields", gap.differences.len() - MOST_FIELDS));
    }
    lines.iter().map(|line| printable(line) + "\n").collect()
}
