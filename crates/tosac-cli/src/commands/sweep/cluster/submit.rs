//! `sweep run --cluster`: its flags, and the sharded sweep that they describe.

use std::path::Path;
use std::time::Duration;

use anyhow::Result;
use tosac_lab::cluster::{Placement, ShardedSweep, Upload};
use tosac_lab::sweep::{self, Spec};
use tosac_track::store::Store;

use super::{Address, Gathering, HEADING};
use crate::commands::sweep::report::report;
use crate::exit::{Outcome, usage};
use crate::numbers::seconds;
use crate::output::{self, printable};

fn label(text: &str) -> Result<(String, String), &'static str> {
    text.split_once('=').map(|(key, value)| (key.to_owned(), value.to_owned())).ok_or("expected KEY=VALUE")
}

/// The flags that `sweep run` gains.
#[derive(clap::Args)]
#[group(id = "on-cluster", multiple = true, requires = "cluster")]
#[command(next_help_heading = HEADING)]
pub struct Submission {
    /// The image that holds this version of tosac and a C compiler
    #[arg(long)]
    image: Option<String>,
    /// How many parts to cut the sweep into, balanced by earlier timings
    #[arg(long, value_name = "N", default_value = "4", value_parser = clap::value_parser!(u16).range(1..=10_000))]
    shards: u16,
    /// Use only this node; repeat for more
    #[arg(long, value_name = "NAME", value_delimiter = ',')]
    node: Vec<String>,
    /// Use only nodes with this label
    #[arg(long, value_name = "KEY=VALUE", value_delimiter = ',', value_parser = label)]
    node_selector: Vec<(String, String)>,
    /// Give each shard one of this extended resource, such as example.com/board
    #[arg(long, value_name = "NAME")]
    device_resource: Option<String>,
    /// Allow nodes with a taint of this key
    #[arg(long, value_name = "KEY")]
    tolerate: Vec<String>,
    /// Let shards share nodes: quicker, and their timings are worth less
    #[arg(long)]
    share_nodes: bool,
    /// The scheduler to use, such as tosac-scheduler
    #[arg(long, value_name = "NAME")]
    scheduler: Option<String>,
    /// How often a shard that dies is started again
    #[arg(long, value_name = "N", default_value = "3")]
    retries: u16,
    /// Have Kubernetes stop the sweep after this long
    #[arg(long, value_name = "SECONDS", value_parser = seconds)]
    deadline: Option<Duration>,
    /// Have workers upload to this tracker [default: results return in ConfigMaps]
    #[arg(long, value_name = "URL")]
    upload: Option<String>,
    /// The Secret whose key `token` is that tracker's token
    #[arg(long, value_name = "NAME", default_value = "tosac-tracker", requires = "upload")]
    token_secret: String,
    /// Print the manifests and submit nothing
    #[arg(long)]
    dry_run: bool,
    /// Submit, print the sweep's id and return; `sweep attach` gathers the results
    #[arg(long, conflicts_with = "dry_run")]
    detach: bool,
}

#[derive(clap::Args)]
#[command(next_help_heading = HEADING)]
pub struct RunArguments {
    /// Run on Kubernetes. The same command again picks up a sweep that is still there
    #[arg(long, requires = "image", conflicts_with_all = ["command", "case", "shard"])]
    cluster: bool,
    #[command(flatten)]
    submission: Submission,
    #[command(flatten)]
    address: Address,
    #[command(flatten)]
    gathering: Gathering,
}

/// What `sweep run` was told that matters here too.
pub struct Common<'a> {
    pub db: &'a Path,
    pub fresh: bool,
    pub jobs: Option<u16>,
    pub json: bool,
}

impl Submission {
    /// For the cases that have no result yet.
    fn sharded(&self, store: &Store, spec: &Spec, jobs: Option<u16>) -> Result<ShardedSweep> {
        let (finished, costs) =
            store.read(|db| Ok((sweep::finished_cases(db, &spec.sweep.id)?, sweep::costs(db)?)))?;
        let mut left = spec.clone();
        left.cases.retain(|case| !finished.contains(&case.id));
        let mut shards = left.balanced(self.shards.into(), &costs);
        shards.retain(|shard| !shard.cases.is_empty());
        Ok(ShardedSweep {
            shards,
            image: self.image.clone().unwrap_or_default(),
            placement: Placement {
                nodes: self.node.clone(),
                labels: self.node_selector.iter().cloned().collect(),
                device: self.device_resource.clone(),
                tolerated: self.tolerate.clone(),
                target: spec.sweep.settings.target.clone(),
                runs_elsewhere: spec.sweep.settings.device.is_some(),
            },
            share_nodes: self.share_nodes,
            retries: self.retries,
            deadline_seconds: self.deadline.map(|deadline| deadline.as_secs().max(1)),
            scheduler: self.scheduler.clone(),
            jobs,
            upload: self.upload.clone().map(|url| Upload { url, secret: self.token_secret.clone() }),
        })
    }
}

impl RunArguments {
    /// Whether the sweep goes to a cluster. Flags that would be ignored are an error.
    pub fn is_wanted(&self) -> Result<bool> {
        let (Address { kubeconfig, context, namespace }, Gathering { tracker, keep }) =
            (&self.address, &self.gathering);
        let any_given =
            kubeconfig.is_some() || [context, namespace, tracker].iter().any(|it| it.is_some()) || *keep;
        if any_given && !self.cluster {
            return Err(usage("--kubeconfig, --context, --namespace, --tracker and --keep need --cluster"));
        }
        Ok(self.cluster)
    }

    pub fn run(&self, mut store: Store, mut spec: Spec, common: Common) -> Result<Outcome> {
        self.submission.image.iter().for_each(|image| spec.distinguish(image));
        if self.submission.dry_run {
            store.rehearse(|db| sweep::begin(db, &mut spec, !common.fresh))?;
            let sharded = self.submission.sharded(&store, &spec, common.jobs)?;
            output::print(sharded.manifests(self.address.namespace.as_deref())?)?;
            return Ok(Outcome::Success);
        }
        let cluster = self.address.connect()?;
        store.write(|db| sweep::begin(db, &mut spec, !common.fresh))?;
        let id = &spec.sweep.id;
        if cluster.has(id)? {
            output::note(format!(
                "sweep {id} is already in the cluster, as it was first submitted; attaching"
            ));
        } else {
            let sharded = self.submission.sharded(&store, &spec, common.jobs)?;
            let remarks = cluster.submit(&sharded)?;
            output::note(format!(
                "submitted sweep {id} in {} shards; it goes on if this command ends",
                sharded.shards.len()
            ));
            remarks.iter().for_each(|remark| output::note(printable(remark)));
        }
        if self.submission.detach {
            output::print(id)?;
            return Ok(Outcome::Success);
        }
        self.gathering.gather(&cluster, &mut store, &spec)?;
        report(&store, &spec, common.db, common.json)
    }
}
