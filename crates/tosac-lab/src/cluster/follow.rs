//! Watching a sweep and gathering its results.

use std::collections::HashSet;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use k8s_openapi::api::batch::v1::{Job, JobStatus};
use k8s_openapi::api::core::v1::{ConfigMap, Event as ClusterEvent, Pod};
use kube::ResourceExt;
use kube::api::ListParams;
use tosac_track::store::Store;
use tosac_track::web;

use super::api::{Cluster, unless_status};
use super::manifests::UPLOAD_ANNOTATION;
use super::{SWEEP_LABEL, parcel, selector};
use crate::sweep::{self, Results, Spec};

const POLL: Duration = Duration::from_secs(1);
/// A tracker sends all of a sweep's results each time, so it is asked less often.
const TRACKER_POLL: Duration = Duration::from_secs(10);
/// After this long with no shard running, the scheduler's reasons are passed on.
const STALL: Duration = Duration::from_secs(5);
const INDEX_LABEL: &str = "batch.kubernetes.io/job-completion-index";

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Progress {
    pub cases_done: usize,
    pub shards: usize,
    pub shards_done: usize,
    pub shards_running: usize,
}

pub enum Event {
    Progress(Progress),
    /// Something that the user should know. Each is told once.
    Remark(String),
}

/// Where results are fetched from.
pub enum Source<'a> {
    /// Wherever the workers were told to put them.
    AsSubmitted,
    /// The workers' tracker, as this machine reaches it.
    Tracker(&'a str),
}

/// `None` while it runs; then whether it succeeded, or why not.
fn ending(status: &JobStatus) -> Option<Result<(), String>> {
    let mut conditions = status.conditions.iter().flatten().filter(|condition| condition.status == "True");
    conditions.find_map(|condition| match condition.type_.as_str() {
        "Complete" => Some(Ok(())),
        "Failed" => Some(Err(condition.message.clone().unwrap_or_default())),
        _ => None,
    })
}

/// What is wrong with a pod, if anything. Waiting for a node is wrong only when all shards do.
fn trouble(pod: &Pod, is_stalled: bool) -> Option<String> {
    let status = pod.status.as_ref()?;
    let shard = pod.labels().get(INDEX_LABEL)?;
    let node = pod.spec.as_ref()?.node_name.as_deref().unwrap_or("no node");
    let state =
        status.container_statuses.iter().flatten().next().and_then(|container| container.state.as_ref());
    if status.phase.as_deref() == Some("Failed") {
        let ended = state.and_then(|state| state.terminated.as_ref());
        let why = ended.map(|ended| {
            let last_words = tosac_track::child::tail(ended.message.as_deref().unwrap_or_default(), 1);
            format!("{} {} {last_words}", ended.reason.as_deref().unwrap_or("exit status"), ended.exit_code)
        });
        return Some(format!(
            "shard {shard} failed on {node}: {}",
            why.or(status.message.clone()).unwrap_or_default().trim()
        ));
    }
    if let Some(waiting) = state.and_then(|state| state.waiting.as_ref()) {
        return Some(format!("a shard cannot start on {node}: {}", waiting.message.as_ref()?));
    }
    let mut conditions = status.conditions.iter().flatten();
    let unplaced = conditions
        .find(|condition| is_stalled && condition.type_ == "PodScheduled" && condition.status == "False");
    Some(format!("shards are waiting for a node: {}", unplaced?.message.as_ref()?))
}

struct Follower<'a, F> {
    cluster: &'a Cluster,
    store: &'a mut Store,
    sweep: &'a str,
    report: F,
    gathered: HashSet<String>,
    said: HashSet<String>,
    last_activity: Instant,
}

