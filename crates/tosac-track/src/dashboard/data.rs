//! The data behind the pages, in pieces small enough that a page loads only what it shows.

use anyhow::Result;
use serde_json::{Value, json};

use super::summary::summary;
use crate::commits::{self, Repository};
use crate::config::Config;
use crate::detect::Analysis;
use crate::findings::{Review, Reviewed, handling_edits};
use crate::history::Selection;
use crate::store::Store;
use crate::{Extension, Timestamp, alerts, machines};

/// The table's values come in pieces of this many runs.
const CHUNK_RUNS: usize = 32;
const MAX_SUSPECTS: usize = 25;

/// A database with its analysis, which is redone when results arrive.
pub struct Site {
    pub(super) store: Store,
    pub(super) config: Config,
    repository: Option<Repository>,
    pub(super) extension: &'static dyn Extension,
    pub(super) review: Review,
    swept_targets: Vec<String>,
    /// SQLite's count of what other connections have written, as of the last refresh.
    writes_seen: Option<i64>,
    refreshes: usize,
    /// Names what the pieces are now made from.
    state: String,
}

impl Site {
    pub fn new(
        store: Store,
        config: Config,
        repository: Option<Repository>,
        extension: &'static dyn Extension,
    ) -> Self {
        let (review, swept_targets, writes_seen, refreshes, state) = Default::default();
        Self { store, config, repository, extension, review, swept_targets, writes_seen, refreshes, state }
    }

    /// Moves on to the present state of the database. It costs little if nothing has changed.
    pub(super) fn refresh(&mut self) -> Result<()> {
        let now = Timestamp::now();
        let writes = Some(self.store.db().pragma_query_value(None, "data_version", |row| row.get(0))?);
        if self.writes_seen.is_none() || self.review.is_stale(self.store.db(), now)? {
            if let Some(repository) = &self.repository {
                self.store.write(|db| commits::learn_order(db, repository.path()))?;
            }
            self.review = Review::load(&mut self.store, &self.config, &Selection::everything(), now)?;
            self.repository.iter_mut().for_each(Repository::forget);
        } else if writes != self.writes_seen {
            self.review.refresh_handling(self.store.db())?;
        } else {
            return Ok(());
        }
        self.swept_targets = self.extension.swept_targets(self.store.db())?;
        self.refreshes += 1;
        // The count of refreshes alone would repeat after a restart.
        self.state = format!("{}.{}.{}", self.review.edits, handling_edits(self.store.db())?, self.refreshes);
        self.writes_seen = writes;
        Ok(())
    }

    /// The name of every piece that a page may ask for, with the index last.
    pub(super) fn names(&self) -> Vec<String> {
        let mut names: Vec<String> =
            (0..=self.swept_targets.len()).map(|at| format!("all-coverage-{at}")).collect();
        for Reviewed { analysis: Analysis { history, .. }, findings } in &self.review.testbeds {
            let id = history.testbed.id();
            names.push(format!("{id}-summary-0"));
            names.extend(
                (0..history.runs.len().div_ceil(CHUNK_RUNS)).map(|chunk| format!("{id}-runs-{chunk}")),
            );
            names.extend(history.series.iter().map(|series| format!("{id}-series-{}", series.id)));
            let alerts =
                findings.chunk_by(|a, b| a.position == b.position).filter(|_| self.repository.is_some());
            names.extend(
                alerts.map(|findings| format!("{id}-alert-{}", history.runs[findings[0].position].id)),
            );
        }
        names.push("index".to_owned());
        names
    }

