//! The fields in which a test's arguments differ from a model's.

use std::collections::BTreeSet;

use serde::Serialize;
use serde_json::Value;

/// Keys that vary between two traces of one call in tt-metal, and mean nothing.
const NOISE: [&str; 7] =
    ["config_hash", "config_id", "executions", "sweep_source_hash", "device_ids", "mesh_device", "hash"];

/// The kind of a difference, and the fields that make one. The first that fits counts.
const CATEGORIES: [(&str, &[&str]); 6] = [
    ("tensor_placement", &["tensor_placement", "placement", "distribution_shape"]),
    ("shard_spec", &["shard_spec"]),
    ("memory_config", &["memory_config", "output_memory_config", "memory_layout", "buffer_type"]),
    ("shape", &["shape", "original_shape"]),
    ("type", &["type", "original_dtype", "dtype"]),
    (
        "quantization",
        &["input_zp", "input1_zp", "weight_zp", "output_zp", "a_zp", "b_zp", "multiplier", "shift", "table"],
    ),
];

/// One field that differs. An absent side is `None`.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Difference {
    pub field: String,
    pub category: &'static str,
    pub model: Option<Value>,
    pub test: Option<Value>,
}

impl Difference {
    /// Whether `name` is its category, or a part of its field's path.
    pub(super) fn is_named(&self, name: &str) -> bool {
        self.category == name || self.field == name || parts(&self.field).any(|part| part == name)
    }
}

fn parts(field: &str) -> impl Iterator<Item = &str> {
    field.split(['.', '['])
}

/// The tree without its noise.
pub(super) fn normalised(value: &Value) -> Value {
    let is_noise =
        |key: &str, field: &Value| NOISE.contains(&key) || (key == "sub_core_grids" && field.is_null());
    match value {
        Value::Array(items) => items.iter().map(normalised).collect(),
        Value::Object(fields) => (fields.iter())
            .filter(|(key, field)| !is_noise(key, field))
            .map(|(key, field)| (key.clone(), normalised(field)))
            .collect(),
        other => other.clone(),
    }
}

/// Compares two normalised trees.
pub(super) fn differences(model: &Value, test: &Value) -> Vec<Difference> {
    let mut found = Vec::new();
    compare(String::new(), Some(model), Some(test), &mut found);
    found
}

fn compare(field: String, model: Option<&Value>, test: Option<&Value>, found: &mut Vec<Difference>) {
    let child = |key: &str| if field.is_empty() { key.to_owned() } else { format!("{field}.{key}") };
    match (model, test) {
        _ if model == test => {}
        (Some(Value::Object(model)), Some(Value::Object(test))) => {
            for key in model.keys().chain(test.keys()).collect::<BTreeSet<_>>() {
                compare(child(key), model.get(key), test.get(key), found);
            }
        }
        (Some(Value::Array(model)), Some(Value::Array(test))) if field == "steps" => {
            let names = |steps: &[Value]| steps.iter().map(|step| step["op"].clone()).collect::<Value>();
            if names(model) != names(test) {
                return found.push(leaf(field, Some(&names(model)), Some(&names(test))));
            }
            for (model, test) in model.iter().zip(test) {
                compare(model["op"].as_str().unwrap_or("step").to_owned(), Some(model), Some(test), found);
            }
        }
        // A list of numbers, such as a shape, is one field.
        (Some(Value::Array(model)), Some(Value::Array(test)))
            if model.iter().chain(test).any(Value::is_object) =>
        {
            for index in 0..model.len().max(test.len()) {
                compare(format!("{field}[{index}]"), model.get(index), test.get(index), found);
            }
        }
        (Some(model), Some(test)) if super::digest(model) == super::digest(test) => {}
        _ => found.push(leaf(field, model, test)),
    }
}

fn leaf(field: String, model: Option<&Value>, test: Option<&Value>) -> Difference {
    let fitting = CATEGORIES.iter().find(|(_, names)| parts(&field).any(|part| names.contains(&part)));
    let category = match (model, test, fitting) {
        (Some(_), Some(_), Some(&(category, _))) => category,
        (Some(_), Some(_), None) => "value",
        _ => "extra_key",
    };
    Difference { field, category, model: model.cloned(), test: test.cloned() }
}
