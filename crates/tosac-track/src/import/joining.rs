//! How new results join the stored history. Where they could merge with another series, start a
//! second one or be judged the wrong way round, the import stops and says how to settle it.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};

use anyhow::{Context, Result, bail, ensure};
use rusqlite::{Connection, OptionalExtension};

use super::units::conversion;
use super::{Batch, Options, merge_samples};
use crate::direction;
use crate::store::{Processors, Recorded, Renames, Run, find_run, record_runs};

/// Stores the batches, inside the caller's transaction.
pub fn store_all(db: &Connection, batches: &mut [Batch], options: &Options) -> Result<Vec<Recorded>> {
    refuse_collapsed_places(batches)?;
    if options.machine.is_none() {
        refuse_parallel_histories(batches)?;
    }
    let store =
        |batch: &mut Batch| batch.store(db, options).with_context(|| format!("cannot import {}", batch.name));
    batches.iter_mut().map(store).collect()
}

fn day(run: &Run) -> i64 {
    run.date.as_second().div_euclid(86_400)
}

fn share_a_benchmark(a: &Run, b: &Run) -> bool {
    let names: HashSet<&str> = a.results.iter().map(|result| &*result.benchmark).collect();
    b.results.iter().any(|result| names.contains(&*result.benchmark))
}

/// `--machine` may rename a file's machine, but not make one of two that ran side by side.
fn refuse_collapsed_places(batches: &[Batch]) -> Result<()> {
    let mut first_of = HashMap::new();
    for (run, stated) in batches.iter().flat_map(|batch| batch.runs.iter().zip(&batch.stated_places)) {
        let (other, theirs) = *first_of.entry((&run.machine, &run.target, day(run))).or_insert((run, stated));
        for (flag, own, theirs) in [("--machine", &stated.0, &theirs.0), ("--target", &stated.1, &theirs.1)] {
            ensure!(
                own == theirs || own.is_empty() || theirs.is_empty() || !share_a_benchmark(run, other),
                "{flag} would merge {theirs:?} and {own:?}, which were measured on the same day; leave it out"
            );
        }
    }
    Ok(())
}

/// Two files that name no machine, and that have different runs of a benchmark in the same period,
/// are likelier to come from two machines than from one.
fn refuse_parallel_histories(batches: &[Batch]) -> Result<()> {
    fn nameless(batch: &Batch) -> impl Iterator<Item = &Run> + Clone {
        batch.runs.iter().filter(|run| run.machine.name.is_empty() && !batch.is_export)
    }
    for history in batches.iter().filter(|batch| batch.runs.len() > 1) {
        let by_date: BTreeMap<_, &Run> = nameless(history).map(|run| (run.date, run)).collect();
        for other in batches {
            let is_rival = |run: &Run| {
                let around = by_date.range(..=run.date).next_back().zip(by_date.range(run.date..).next());
                around.is_some_and(|((_, before), _)| {
                    before.date != run.date && before.target == run.target && share_a_benchmark(run, before)
                })
            };
            ensure!(
                !nameless(other).any(is_rival),
                "{} and {} cover the same days and name no machine; import each with its own --machine",
                history.name,
                other.name
            );
        }
    }
    Ok(())
}

impl Batch {
    /// Gives machines, benchmarks and units the names that they have in the database.
    pub fn align(&mut self, db: &Connection) -> Result<()> {
        if let Some(subject) = self.subject.take() {
            let (folders, renamed) = subject.claim(db)?;
            let results = self.runs.iter_mut().flat_map(|run| &mut run.results);
            results.for_each(|result| result.benchmark.insert_str(0, &folders));
            self.warnings.extend(renamed);
        }
        if self.format.contains("table") && !self.is_export {
            self.align_case(db)?;
        }
        let renames = Renames::load(db)?;
        self.runs.iter_mut().for_each(|run| renames.apply(run));
        if self.is_export { Ok(()) } else { self.align_units(db) }
    }

