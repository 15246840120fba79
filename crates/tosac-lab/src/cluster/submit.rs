//! Starting a sweep, finding it again, and removing it.

use std::collections::BTreeMap;

use anyhow::{Context, Result, bail, ensure};
use k8s_openapi::api::batch::v1::Job;
use k8s_openapi::api::core::v1::{ConfigMap, Node, ServiceAccount};
use kube::api::{DeleteParams, ListParams, Patch, PatchParams, PostParams};
use kube::{Api, ResourceExt};
use serde_json::json;
use tosac_track::words;

use super::api::{Cluster, status_of, unless_status};
use super::manifests::{ShardedSweep, WORKER_ACCOUNT, owned_by_job};
use super::placement::{NodeFacts, Placement};
use super::{SWEEP_LABEL, job_name, parcel, selector};
use crate::sweep::Spec;

/// On a Job whose ConfigMaps are not all there yet.
const UNFINISHED_ANNOTATION: &str = "tosac/submitting";
const NAMES_PER_REASON: usize = 10;

impl Cluster {
    pub(super) fn job(&self, sweep: &str) -> Result<Option<Job>> {
        ensure!(
            !sweep.is_empty() && sweep.bytes().all(|byte| byte.is_ascii_hexdigit()),
            "{sweep:?} is not the id of a sweep"
        );
        self.call("look for the sweep's Job", async || self.api::<Job>().get_opt(&job_name(sweep)).await)
    }

    /// Whether the cluster holds this sweep, running or finished.
    pub fn has(&self, sweep: &str) -> Result<bool> {
        Ok(self.job(sweep)?.is_some_and(|job| !job.annotations().contains_key(UNFINISHED_ANNOTATION)))
    }

    /// The ids of the sweeps in the namespace, oldest first.
    pub fn sweeps(&self) -> Result<Vec<String>> {
        let ours = ListParams::default().labels(SWEEP_LABEL);
        let mut jobs = self.call("list Jobs", async || self.api::<Job>().list_metadata(&ours).await)?.items;
        jobs.sort_by_key(|job| job.metadata.creation_timestamp.clone());
        Ok(jobs.iter().filter_map(|job| job.labels().get(SWEEP_LABEL).cloned()).collect())
    }

    /// The cases of a submitted sweep.
    pub fn spec(&self, sweep: &str) -> Result<Spec> {
        ensure!(self.has(sweep)?, "the namespace {} holds no sweep {sweep}", self.namespace);
        let ours = ListParams::default().labels(&selector(sweep, "spec"));
        let maps = self.call("read the sweep's cases", async || self.api::<ConfigMap>().list(&ours).await)?;
        let pieces: BTreeMap<String, _> =
            maps.into_iter().filter_map(|map| map.binary_data).flatten().collect();
        let packed: Vec<u8> = pieces.into_values().flat_map(|piece| piece.0).collect();
        let shards: Vec<Spec> = parcel::unpack(&packed).context("cannot read the sweep's cases")?;
        let sweep = shards.first().context("the sweep has no shard")?.sweep.clone();
        Ok(Spec { sweep, cases: shards.into_iter().flat_map(|shard| shard.cases).collect() })
    }

