//! One operator with everything that decides which code computes it.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_json::Value;
use sha2::{Digest, Sha256};

use super::weights::Spread;

/// An operator with its shapes, types, attributes and quantization, and without its weights.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Configuration {
    /// Of the operator and the arguments. A configuration from tt-metal keeps its own.
    pub hash: String,
    /// The source format's name for it, in lower case for a model's.
    pub operator: String,
    /// The tree that coverage compares.
    pub arguments: Value,
    #[serde(flatten)]
    pub extra: Extra,
}

/// What is kept with a configuration but is no part of its identity.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Extra {
    /// How each weight was distributed in the first model seen, so that a test can draw others like it.
    /// Absent when tosac cannot run the configuration.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub weights: Option<Vec<Spread>>,
    /// In a trace of tt-metal's sweeps, the model's configuration that the test was made from.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub sweep_source_hash: Option<String>,
    /// The hardware that tt-metal traced it on.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub machine_info: Option<Value>,
}

impl Configuration {
    pub(super) fn new(operator: String, arguments: Value, extra: Extra) -> Configuration {
        let hash = digest(&serde_json::json!([operator, arguments]));
        Configuration { hash, operator, arguments, extra }
    }

    /// Enough of the hash for people, and for `--case`.
    pub fn short_hash(&self) -> String {
        self.hash.chars().take(10).collect()
    }

    /// The type and shape of each tensor that it reads.
    fn operands(&self) -> Vec<(&str, &Value)> {
        let ours = self.arguments["inputs"].as_array().filter(|_| self.extra.weights.is_some());
        let tensors: Vec<&Value> = match (ours, &self.arguments) {
            (Some(inputs), _) => inputs.iter().collect(),
            (None, Value::Object(arguments)) => arguments.values().collect(),
            _ => Vec::new(),
        };
        tensors.into_iter().filter_map(type_and_shape).collect()
    }

    /// The element types that it reads. A test exercises a configuration only with the same ones.
    pub(super) fn operand_types(&self) -> Vec<&str> {
        self.operands().into_iter().map(|(dtype, _)| dtype).collect()
    }

    /// Its tensors in a line, such as `i8[1,96,96,3] -> i8[1,48,48,8]`.
    pub fn signature(&self) -> String {
        let list = |tensors: Vec<(&str, &Value)>| {
            let shown = |(dtype, shape): (&str, &Value)| {
                format!("{}{shape}", dtype.trim_start_matches("DataType.").to_lowercase())
            };
            tensors.into_iter().map(shown).collect::<Vec<_>>().join(" ")
        };
        match self.arguments["outputs"].as_array() {
            Some(outputs) => {
                format!(
                    "{} -> {}",
                    list(self.operands()),
                    list(outputs.iter().filter_map(type_and_shape).collect())
                )
            }
            None => list(self.operands()),
        }
    }
}

fn type_and_shape(tensor: &Value) -> Option<(&str, &Value)> {
    match tensor.get("original_shape") {
        Some(shape) => Some((tensor["original_dtype"].as_str()?, shape)),
        None => Some((tensor["type"].as_str()?, tensor.get("shape")?)),
    }
}

/// 128 bits of SHA-256, in hexadecimal, that depend on neither the order of keys nor the spelling of numbers.
pub(crate) fn digest(value: &Value) -> String {
    let mut hasher = Sha256::new();
    feed(&mut hasher, value);
    hasher.finalize()[..16].iter().map(|byte| format!("{byte:02x}")).collect()
}

