//! Sweeps on Kubernetes. The cluster distributes and retries; we supply the job and the placement.
//!
//! A sweep is one Indexed Job. Its shards travel in ConfigMaps that the Job owns, and results come
//! back in further ConfigMaps or through a tracker. All state is in the cluster and the database, so
//! any client can take over from one that died; and storing a result twice stores it once.

mod api;
pub mod extender;
mod follow;
mod manifests;
mod parcel;
mod pinned;
mod placement;
mod submit;
pub mod worker;

pub use api::{Cluster, Connection};
pub use follow::{Event, Progress, Source};
pub use manifests::{ShardedSweep, Upload};
pub use placement::Placement;

/// On everything that belongs to a sweep; its value is the sweep's id.
const SWEEP_LABEL: &str = "tosac/sweep";
/// What an object is to its sweep: `spec`, `results`, `timing-shard` or `shard`.
const ROLE_LABEL: &str = "tosac/role";
/// On a shard's pod: what the extender needs to know, as JSON.
const PLACEMENT_ANNOTATION: &str = "tosac/placement";

fn job_name(sweep: &str) -> String {
    format!("tosac-sweep-{sweep}")
}

fn selector(sweep: &str, role: &str) -> String {
    format!("{SWEEP_LABEL}={sweep},{ROLE_LABEL}={role}")
}
