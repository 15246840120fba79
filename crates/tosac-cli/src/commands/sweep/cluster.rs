//! Sweeps on Kubernetes: `sweep run --cluster`, `attach`, `cancel`, `extender` and the pods' `shard`.

use std::net::{IpAddr, TcpListener};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use indicatif::{ProgressBar, ProgressStyle};
use tosac_lab::cluster::extender::{self, RecordSource};
use tosac_lab::cluster::worker::{self, Outbox};
use tosac_lab::cluster::{Cluster, Connection, Event, Placement, Plan, Progress, Source, Upload};
use tosac_lab::store::Store;
use tosac_lab::sweep::{self, Spec};

use super::run::{PROGRESS_INTERVAL, report};
use crate::exit::{Outcome, usage};
use crate::lab;
use crate::numbers::seconds;
use crate::output::{self, printable};

const HEADING: &str = "Kubernetes";

#[derive(clap::Subcommand)]
pub enum Command {
    /// Follow a sweep that runs on Kubernetes, and gather its results
    Attach {
        /// The sweep's id [default: the only one in the namespace]
        id: Option<String>,
        #[command(flatten)]
        address: Address,
        #[command(flatten)]
        gathering: Gathering,
        /// Print the results as JSON
        #[arg(long)]
        json: bool,
    },
    /// Delete a sweep from Kubernetes, with any results that were not gathered
    Cancel {
        /// The sweep's id
        id: String,
        #[command(flatten)]
        address: Address,
    },
    /// Serve a scheduler extender that prefers quiet nodes for shards
    Extender(ExtenderArguments),
    /// Run one shard inside its pod
    #[command(hide = true)]
    Shard(ShardArguments),
}

#[derive(clap::Args)]
#[command(next_help_heading = HEADING)]
pub struct Address {
    /// The kubeconfig [default: $KUBECONFIG, a pod's own account, or ~/.kube/config]
    #[arg(long, value_name = "FILE")]
    kubeconfig: Option<PathBuf>,
    /// Its context [default: the current one]
    #[arg(long, value_name = "NAME")]
    context: Option<String>,
    /// The namespace [default: the context's]
    #[arg(long, short, value_name = "NAME")]
    namespace: Option<String>,
}

impl Address {
    fn connection(&self) -> Connection {
        Connection {
            kubeconfig: self.kubeconfig.clone(),
            context: self.context.clone(),
            namespace: self.namespace.clone(),
        }
    }

    fn connect(&self) -> Result<Cluster> {
        Cluster::connect(&self.connection())
    }
}

