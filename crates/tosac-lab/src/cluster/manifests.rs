//! The objects that make up a sweep.

use std::collections::BTreeMap;

use anyhow::{Context, Result, ensure};
use k8s_openapi::ByteString;
use k8s_openapi::api::batch::v1::Job;
use k8s_openapi::api::core::v1::ConfigMap;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{ObjectMeta, OwnerReference};
use serde_json::{Value, json};
use tosac_track::config::is_web_address;
use yaml_rust2::{YamlEmitter, YamlLoader};

use super::parcel::{self, PIECE_BYTES};
use super::placement::Placement;
use super::{PLACEMENT_ANNOTATION, ROLE_LABEL, SWEEP_LABEL, job_name};
use crate::sweep::Spec;

/// On the Job: the tracker that its workers upload to.
pub(super) const UPLOAD_ANNOTATION: &str = "tosac/upload";
/// Of `deploy/kubernetes/rbac.yaml`. It may create ConfigMaps, and no more.
pub(super) const WORKER_ACCOUNT: &str = "tosac-worker";
const SPEC_FOLDER: &str = "/etc/tosac/spec";
/// A finished sweep that nobody gathers is removed after a week.
const KEEP_SECONDS: u32 = 7 * 24 * 3600;

/// A tracker for workers to upload to.
#[derive(Clone, Debug)]
pub struct Upload {
    /// As pods reach it.
    pub url: String,
    /// The Secret whose key `token` is the tracker's token.
    pub secret: String,
}

/// A sweep, cut into shards, and how to run it.
#[derive(Clone, Debug)]
pub struct ShardedSweep {
    pub shards: Vec<Spec>,
    pub image: String,
    pub placement: Placement,
    /// Lets shards run side by side, which spoils their timings.
    pub share_nodes: bool,
    /// For each shard.
    pub retries: u16,
    pub deadline_seconds: Option<u64>,
    pub scheduler: Option<String>,
    /// How many cases a shard compiles at once.
    pub jobs: Option<u16>,
    /// Without one, results come back in ConfigMaps.
    pub upload: Option<Upload>,
}

/// A ConfigMap of one binary value.
pub(super) fn config_map(name: String, sweep: &str, role: &str, key: String, bytes: Vec<u8>) -> ConfigMap {
    ConfigMap {
        metadata: ObjectMeta { name: Some(name), labels: Some(labels(sweep, role)), ..ObjectMeta::default() },
        binary_data: Some(BTreeMap::from([(key, ByteString(bytes))])),
        immutable: Some(true),
        ..ConfigMap::default()
    }
}

/// Has Kubernetes delete an object along with the sweep's Job.
pub(super) fn owned_by_job(sweep: &str, uid: &str) -> Option<Vec<OwnerReference>> {
    let (api_version, kind) = ("batch/v1".to_owned(), "Job".to_owned());
    Some(vec![OwnerReference {
        api_version,
        kind,
        name: job_name(sweep),
        uid: uid.to_owned(),
        ..Default::default()
    }])
}

fn labels(sweep: &str, role: &str) -> BTreeMap<String, String> {
    let pairs = [("app.kubernetes.io/name", "tosac"), (SWEEP_LABEL, sweep), (ROLE_LABEL, role)];
    pairs.into_iter().map(|(key, value)| (key.to_owned(), value.to_owned())).collect()
}

impl ShardedSweep {
    pub(super) fn sweep_id(&self) -> Result<&str> {
        Ok(&self.shards.first().context("there is no case to run")?.sweep.id)
    }

    /// The Job, and the ConfigMaps that its pods mount as one folder of numbered pieces.
    pub(super) fn objects(&self) -> Result<(Job, Vec<ConfigMap>)> {
        let sweep = self.sweep_id()?;
        let piece = |(number, bytes): (usize, &[u8])| {
            config_map(
                format!("{}-spec-{number}", job_name(sweep)),
                sweep,
                "spec",
                format!("{number:05}"),
                bytes.to_vec(),
            )
        };
        let pieces: Vec<ConfigMap> =
            parcel::pack(&self.shards)?.chunks(PIECE_BYTES).enumerate().map(piece).collect();
        let mut annotations = BTreeMap::new();
        if let Some(Upload { url, .. }) = &self.upload {
            ensure!(is_web_address(url), "the tracker's address must start with http:// or https://");
            annotations.insert(UPLOAD_ANNOTATION, url);
        }
        let job = json!({
            "metadata": {"name": job_name(sweep), "labels": labels(sweep, "job"), "annotations": annotations},
            "spec": {
                "completionMode": "Indexed",
                "completions": self.shards.len(),
                "parallelism": self.shards.len(),
                "backoffLimitPerIndex": self.retries,
                // A drained or preempted pod is not the shard's fault.
                "podFailurePolicy": {
                    "rules": [{"action": "Ignore", "onPodConditions": [{"type": "DisruptionTarget", "status": "True"}]}],
                },
                "activeDeadlineSeconds": self.deadline_seconds,
                "ttlSecondsAfterFinished": KEEP_SECONDS,
                "template": self.pod(sweep, &pieces)?,
            },
        });
        Ok((serde_json::from_value(job).context("cannot describe the Job")?, pieces))
    }

