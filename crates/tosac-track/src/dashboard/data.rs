//! The data behind the pages, in pieces small enough that a page loads only what it shows.

use anyhow::Result;
use serde_json::{Value, json};

use crate::alerts::{Alert, Direction};
use crate::commits::Repository;
use crate::config::Config;
use crate::detect::Analysis;
use crate::findings::Review;
use crate::history::Selection;
use crate::store::Store;
use crate::{Extension, Timestamp, machines};

/// The table's values come in pieces of this many runs.
const CHUNK_RUNS: usize = 32;
const MAX_SUSPECTS: usize = 25;

struct Analysed {
    id: String,
    analysis: Analysis,
    alerts: Vec<Alert>,
}

/// A database with its analysis, which is redone when results arrive.
pub struct Site {
    pub(super) store: Store,
    config: Config,
    repository: Option<Repository>,
    pub(super) extension: &'static dyn Extension,
    testbeds: Vec<Analysed>,
    edits: Option<i64>,
    pub(super) review: Review,
}

impl Site {
    pub fn new(
        store: Store,
        config: Config,
        repository: Option<Repository>,
        extension: &'static dyn Extension,
    ) -> Self {
        Self {
            store,
            config,
            repository,
            extension,
            testbeds: Vec::new(),
            edits: None,
            review: Review::default(),
        }
    }

    pub(super) fn refresh(&mut self) -> Result<()> {
        if self.edits.is_none() || self.review.is_stale(self.store.db(), Timestamp::now())? {
            self.review =
                Review::load(&mut self.store, &self.config, &Selection::everything(), Timestamp::now())?;
            let analysed = |it: &crate::findings::Reviewed| Analysed {
                id: it.analysis.history.testbed.id(),
                alerts: it.alerts(),
                analysis: it.analysis.clone(),
            };
            self.testbeds = self.review.testbeds.iter().map(analysed).collect();
            self.repository.iter_mut().for_each(Repository::forget);
            self.edits = Some(self.review.edits);
        }
        Ok(())
    }

    /// The name of every piece.
    pub(super) fn names(&mut self) -> Result<Vec<String>> {
        self.refresh()?;
        let mut names = vec!["index".to_owned(), "coverage".to_owned()];
        for Analysed { id, analysis, alerts } in &self.testbeds {
            let history = &analysis.history;
            names.push(format!("{id}-summary-0"));
            names.extend(
                (0..history.runs.len().div_ceil(CHUNK_RUNS)).map(|chunk| format!("{id}-runs-{chunk}")),
            );
            names.extend(history.series.iter().map(|series| format!("{id}-series-{}", series.id)));
            names.extend(alerts.iter().map(|alert| format!("{id}-alert-{}", alert.run)));
        }
        Ok(names)
    }

    /// One piece, as JSON. Each says which state of the history it is from, so that a page never
    /// mixes two. Only the index, and the extender's `machines`, move on to a newer state.
    pub(super) fn data(&mut self, name: &str) -> Result<Option<String>> {
        let piece = match name.split('-').collect::<Vec<_>>()[..] {
            ["index"] => {
                self.refresh()?;
                Some(self.index())
            }
            ["machines"] => {
                self.refresh()?;
                Some(
                    json!({"machines": machines::records(self.testbeds.iter().map(|it| &it.analysis.history))}),
                )
            }
            ["coverage"] => self.store.read(|db| self.extension.coverage(db))?,
            [testbed, kind, number] => match number.parse() {
                Ok(number) => self.testbed_piece(testbed, kind, number)?,
                Err(_) => None,
            },
            _ => None,
        };
        Ok(piece.map(|mut piece| {
            piece["edits"] = self.edits.into();
            piece.to_string()
        }))
    }

    fn index(&self) -> Value {
        let entry = |Analysed { id, analysis, .. }: &Analysed| {
            let history = &analysis.history;
            json!({
                "id": id,
                "label": history.testbed.label(),
                "trunk": history.testbed.branch.is_empty(),
                "results": history.series.iter().map(|series| series.points.len()).sum::<usize>(),
            })
        };
        let testbeds: Vec<Value> = self.testbeds.iter().map(entry).collect();
        json!({"testbeds": testbeds, "commit_url": self.config.commit_url, "chunk_runs": CHUNK_RUNS})
    }