#[derive(clap::Args)]
#[command(next_help_heading = HEADING)]
pub struct Gathering {
    /// The workers' tracker as this machine reaches it [default: as they do]
    #[arg(long, value_name = "URL")]
    tracker: Option<String>,
    /// Leave the Job, its pods and their logs in the cluster
    #[arg(long)]
    keep: bool,
}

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
    fn plan(&self, store: &Store, spec: &Spec, jobs: Option<u16>) -> Result<Plan> {
        let (finished, costs) =
            store.read(|db| Ok((sweep::finished_cases(db, &spec.sweep.id)?, sweep::costs(db)?)))?;
        let mut left = spec.clone();
        left.cases.retain(|case| !finished.contains(&case.id));
        let mut shards = left.balanced(self.shards.into(), &costs);
        shards.retain(|shard| !shard.cases.is_empty());
        Ok(Plan {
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
        if self.submission.dry_run {
            store.rehearse(|db| sweep::begin(db, &mut spec, !common.fresh))?;
            let plan = self.submission.plan(&store, &spec, common.jobs)?;
            output::print(plan.manifests(self.address.namespace.as_deref())?)?;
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
            let plan = self.submission.plan(&store, &spec, common.jobs)?;
            let remarks = cluster.submit(&plan)?;
            output::note(format!(
                "submitted sweep {id} in {} shards; it goes on if this command ends",
                plan.shards.len()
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

impl Gathering {
    fn gather(&self, cluster: &Cluster, store: &mut Store, spec: &Spec) -> Result<()> {
        let count = spec.cases.len();
        let bar = ProgressBar::new(count as u64);
        bar.set_style(ProgressStyle::with_template("{bar:24} {pos}/{len} cases, {wide_msg}")?);
        let (mut shown, mut last_line, mut done) = (Progress::default(), Instant::now(), 0);
        let source = self.tracker.as_deref().map_or(Source::AsSubmitted, Source::Tracker);
        let ending = cluster.follow(store, spec, source, |event| match event {
            Event::Remark(text) => bar.suspend(|| output::note(printable(&text))),
            Event::Progress(now) => {
                let shards = format!(
                    "{} of {} shards done, {} running",
                    now.shards_done, now.shards, now.shards_running
                );
                done = now.cases_done;
                let is_due = now.shards_done != shown.shards_done || last_line.elapsed() >= PROGRESS_INTERVAL;
                if bar.is_hidden() && now != shown && is_due {
                    output::note(format!("{done} of {count} cases, {shards}"));
                    (shown, last_line) = (now, Instant::now());
                }
                bar.set_position(done as u64);
                bar.set_message(shards);
            }
        });
        bar.finish_and_clear();
        match ending? {
            // The results exist somewhere, so the Job that says where must stay.
            Ok(()) if done < count => output::note(format!(
                "the Job finished, and {} results did not arrive; it is kept",
                count - done
            )),
            ending => {
                if let Err(reason) = ending {
                    let advice =
                        format!("run the same sweep again for the {} cases without a result", count - done);
                    output::note(printable(&format!("the Job failed: {reason}; {advice}")));
                }
                if !self.keep {
                    cluster.remove(&spec.sweep.id)?;
                }
            }
        }
        Ok(())
    }
}

#[derive(clap::Args)]
pub struct ExtenderArguments {
    /// The address to listen on
    #[arg(long, value_name = "ADDRESS", default_value = "127.0.0.1")]
    host: IpAddr,
    /// The port; 0 picks a free one
    #[arg(long, default_value = "8643")]
    port: u16,
    /// Take the nodes' records from this tracker instead of the database
    #[arg(long, value_name = "URL")]
    tracker: Option<String>,
    /// Turn down nodes whose timings vary from run to run by more than this
    #[arg(long, value_name = "PERCENT", default_value = "5", value_parser = crate::numbers::percent)]
    max_noise: f64,
    /// Watch the cluster's nodes, so that a request with only names is judged in full
    #[arg(long)]
    watch_nodes: bool,
    #[command(flatten)]
    address: Address,
}

#[derive(clap::Args)]
pub struct ShardArguments {
    #[arg(long)]
    spec: PathBuf,
    #[arg(long, env = "JOB_COMPLETION_INDEX")]
    index: usize,
    #[arg(long)]
    upload: Option<String>,
    #[arg(long)]
    jobs: Option<usize>,
}

impl Command {
    pub fn run(self, db: &Path) -> Result<Outcome> {
        match self {
            Self::Attach { id, address, gathering, json } => {
                let cluster = address.connect()?;
                let spec = cluster.spec(&id.map_or_else(|| only_sweep(&cluster), Ok)?)?;
                let mut store = Store::open(db)?;
                store.write(|db| {
                    sweep::import(db, &sweep::Results { sweep: spec.sweep.clone(), results: Vec::new() })
                })?;
                gathering.gather(&cluster, &mut store, &spec)?;
                return report(&store, &spec, db, json);
            }
            Self::Cancel { id, address } => {
                let cluster = address.connect()?;
                ensure!(cluster.sweeps()?.contains(&id), "the namespace holds no sweep {id:?}");
                cluster.remove(&id)?;
            }
            Self::Extender(arguments) => serve_extender(arguments, db)?,
            Self::Shard(arguments) => run_shard(arguments)?,
        }
        Ok(Outcome::Success)
    }
}

fn only_sweep(cluster: &Cluster) -> Result<String> {
    match cluster.sweeps()?.as_slice() {
        [] => bail!("the namespace holds no sweep"),
        [only] => Ok(only.clone()),
        several => bail!("the namespace holds the sweeps {}; name one", several.join(", ")),
    }
}

fn serve_extender(arguments: ExtenderArguments, db: &Path) -> Result<()> {
    let ExtenderArguments { host, port, tracker, max_noise, watch_nodes, address } = arguments;
    let records = match tracker {
        Some(url) => RecordSource::Tracker(url),
        None if db.exists() => RecordSource::Database(Store::open(db)?),
        None => {
            output::note(format!("there is no database at {}, so no node has a record", db.display()));
            RecordSource::Database(Store::in_memory()?)
        }
    };
    let cluster = (watch_nodes || address.kubeconfig.is_some() || address.context.is_some())
        .then(|| address.connection());
    let listener =
        TcpListener::bind((host, port)).with_context(|| format!("cannot listen on port {port} of {host}"))?;
    let url = format!("http://{}/", listener.local_addr()?);
    let warn = |warning: String| output::note(printable(&warning));
    extender::serve(
        listener,
        extender::Options { records, cluster, max_noise },
        || drop(output::print(url)),
        warn,
    )
}

fn run_shard(arguments: ShardArguments) -> Result<()> {
    let variable = |name: &str| std::env::var(name).with_context(|| format!("cannot read ${name}"));
    let spec = worker::read_shard(&arguments.spec, arguments.index)?;
    let outbox = match arguments.upload {
        Some(url) => Outbox::Tracker { url, token: variable("TOSAC_TOKEN")?.trim().to_owned() },
        None => {
            let connection =
                Connection { namespace: Some(variable("TOSAC_NAMESPACE")?), ..Connection::default() };
            Outbox::ConfigMaps {
                job_uid: variable("TOSAC_JOB_UID")?,
                cluster: Box::new(Cluster::connect(&connection)?),
            }
        }
    };
    worker::run(&spec, &lab::runner(arguments.jobs)?, &outbox, |result| {
        output::note(printable(&format!("{}: {}", result.verdict, result.case.name)));
    })
}