fn feed(hasher: &mut Sha256, value: &Value) {
    let tagged = |hasher: &mut Sha256, tag: u8, number: u64| {
        hasher.update([tag]);
        hasher.update(number.to_le_bytes());
    };
    let text = |hasher: &mut Sha256, text: &str| {
        tagged(hasher, b's', text.len() as u64);
        hasher.update(text);
    };
    match value {
        Value::Null => tagged(hasher, b'n', 0),
        Value::Bool(flag) => tagged(hasher, b'b', u64::from(*flag)),
        Value::Number(number) => match (number.as_i64(), number.as_f64().unwrap_or_default()) {
            (Some(whole), _) => tagged(hasher, b'i', whole as u64),
            // Some JSON writers turn 1.0 into 1.
            (None, real) if (real as i64 as f64).to_bits() == real.to_bits() => {
                tagged(hasher, b'i', real as i64 as u64);
            }
            (None, real) => tagged(hasher, b'f', real.to_bits()),
        },
        Value::String(string) => text(hasher, string),
        Value::Array(items) => {
            tagged(hasher, b'a', items.len() as u64);
            items.iter().for_each(|item| feed(hasher, item));
        }
        Value::Object(fields) => {
            tagged(hasher, b'o', fields.len() as u64);
            for (key, field) in fields.iter().collect::<BTreeMap<_, _>>() {
                text(hasher, key);
                feed(hasher, field);
            }
        }
    }
}

/// A configuration, and how often each model uses it.
#[derive(Clone, Debug, PartialEq)]
pub struct Traced {
    pub configuration: Configuration,
    pub uses: BTreeMap<String, u64>,
}

/// Distinct configurations, ordered by operator and then by hash.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Trace(BTreeMap<(String, String), Traced>);

impl Trace {
    /// Counts `count` more uses of the configuration by `model`.
    pub fn insert(&mut self, configuration: Configuration, model: &str, count: u64) {
        let key = (configuration.operator.clone(), configuration.hash.clone());
        let traced = self.0.entry(key).or_insert_with(|| Traced { configuration, uses: BTreeMap::new() });
        let uses = traced.uses.entry(model.to_owned()).or_default();
        *uses = uses.saturating_add(count);
    }

    /// Adds the uses of another trace. Where both have one model's use of a configuration, the later counts.
    pub fn merge(&mut self, other: Trace) {
        for (key, Traced { configuration, uses }) in other.0 {
            self.0
                .entry(key)
                .or_insert_with(|| Traced { configuration, uses: BTreeMap::new() })
                .uses
                .extend(uses);
        }
    }

    pub fn iter(&self) -> impl ExactSizeIterator<Item = &Traced> {
        self.0.values()
    }

    /// Keeps the uses by `models` of `operators`. An empty list keeps all; a name that matches nothing
    /// is an error.
    pub fn select(&mut self, models: &[String], operators: &[String]) -> anyhow::Result<()> {
        let is_model =
            |wanted: &String, model: &str| wanted == model || model.starts_with(&format!("{wanted}."));
        for wanted in models {
            let is_known =
                self.iter().flat_map(|traced| traced.uses.keys()).any(|model| is_model(wanted, model));
            anyhow::ensure!(is_known, "no traced model is called {wanted:?}; see `tosac trace list`");
        }
        for wanted in operators {
            let is_known = self.0.keys().any(|(operator, _)| operator.eq_ignore_ascii_case(wanted));
            anyhow::ensure!(is_known, "no traced model uses the operator {wanted:?}; see `tosac trace list`");
        }
        self.0.retain(|(operator, _), traced| {
            traced
                .uses
                .retain(|model, _| models.is_empty() || models.iter().any(|wanted| is_model(wanted, model)));
            let is_wanted =
                operators.is_empty() || operators.iter().any(|name| name.eq_ignore_ascii_case(operator));
            is_wanted && !traced.uses.is_empty()
        });
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_digest_ignores_spelling_and_sees_structure() {
        let of = |text: &str| digest(&serde_json::from_str(text).unwrap());
        assert_eq!(of(r#"{"a": 1, "b": [2.0]}"#), of(r#"{"b": [2], "a": 1e0}"#));
        assert_ne!(of(r#"["ab", "c"]"#), of(r#"["a", "bc"]"#));
        assert_ne!(of("0.0"), of("-0.0"));
        // Stored hashes depend on this value. It is `printf 'i\1\0\0\0\0\0\0\0' | sha256sum`, shortened.
        assert_eq!(of("1"), "d219cc776a7dc926c6d6f5e5c12c3df8");
    }
}