    fn testbed_piece(&mut self, testbed: &str, kind: &str, number: u32) -> Result<Option<Value>> {
        if kind == "summary" {
            self.review.refresh_handling(self.store.db())?;
            self.testbeds
                .iter_mut()
                .zip(&self.review.testbeds)
                .for_each(|(it, now)| it.alerts = now.alerts());
        }
        let Some(testbed) = self.testbeds.iter().find(|it| it.id == testbed) else { return Ok(None) };
        Ok(match kind {
            "summary" => Some(testbed.summary()?),
            "runs" => testbed.chunk(number as usize),
            "series" => testbed.series(number.into()),
            "alert" => testbed.alerts.iter().find(|alert| alert.run == i64::from(number)).map(|alert| {
                let mut alert = alert.clone();
                self.repository.iter_mut().for_each(|repository| repository.explain_alert(&mut alert));
                let commits = alert.suspects.len();
                alert.suspects.truncate(MAX_SUSPECTS);
                json!({"alert": alert, "commits": commits})
            }),
            _ => None,
        })
    }
}

impl Analysed {
    fn summary(&self) -> Result<Value> {
        let history = &self.analysis.history;
        let runs = (history.runs.iter().zip(&self.analysis.disturbed))
            .map(|(run, disturbed)| json!([run.id, run.date.as_millisecond(), run.commit, disturbed]));
        let series = history.series.iter().map(|series| {
            json!({
                "id": series.id,
                "name": series.benchmark,
                "unit": series.unit,
                "category": series.category,
                "higher_is_better": series.higher_is_better,
            })
        });
        let alerts = self.alerts.iter().map(|alert| {
            json!({
                "run": alert.run,
                "position": alert.position,
                "summary": alert.summary,
                "regressions": alert.count(Direction::Regression),
                "improvements": alert.count(Direction::Improvement),
                "failures": alert.failures.len(),
                "empty_runs": alert.empty_runs,
                "machine_event": alert.machine_event.is_some(),
                "acknowledged": alert.acknowledged,
            })
        });
        Ok(json!({
            "runs": runs.collect::<Value>(),
            "series": series.collect::<Value>(),
            "alerts": alerts.collect::<Value>(),
            "not_running": self.analysis.outages.iter().filter(|outage| outage.recovered_run.is_none()).count(),
        }))
    }

    /// For each run, each series' value, or why it failed, or null; and which are detected changes.
    fn chunk(&self, chunk: usize) -> Option<Value> {
        let history = &self.analysis.history;
        let runs = chunk * CHUNK_RUNS..history.runs.len().min((chunk + 1) * CHUNK_RUNS);
        let column = |run: usize| -> Value {
            let cell = |series: &crate::history::Series| match series.value_at(run) {
                Some(value) => Value::from(value),
                None => series.failure_at(run).into(),
            };
            history.series.iter().map(cell).collect()
        };
        let shifts = self.analysis.shifts.iter().filter(|shift| runs.contains(&shift.run));
        let changes: Value = shifts.map(|shift| json!([shift.run, shift.series])).collect();
        (!runs.is_empty()).then(|| json!({"values": runs.map(column).collect::<Value>(), "changes": changes}))
    }

    fn series(&self, id: i64) -> Option<Value> {
        let (index, series) =
            self.analysis.history.series.iter().enumerate().find(|(_, series)| series.id == id)?;
        let shifts = self.analysis.shifts.iter().filter(|shift| shift.series == index);
        let changes =
            shifts.map(|shift| json!({"position": shift.run, "change": self.analysis.change(shift)}));
        Some(json!({
            "runs": series.points.iter().map(|point| point.run).collect::<Value>(),
            "values": series.points.iter().map(|point| point.value).collect::<Value>(),
            "failures": series.failures,
            "changes": changes.collect::<Value>(),
        }))
    }
}