    /// One piece. Each says which state it is from, so that a page never mixes two.
    pub(super) fn piece(&mut self, name: &str) -> Result<Option<Value>> {
        let piece = match name.split('-').collect::<Vec<_>>()[..] {
            ["index"] => Some(self.index()),
            ["machines"] => {
                let histories = self.review.testbeds.iter().map(|it| &it.analysis.history);
                Some(json!({"machines": machines::records(histories)}))
            }
            [testbed, kind, number] => match (testbed, kind, number.parse()) {
                ("all", "coverage", Ok(number)) => self.coverage(number as usize)?,
                (.., Ok(number)) => self.testbed_piece(testbed, kind, number),
                _ => None,
            },
            _ => None,
        };
        Ok(piece.map(|mut piece| {
            piece["state"] = self.state.as_str().into();
            piece
        }))
    }

    fn index(&self) -> Value {
        let entry = |Reviewed { analysis: Analysis { history, .. }, .. }: &Reviewed| {
            json!({
                "id": history.testbed.id(),
                "label": history.testbed.label(),
                "machine": history.testbed.machine_name,
                "swept_target": self.extension.swept_target(&history.testbed.target),
                "trunk": history.testbed.branch.is_empty(),
                "results": history.series.iter().map(|series| series.points.len()).sum::<usize>(),
            })
        };
        json!({
            "testbeds": self.review.testbeds.iter().map(entry).collect::<Value>(),
            "swept_targets": self.swept_targets,
            "commit_url": self.config.commit_url,
            "has_repository": self.repository.is_some(),
            "chunk_runs": CHUNK_RUNS,
        })
    }

    /// On any target for 0, and then on each of the swept ones.
    fn coverage(&self, number: usize) -> Result<Option<Value>> {
        let mut targets = [None].into_iter().chain(self.swept_targets.iter().map(|it| Some(it.as_str())));
        targets
            .nth(number)
            .map(|target| self.store.read(|db| self.extension.coverage(db, target)))
            .transpose()
    }

    fn testbed_piece(&mut self, testbed: &str, kind: &str, number: u32) -> Option<Value> {
        let testbed = self.review.testbeds.iter().find(|it| it.analysis.history.testbed.id() == testbed)?;
        let history = &testbed.analysis.history;
        match kind {
            "summary" => Some(summary(testbed)),
            "runs" => chunk(&testbed.analysis, number as usize),
            "series" => history.series.iter().find(|series| series.id == i64::from(number)).map(|series| {
                json!({
                    "runs": series.points.iter().map(|point| point.run).collect::<Value>(),
                    "values": series.points.iter().map(|point| point.value).collect::<Value>(),
                    "failures": series.failures,
                })
            }),
            "alert" => {
                let mut by_run = testbed.findings.chunk_by(|a, b| a.position == b.position);
                let findings = by_run.find(|it| history.runs[it[0].position].id == i64::from(number))?;
                let mut alert = alerts::of(history, findings).pop()?;
                self.repository.as_mut()?.explain_alert(&mut alert);
                let commits = alert.suspects.len();
                Some(json!({"suspects": alert.suspects[..commits.min(MAX_SUSPECTS)], "commits": commits}))
            }
            _ => None,
        }
    }
}

/// For each run, each series' value, or why it failed, or `false` while it is missing, or null.
fn chunk(Analysis { history, outages, .. }: &Analysis, chunk: usize) -> Option<Value> {
    let runs = chunk * CHUNK_RUNS..history.runs.len().min((chunk + 1) * CHUNK_RUNS);
    let column = |run: usize| {
        let cells = history.series.iter().map(|series| match series.value_at(run) {
            Some(value) => Value::from(value),
            None => series.failure_at(run).into(),
        });
        cells.collect::<Vec<Value>>()
    };
    let mut columns: Vec<Vec<Value>> = runs.clone().map(column).collect();
    for outage in outages.iter().filter(|outage| outage.failure.is_none()) {
        for run in outage.run.max(runs.start)..outage.recovered_run.unwrap_or(usize::MAX).min(runs.end) {
            let cell = &mut columns[run - runs.start][outage.series];
            if cell.is_null() {
                *cell = false.into();
            }
        }
    }
    (!runs.is_empty()).then(|| json!({"values": columns}))
}