    /// Fails with each node's reason if none fits. Otherwise gives remarks for the user.
    fn check_nodes(&self, placement: &Placement) -> Result<Vec<String>> {
        let nodes = Api::<Node>::all(self.client.clone());
        let Some(nodes) =
            unless_status(403, self.call("list nodes", async || nodes.list(&ListParams::default()).await))?
        else {
            return Ok(vec![
                "this account may not list nodes, so whether any fits was not checked".to_owned(),
            ]);
        };
        let nodes: Vec<NodeFacts> = nodes.into_iter().map(NodeFacts::from).collect();
        let judge = placement.judge();
        let mut turned_down: BTreeMap<String, Vec<&str>> = BTreeMap::new();
        let mut remarks = Vec::new();
        let unknown = placement.nodes.iter().filter(|name| !nodes.iter().any(|node| node.name == **name));
        let verdicts =
            (nodes.iter().map(|node| (&node.name, judge.objections(&node.name, Some(node)).join("; "))))
                .chain(unknown.map(|name| (name, "there is no such node".to_owned())));
        let mut fitting = 0;
        for (name, reason) in verdicts {
            if reason.is_empty() {
                fitting += 1;
                continue;
            } else if placement.nodes.contains(name) {
                remarks.push(format!("{name} is left out: {reason}"));
            }
            turned_down.entry(reason).or_default().push(name);
        }
        if fitting == 0 {
            let line = |(reason, names): (&String, &Vec<&str>)| {
                let more = names.len().saturating_sub(NAMES_PER_REASON);
                let more = if more > 0 { format!(" and {more} more") } else { String::new() };
                format!("\n  {}{more}: {reason}", names[..names.len().min(NAMES_PER_REASON)].join(", "))
            };
            ensure!(!turned_down.is_empty(), "the cluster has no node");
            bail!("no node fits:{}", turned_down.iter().map(line).collect::<String>());
        }
        remarks.push(format!("{fitting} of {} can run it", words::count(nodes.len(), "node")));
        Ok(remarks)
    }

    /// Without its account the Job would be accepted, and never get a pod.
    fn check_account(&self) -> Result<()> {
        match self.call("look for the workers' account", async || {
            self.api::<ServiceAccount>().get(WORKER_ACCOUNT).await
        }) {
            Err(error) if status_of(&error) == Some(404) => bail!(
                "the namespace {} has no service account {WORKER_ACCOUNT}; apply deploy/kubernetes/rbac.yaml, \
                 or send results to a tracker with --upload",
                self.namespace
            ),
            other => unless_status(403, other).map(drop),
        }
    }

    /// Starts the sweep, and gives remarks on where it can run.
    ///
    /// The Job comes first, suspended, so that it owns its ConfigMaps from the start: whenever we
    /// are killed, deleting the Job deletes everything.
    pub fn submit(&self, sharded: &ShardedSweep) -> Result<Vec<String>> {
        let sweep = sharded.sweep_id()?;
        let (mut job, pieces) = sharded.objects()?;
        let remarks = self.check_nodes(&sharded.placement)?;
        if sharded.upload.is_none() {
            self.check_account()?;
        }
        self.remove(sweep)?;
        job.annotations_mut().insert(UNFINISHED_ANNOTATION.to_owned(), "true".to_owned());
        job.spec.get_or_insert_default().suspend = Some(true);
        let (jobs, maps, plainly) = (self.api::<Job>(), self.api::<ConfigMap>(), PostParams::default());
        let uid = self
            .call("create the Job", async || jobs.create(&plainly, &job).await)?
            .uid()
            .unwrap_or_default();
        let finish = || {
            for mut piece in pieces {
                piece.metadata.owner_references = owned_by_job(sweep, &uid);
                unless_status(
                    409,
                    self.call("store the sweep's cases", async || maps.create(&plainly, &piece).await),
                )?;
            }
            let start = Patch::Merge(
                json!({"metadata": {"annotations": {UNFINISHED_ANNOTATION: null}}, "spec": {"suspend": false}}),
            );
            self.call("start the Job", async || {
                jobs.patch(&job_name(sweep), &PatchParams::default(), &start).await
            })
        };
        finish().map(|_| remarks).inspect_err(|_| drop(self.remove(sweep)))
    }

    /// Deletes the Job, its pods and its ConfigMaps.
    pub fn remove(&self, sweep: &str) -> Result<()> {
        let at_once = DeleteParams::background();
        unless_status(
            404,
            self.call("delete the Job", async || self.api::<Job>().delete(&job_name(sweep), &at_once).await),
        )?;
        // Garbage collection would get to them, but perhaps after a new attempt has reused their names.
        let ours = ListParams::default().labels(&format!("{SWEEP_LABEL}={sweep}"));
        self.call("delete the sweep's ConfigMaps", async || {
            self.api::<ConfigMap>().delete_collection(&at_once, &ours).await
        })
        .map(drop)
    }
}
