//! Renaming machines, targets, benchmarks and units. A name that is taken merges the two histories.
//!
//! Results that later arrive under an old name get the new one, so that a table which is imported
//! every night needs no editing. All of it runs inside the caller's transaction.

use std::borrow::Cow;
use std::collections::{BTreeSet, HashMap};

use anyhow::{Result, ensure};
use rusqlite::Connection;

use super::runs::{check_length, results_of, runs_without_results};
use super::{Differing, Measurement, Run, find_run, machine_id, note_edit, record_runs};
use crate::config::Pattern;
use crate::import::measurement;
use crate::machine::Machine;

/// For each kind of name, the new one of each old one.
pub(crate) struct Renames(HashMap<String, HashMap<String, String>>);

/// A machine as one text, split again at its last line break.
fn spelled(machine: &Machine) -> String {
    format!("{}\n{}", machine.name, machine.cpu)
}

impl Renames {
    pub fn load(db: &Connection) -> Result<Self> {
        let mut all: HashMap<String, HashMap<_, _>> = HashMap::new();
        let mut query = db.prepare_cached("SELECT what, old, new FROM renames")?;
        let mut rows = query.query([])?;
        while let Some(row) = rows.next()? {
            all.entry(row.get(0)?).or_default().insert(row.get(1)?, row.get(2)?);
        }
        Ok(Self(all))
    }

    pub fn apply(&self, run: &mut Run) {
        let new = |what: &str, old: &str| self.0.get(what)?.get(old);
        if let Some((name, cpu)) = new("machine", &spelled(&run.machine)).and_then(|it| it.rsplit_once('\n'))
        {
            run.machine = Machine { name: name.to_owned(), cpu: cpu.to_owned() };
        }
        let names = run.results.iter_mut().map(|result| ("benchmark", &mut result.benchmark));
        for (what, name) in names.chain([("target", &mut run.target)]) {
            if let Some(new) = new(what, name) {
                name.clone_from(new);
            }
        }
    }

    pub(super) fn applied<'a>(&self, runs: &'a [Run]) -> Cow<'a, [Run]> {
        let mut runs = Cow::Borrowed(runs);
        if !self.0.is_empty() {
            runs.to_mut().iter_mut().for_each(|run| self.apply(run));
        }
        runs
    }
}

/// No new name is ever an old one, so one look-up is enough and renaming back undoes it.
fn remember(db: &Connection, what: &str, old: &str, new: &str) -> Result<()> {
    check_length(what, new)?;
    db.execute("UPDATE renames SET new = ?3 WHERE what = ?1 AND new = ?2", (what, old, new))?;
    db.execute("REPLACE INTO renames VALUES (?, ?, ?)", (what, old, new))?;
    db.execute("DELETE FROM renames WHERE what = ? AND old = ?", (what, new))?;
    note_edit(db)
}

/// Puts run `id` where `run` says. If the same run is there already, the two become one.
fn move_run(db: &Connection, id: i64, run: Run) -> Result<()> {
    match find_run(db, &run)? {
        Some(twin) if twin != id => {
            record_runs(db, &[Run { results: results_of(db, id)?, ..run }], Differing::Add)?;
            db.execute("UPDATE findings SET run_id = ? WHERE run_id = ?", (twin, id))?;
            db.execute("DELETE FROM runs WHERE id = ?", [id])?
        }
        _ => {
            let place = (machine_id(db, &run.machine)?, &run.target, id);
            db.execute("UPDATE runs SET machine_id = ?, target = ? WHERE id = ?", place)?
        }
    };
    Ok(())
}