    fn store(&mut self, db: &Connection, options: &Options) -> Result<Recorded> {
        if let Some(keeper) = &self.keeper {
            return keeper(db);
        }
        self.align(db)?;
        if let (Some(content), [run]) = (&self.undated, self.runs.as_mut_slice()) {
            // The same file, untouched, is the same run even though the checkout has moved on.
            let mut find =
                db.prepare_cached("SELECT key FROM runs WHERE date_ms = ? AND key LIKE ? || ' %'")?;
            let known = find.query_row((run.date.as_millisecond(), content), |row| row.get(0)).optional()?;
            run.key = known.or(run.key.take());
        }
        if !self.is_export {
            self.join_repeated_runs();
            self.check_results(db, options)?;
            self.check_machines(db, options)?;
        }
        let recorded = record_runs(db, &self.runs, options.differing)?;
        self.records.iter().try_for_each(|records| records.restore(db, &self.runs))?;
        Ok(recorded)
    }

    /// People retype a table's names in another letter case. A new name that differs from just one
    /// stored name only in that, and that the table does not have in both forms, is that name.
    fn align_case(&mut self, db: &Connection) -> Result<()> {
        let (mut machines, mut benchmarks) = (Vec::new(), Vec::new());
        for run in &mut self.runs {
            machines.push(&mut run.machine.name);
            benchmarks.extend(run.results.iter_mut().map(|result| &mut result.benchmark));
        }
        for (table, names) in
            [("machines WHERE id IN (SELECT machine_id FROM runs)", machines), ("benchmarks", benchmarks)]
        {
            let mut stored: HashMap<String, Vec<String>> = HashMap::new();
            for name in
                db.prepare(&format!("SELECT DISTINCT name FROM {table}"))?.query_map([], |row| row.get(0))?
            {
                let name: String = name?;
                stored.entry(name.to_lowercase()).or_default().push(name);
            }
            if stored.is_empty() {
                continue;
            }
            let own: HashSet<&str> = names.iter().map(|name| name.as_str()).collect();
            let respelled =
                own.iter().filter_map(|&name| match stored.get(&name.to_lowercase())?.as_slice() {
                    [only] if !own.contains(only.as_str()) => Some((name.to_owned(), only)),
                    _ => None,
                });
            let respelled: BTreeMap<String, &String> = respelled.collect();
            self.warnings.extend(
                respelled.iter().map(|(name, known)| format!("took {name:?} for the stored {known:?}")),
            );
            for name in names {
                respelled.get(name).into_iter().for_each(|known| name.clone_from(known));
            }
        }
        Ok(())
    }

    /// Rows that spell one run in two ways hold samples of it, and do not correct each other.
    fn join_repeated_runs(&mut self) {
        let mut index_of = HashMap::new();
        for run in std::mem::take(&mut self.runs) {
            let identity = (run.machine.clone(), run.target.clone(), run.effective_key());
            let index = *index_of.entry(identity).or_insert(self.runs.len());
            match self.runs.get_mut(index) {
                Some(earlier) => earlier.results.extend(run.results),
                None => self.runs.push(run),
            }
        }
        self.runs.iter_mut().for_each(|run| run.results = merge_samples(std::mem::take(&mut run.results)));
    }

