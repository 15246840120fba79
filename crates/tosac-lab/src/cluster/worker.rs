//! One shard, inside its pod.

use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use k8s_openapi::api::core::v1::ConfigMap;
use kube::api::PostParams;
use tosac_track::{digest, web};

use super::api::{Cluster, unless_status};
use super::job_name;
use super::manifests::{config_map, owned_by_job};
use super::parcel::{self, PIECE_BYTES};
use crate::sweep::{CaseResult, Results, Runner, Spec, Sweep};

/// Results are sent as soon as there is one, and then this often, or when there are this many.
const SEND_INTERVAL: Duration = Duration::from_secs(10);
const SEND_RESULTS: usize = 200;
/// About two minutes in all: enough for a tracker to be restarted.
const UPLOAD_RETRIES: u32 = 8;

/// Where a shard's results go.
pub enum Outbox {
    Tracker { url: String, token: String },
    ConfigMaps { cluster: Box<Cluster>, job_uid: String },
}

/// Reads shard `index` from the mounted pieces. What gets measured is the image, so the commit is the
/// one that the image names, whatever the submitter had checked out.
pub fn read_shard(folder: &Path, index: usize) -> Result<Spec> {
    let read = || {
        let mut packed = Vec::new();
        for piece in
            (0..).map(|number| folder.join(format!("{number:05}"))).take_while(|piece| piece.exists())
        {
            packed.extend(std::fs::read(piece)?);
        }
        let shards: Vec<Spec> = parcel::unpack(&packed)?;
        let mut spec = shards.into_iter().nth(index).with_context(|| format!("it has no shard {index}"))?;
        let revision = &mut spec.sweep.revision;
        revision.commit = std::env::var("TOSAC_COMMIT").unwrap_or_default();
        revision.branch = std::env::var("TOSAC_BRANCH").unwrap_or(revision.branch.clone());
        anyhow::Ok(spec)
    };
    read().with_context(|| format!("cannot read the sweep in {}", folder.display()))
}

/// Runs the cases and sends their results. A case that fails is a result, and no failure of the shard.
pub fn run(spec: &Spec, runner: &Runner, outbox: &Outbox, mut log: impl FnMut(&CaseResult)) -> Result<()> {
    let mut waiting = Vec::new();
    let mut last_sent: Option<Instant> = None;
    let outcome = runner.run(&spec.sweep.settings, &spec.cases, |result| {
        log(&result);
        waiting.push(result);
        if waiting.len() >= SEND_RESULTS || last_sent.is_none_or(|last| last.elapsed() >= SEND_INTERVAL) {
            outbox.send(&spec.sweep, &std::mem::take(&mut waiting))?;
            last_sent = Some(Instant::now());
        }
        Ok(())
    });
    outbox.send(&spec.sweep, &waiting).and(outcome)
}

impl Outbox {
    fn send(&self, sweep: &Sweep, results: &[CaseResult]) -> Result<()> {
        if results.is_empty() {
            return Ok(());
        }
        let batch = Results { sweep: sweep.clone(), results: results.to_vec() };
        match self {
            Self::Tracker { url, token } => {
                let (address, bearer) =
                    (format!("{}/api/upload", url.trim_end_matches('/')), format!("Bearer {token}"));
                let body = serde_json::to_vec(&batch)?;
                let upload = || web::post_json(&address, &[("Authorization", &bearer)], &body);
                web::with_retries(UPLOAD_RETRIES, upload).with_context(|| format!("cannot upload to {url}"))
            }
            Self::ConfigMaps { cluster, job_uid } => {
                let packed = parcel::pack(&batch)?;
                if packed.len() > PIECE_BYTES && results.len() > 1 {
                    return results
                        .chunks(results.len().div_ceil(2))
                        .try_for_each(|half| self.send(sweep, half));
                }
                // Named by its contents, so that a repeated request makes no second one.
                let name = format!("{}-results-{}", job_name(&sweep.id), digest(&packed, 16));
                let mut map = config_map(name, &sweep.id, "results", "results.json.gz".to_owned(), packed);
                map.metadata.owner_references = owned_by_job(&sweep.id, job_uid);
                let create = async || cluster.api::<ConfigMap>().create(&PostParams::default(), &map).await;
                unless_status(409, cluster.call("store results", create)).map(drop)
            }
        }
    }
}