    fn pod(&self, sweep: &str, pieces: &[ConfigMap]) -> Result<Value> {
        let role = if self.share_nodes { "shard" } else { "timing-shard" };
        // A timing shard keeps its node from every other shard, of whichever sweep.
        let apart = (!self.share_nodes).then(|| {
            json!({"requiredDuringSchedulingIgnoredDuringExecution": [{
                "labelSelector": {"matchExpressions": [{"key": ROLE_LABEL, "operator": "In", "values": ["timing-shard", "shard"]}]},
                "namespaceSelector": {},
                "topologyKey": "kubernetes.io/hostname",
            }]})
        });
        let sources: Value =
            pieces.iter().map(|piece| json!({"configMap": {"name": piece.metadata.name}})).collect();
        Ok(json!({
            "metadata": {
                "labels": labels(sweep, role),
                "annotations": {PLACEMENT_ANNOTATION: serde_json::to_string(&self.placement)?},
            },
            "spec": {
                "restartPolicy": "Never",
                "schedulerName": self.scheduler,
                "serviceAccountName": self.upload.is_none().then_some(WORKER_ACCOUNT),
                "automountServiceAccountToken": self.upload.is_none(),
                "enableServiceLinks": false,
                "nodeSelector": self.placement.node_selector(),
                "tolerations": self.placement.tolerations(),
                "affinity": {"nodeAffinity": self.placement.node_affinity(), "podAntiAffinity": apart},
                "securityContext": {"runAsNonRoot": true, "runAsUser": 65532, "seccompProfile": {"type": "RuntimeDefault"}},
                "containers": [self.container()],
                "volumes": [{"name": "spec", "projected": {"sources": sources}}, {"name": "scratch", "emptyDir": {}}],
            },
        }))
    }

    fn container(&self) -> Value {
        let field =
            |name: &str, path: &str| json!({"name": name, "valueFrom": {"fieldRef": {"fieldPath": path}}});
        let mut command = ["tosac", "sweep", "shard", "--spec", SPEC_FOLDER].map(str::to_owned).to_vec();
        command.extend(self.jobs.map(|jobs| format!("--jobs={jobs}")));
        let mut environment = vec![
            field("TOSAC_MACHINE", "spec.nodeName"),
            json!({"name": "TOSAC_CACHE_DIR", "value": "/tmp/cache"}),
        ];
        match &self.upload {
            Some(Upload { url, secret }) => {
                // Kubernetes would expand `$(NAME)`.
                command.push(format!("--upload={}", url.replace('$', "$$")));
                environment.push(json!({"name": "TOSAC_TOKEN", "valueFrom": {"secretKeyRef": {"name": secret, "key": "token"}}}));
            }
            None => environment.extend([
                field("TOSAC_NAMESPACE", "metadata.namespace"),
                field("TOSAC_JOB_UID", "metadata.labels['batch.kubernetes.io/controller-uid']"),
            ]),
        }
        // No limit on CPU: throttling would be timed too.
        let limits: BTreeMap<&String, &str> =
            self.placement.device.iter().map(|device| (device, "1")).collect();
        json!({
            "name": "shard",
            "image": self.image,
            "command": command,
            "env": environment,
            "resources": {"requests": {"cpu": "1", "memory": "512Mi"}, "limits": limits},
            "securityContext": {
                "allowPrivilegeEscalation": false,
                "readOnlyRootFilesystem": true,
                "capabilities": {"drop": ["ALL"]},
            },
            "terminationMessagePolicy": "FallbackToLogsOnError",
            "volumeMounts": [
                {"name": "spec", "mountPath": SPEC_FOLDER, "readOnly": true},
                {"name": "scratch", "mountPath": "/tmp"},
            ],
        })
    }

    /// The objects as YAML, for `kubectl create`.
    pub fn manifests(&self, namespace: Option<&str>) -> Result<String> {
        let (job, pieces) = self.objects()?;
        let mut yaml = String::new();
        for mut object in pieces.iter().map(|piece| json!(piece)).chain([json!(job)]) {
            if let Some(namespace) = namespace {
                object["metadata"]["namespace"] = namespace.into();
            }
            for document in YamlLoader::load_from_str(&object.to_string())? {
                YamlEmitter::new(&mut yaml).dump(&document)?;
                yaml.push('\n');
            }
        }
        Ok(yaml)
    }
}