impl Cluster {
    /// Stores results as they come until the Job ends, and says how it ended. Nothing is deleted.
    pub fn follow(
        &self,
        store: &mut Store,
        spec: &Spec,
        source: Source,
        report: impl FnMut(Event),
    ) -> Result<Result<(), String>> {
        let sweep = spec.sweep.id.as_str();
        let (gathered, said) = Default::default();
        let mut follower =
            Follower { cluster: self, store, sweep, report, gathered, said, last_activity: Instant::now() };
        let mut last_fetch: Option<Instant> = None;
        loop {
            // The status is read first: what a finished Job wrote is then there to be gathered.
            let job = self.job(sweep)?.with_context(|| format!("the Job of sweep {sweep} was deleted"))?;
            let status = job.status.clone().unwrap_or_default();
            let ending = ending(&status);
            match (job.annotations().get(UPLOAD_ANNOTATION), &source) {
                (None, _) => follower.gather_config_maps()?,
                (Some(_), _)
                    if ending.is_none() && last_fetch.is_some_and(|last| last.elapsed() < TRACKER_POLL) => {}
                (Some(theirs), source) => {
                    let url = if let Source::Tracker(ours) = source { ours } else { theirs.as_str() };
                    last_fetch = Some(Instant::now());
                    match follower.gather_from_tracker(url, if ending.is_some() { 4 } else { 0 }) {
                        Err(error) if ending.is_none() => follower.remark(format!("{error:#}")),
                        other => other?,
                    }
                }
            }
            let shards_running = follower.inspect_pods(&job)?;
            let finished = follower.store.read(|db| sweep::finished_cases(db, sweep))?;
            let count = |number: Option<i32>| number.and_then(|number| number.try_into().ok()).unwrap_or(0);
            (follower.report)(Event::Progress(Progress {
                cases_done: spec.cases.iter().filter(|case| finished.contains(&case.id)).count(),
                shards: count(job.spec.and_then(|spec| spec.completions)),
                shards_done: count(status.succeeded),
                shards_running,
            }));
            match ending {
                Some(ending) => return Ok(ending),
                None => std::thread::sleep(POLL),
            }
        }
    }
}

impl<F: FnMut(Event)> Follower<'_, F> {
    fn remark(&mut self, text: String) {
        if self.said.insert(text.clone()) {
            (self.report)(Event::Remark(text));
        }
    }

    fn store(&mut self, results: &Results) -> Result<()> {
        if results.sweep.id == self.sweep {
            self.store.write(|db| sweep::import(db, results))?;
        }
        Ok(())
    }

    fn gather_config_maps(&mut self) -> Result<()> {
        let (cluster, maps) = (self.cluster, self.cluster.api::<ConfigMap>());
        let ours = ListParams::default().labels(&selector(self.sweep, "results"));
        for name in cluster
            .call("list results", async || maps.list_metadata(&ours).await)?
            .iter()
            .map(ResourceExt::name_any)
        {
            if !self.gathered.insert(name.clone()) {
                continue;
            }
            let map = cluster.call("fetch results", async || maps.get(&name).await)?;
            for packed in map.binary_data.unwrap_or_default().into_values() {
                match parcel::unpack(&packed.0) {
                    Ok(results) => self.store(&results)?,
                    Err(error) => self.remark(format!("cannot read the ConfigMap {name}: {error:#}")),
                }
            }
        }
        Ok(())
    }

    fn gather_from_tracker(&mut self, url: &str, retries: u32) -> Result<()> {
        let address = format!("{}/api/sweeps/{}", url.trim_end_matches('/'), self.sweep);
        let body = web::with_retries(retries, || web::fetch(&address)).with_context(|| {
            format!("cannot fetch results from {url}; if it has another address here, pass --tracker")
        })?;
        match body {
            Some(json) => {
                self.store(&serde_json::from_slice(&json).with_context(|| format!("{url} is not a tracker"))?)
            }
            // No worker has reported yet.
            None => Ok(()),
        }
    }

    /// Passes on the pods' troubles, and counts those that run.
    fn inspect_pods(&mut self, job: &Job) -> Result<usize> {
        let cluster = self.cluster;
        let uid = job.uid().unwrap_or_default();
        let ours =
            ListParams::default().labels(&format!("{SWEEP_LABEL},batch.kubernetes.io/controller-uid={uid}"));
        let pods = cluster.call("list pods", async || cluster.api::<Pod>().list(&ours).await)?.items;
        let is_running =
            |pod: &&Pod| pod.status.as_ref().is_some_and(|status| status.phase.as_deref() == Some("Running"));
        let running = pods.iter().filter(is_running).count();
        if running > 0 {
            self.last_activity = Instant::now();
        }
        let is_stalled = self.last_activity.elapsed() > STALL;
        pods.iter().filter_map(|pod| trouble(pod, is_stalled)).for_each(|text| self.remark(text));
        if is_stalled && pods.is_empty() {
            // A quota or an admission rule that refuses the pods shows only in the Job's events.
            let warnings = ListParams::default().fields(&format!("involvedObject.uid={uid},type=Warning"));
            let events =
                cluster.call("list events", async || cluster.api::<ClusterEvent>().list(&warnings).await);
            let first = unless_status(403, events)?.and_then(|events| events.into_iter().next()?.message);
            first.into_iter().for_each(|message| self.remark(format!("the Job gets no pods: {message}")));
        }
        Ok(running)
    }
}