    /// Converts to the unit that a series already has: the stored one, or else the file's first.
    fn align_units(&mut self, db: &Connection) -> Result<()> {
        let mut stored = db.prepare_cached(
            "SELECT unit FROM benchmarks WHERE name = ?1 AND (unit = ?2 OR EXISTS (
                 SELECT 1 FROM machines JOIN runs ON machine_id = machines.id
                 CROSS JOIN results ON run_id = runs.id AND benchmark_id = benchmarks.id
                 WHERE machines.name = ?3 AND target = ?4))",
        )?;
        let mut places: HashMap<(String, String), HashMap<String, Vec<String>>> = HashMap::new();
        for Run { machine, target, results, .. } in &mut self.runs {
            let units_of = places.entry((machine.name.clone(), target.clone())).or_default();
            for result in results {
                if !units_of.contains_key(&result.benchmark) {
                    let series = (&result.benchmark, &result.unit, &machine.name, &*target);
                    let units = stored.query_map(series, |row| row.get(0))?.collect::<Result<_, _>>()?;
                    units_of.insert(result.benchmark.clone(), units);
                }
                let Some(units) = units_of.get_mut(&result.benchmark).filter(|it| !it.contains(&result.unit))
                else {
                    continue;
                };
                let name = &result.benchmark;
                if let Some((unit, factor)) =
                    units.iter().find_map(|it| Some((it, conversion(&result.unit, it)?)))
                {
                    result.samples.iter_mut().for_each(|sample| *sample *= factor);
                    result.unit.clone_from(unit);
                    continue;
                }
                match units.first() {
                    // A cell that says `failed` has no unit of its own.
                    Some(unit) if result.samples.is_empty() && result.unit.is_empty() => {
                        result.unit.clone_from(unit)
                    }
                    None if result.samples.is_empty() && result.unit.is_empty() => {}
                    Some(unit) if result.unit.is_empty() => {
                        bail!("{name:?} is measured in {unit} elsewhere and has no unit here; pass --unit")
                    }
                    _ if units.contains(&String::new()) => bail!(
                        "{name:?} is in {} here, and has no unit elsewhere. Import its table with --unit, or give \
                         the stored values theirs with `tosac track rename unit '' UNIT`",
                        result.unit
                    ),
                    _ => units.push(result.unit.clone()),
                }
            }
        }
        Ok(())
    }

    fn check_results(&self, db: &Connection, options: &Options) -> Result<()> {
        let mut known = db.prepare_cached("SELECT 1 FROM benchmarks WHERE name = ? AND unit = ?")?;
        let mut seen = HashSet::new();
        for (run, result) in self.runs.iter().flat_map(|run| run.results.iter().map(move |it| (run, it))) {
            let (name, unit) = (&result.benchmark, &result.unit);
            ensure!(!result.has_negative_time(), "{name:?} has a negative time");
            if unit == "ns" || result.higher_is_better.is_some() || !seen.insert((name, unit)) {
                continue;
            }
            let is_in_doubt = self.is_doubtful && unit.is_empty() && direction::of_name(name).is_none();
            let in_unit = if unit.is_empty() { String::new() } else { format!(" in {unit}") };
            ensure!(
                direction::is_settled(name, unit) && !is_in_doubt
                    || options
                        .config
                        .settings(name, &run.machine.name, &run.target)
                        .higher_is_better
                        .is_some()
                    || known.exists((name, unit))?,
                "nothing says whether more of {name:?}{in_unit} is better or worse; pass --better higher or \
                 lower once, or set higher_is_better in the settings"
            );
        }
        Ok(())
    }

    fn check_machines(&self, db: &Connection, options: &Options) -> Result<()> {
        if self.runs.iter().all(|run| !run.machine.cpu.is_empty()) {
            return Ok(());
        }
        let processors = Processors::load(db)?;
        let mut other_source = db.prepare_cached(
            "SELECT source FROM machines JOIN runs ON machine_id = machines.id CROSS JOIN results ON run_id = runs.id
             WHERE machines.name = '' AND target = ?1 AND source != ?2
                 AND benchmark_id IN (SELECT id FROM benchmarks WHERE name = ?3)",
        )?;
        let mut checked = BTreeSet::new();
        for run in self.runs.iter().filter(|run| run.machine.cpu.is_empty()) {
            let (name, candidates) = (&run.machine.name, processors.of(&run.machine.name));
            if options.cpu.is_none() && candidates.len() > 1 && find_run(db, run)?.is_none() {
                bail!("{name} has had the processors {candidates:?}; say which one measured this with --cpu");
            }
            let Some(first) = run.results.first().filter(|_| name.is_empty() && options.machine.is_none())
            else {
                continue;
            };
            if checked.insert(&run.target)
                && let Some(source) = other_source
                    .query_row((&run.target, &run.source, &first.benchmark), |row| row.get::<_, String>(0))
                    .optional()?
            {
                bail!(
                    "it names no machine, and neither do the results of {:?} from another source ({source}); \
                     pass --machine NAME, or --machine '' if they are the same",
                    first.benchmark
                );
            }
        }
        Ok(())
    }
}