/// Each of `old` and `new` is a name, or a name with its processor as listings show it. Returns
/// the number of runs.
pub fn machine(db: &Connection, old: &str, new: &str) -> Result<usize> {
    let mut runs = runs_without_results(db)?;
    let known: BTreeSet<Machine> = runs.iter().map(|(_, run)| run.machine.clone()).collect();
    let whole = known.iter().find(|it| !it.cpu.is_empty() && it.to_string() == new);
    let renamed = |machine: &Machine| {
        whole.cloned().unwrap_or_else(|| Machine { name: new.to_owned(), cpu: machine.cpu.clone() })
    };
    let mut chosen: BTreeSet<Machine> =
        known.iter().filter(|it| it.name == old || it.to_string() == old).cloned().collect();
    let listed: Vec<String> = known.iter().take(20).map(Machine::to_string).collect();
    ensure!(!chosen.is_empty(), "no machine is called {old:?}; the database has {}", listed.join(", "));
    if chosen.iter().any(|machine| machine.name == old) {
        chosen.insert(Machine::named(old));
    }
    for machine in &chosen {
        remember(db, "machine", &spelled(machine), &spelled(&renamed(machine)))?;
    }
    runs.retain(|(_, run)| chosen.contains(&run.machine));
    let count = runs.len();
    runs.into_iter()
        .try_for_each(|(id, run)| move_run(db, id, Run { machine: renamed(&run.machine), ..run }))?;
    Ok(count)
}

/// Returns the number of runs.
pub fn target(db: &Connection, old: &str, new: &str) -> Result<usize> {
    let mut runs = runs_without_results(db)?;
    runs.retain(|(_, run)| run.target == old);
    let count = runs.len();
    ensure!(count > 0, "no run has the target {old:?}; see `tosac track runs`");
    remember(db, "target", old, new)?;
    runs.into_iter().try_for_each(|(id, run)| move_run(db, id, Run { target: new.to_owned(), ..run }))?;
    Ok(count)
}

/// Stores again, as `change` makes them, the results of the benchmarks that `is_chosen` by name and
/// unit. Returns the number of runs.
fn rewrite(
    db: &Connection,
    is_chosen: impl Fn(&str, &str) -> bool,
    change: impl Fn(Measurement) -> Measurement,
) -> Result<usize> {
    let mut query = db.prepare("SELECT id, name, unit FROM benchmarks")?;
    let mut chosen: Vec<(i64, String, String)> =
        query.query_map([], |row| row.try_into())?.collect::<Result<_, _>>()?;
    chosen.retain(|(_, name, unit)| is_chosen(name, unit));
    let mut runs = Vec::new();
    for (id, run) in if chosen.is_empty() { Vec::new() } else { runs_without_results(db)? } {
        let results = results_of(db, id)?.into_iter().filter(|it| is_chosen(&it.benchmark, &it.unit));
        let run = Run { results: results.map(&change).collect(), ..run };
        runs.extend((!run.results.is_empty()).then_some(run));
    }
    let ids = serde_json::to_string(&chosen.iter().map(|it| it.0).collect::<Vec<_>>())?;
    db.execute("DELETE FROM results WHERE benchmark_id IN (SELECT value FROM json_each(?))", [&ids])?;
    db.execute("DELETE FROM benchmarks WHERE id IN (SELECT value FROM json_each(?))", [&ids])?;
    record_runs(db, &runs, Differing::Add)?;
    for (_, benchmark, unit) in chosen {
        let new = change(Measurement {
            benchmark: benchmark.clone(),
            unit: unit.clone(),
            ..Measurement::default()
        });
        db.prepare_cached(
            "UPDATE findings SET benchmark = ?, unit = ? WHERE benchmark = ? AND coalesce(unit, ?4) = ?4",
        )?
        .execute((new.benchmark, new.unit, benchmark, unit))?;
    }
    Ok(runs.len())
}

/// Returns the number of runs.
pub fn benchmark(db: &Connection, old: &str, new: &str) -> Result<usize> {
    remember(db, "benchmark", old, new)?;
    let runs =
        rewrite(db, |name, _| name == old, |result| Measurement { benchmark: new.to_owned(), ..result })?;
    ensure!(runs > 0, "no benchmark is called {old:?}");
    Ok(runs)
}

/// Says that the values stored as `old` were really in the unit `new`. Returns the number of runs.
pub fn unit(db: &Connection, benchmarks: &Pattern, old: &str, new: &str) -> Result<usize> {
    let relabel = |result: Measurement| {
        let Measurement { samples, unit, .. } = measurement("", result.samples, new);
        Measurement { samples, unit, ..result }
    };
    let runs = rewrite(db, |name, unit| unit == old && benchmarks.matches(name), relabel)?;
    ensure!(runs > 0, "no such benchmark has the unit {old:?}; all times are stored as \"ns\"");
    Ok(runs)
}
