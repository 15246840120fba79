//! What tosac's other commands print with `--json`.

use std::path::Path;

use anyhow::Result;
use tosac::unstable::Device;

use super::json::Node;
use super::units::measurement;
use super::{Draft, Input, Options};
use crate::profile;

pub(super) fn file_name(path: &str) -> String {
    Path::new(path).file_name().unwrap_or_default().to_string_lossy().into_owned()
}

pub(super) fn read(root: &Node, input: &Input, _: &Options) -> Result<Option<Draft>> {
    // Names and targets are those that `--db` would have recorded.
    let threads = root.value["threads"].as_u64().unwrap_or(1) as usize;
    let text = |key| root.get(key).optional_text().unwrap_or_default();
    let device = text("device").parse().unwrap_or(Device::Local);
    let target = profile::series_target(text("target"), root.value["adapter"].as_str(), threads, &device);
    // Boards count cycles, and emulators instructions or packets.
    let figures = ["median_us", "median_cycles", "instructions", "packets"];
    if let Some(key) = figures.into_iter().find(|key| root.value[key].is_number()) {
        let model = file_name(root.get("model").optional_text().unwrap_or(input.name));
        let result = measurement(model, vec![root.get(key).number()?], key.trim_start_matches("median_"));
        return Ok(Some(Draft { target, ..Draft::of("tosac bench", vec![result]) }));
    }
    if root.has("ops") && root.has("lanes") {
        let profile = profile::from_json(root.value.clone())?;
        let results = profile.measurements(profile.series());
        return Ok(Some(Draft { target: profile.target, ..Draft::of("tosac profile", results) }));
    }
    Ok(None)
}
