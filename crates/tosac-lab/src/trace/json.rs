//! Traces as JSON, in the layout of tt-metal's model tracer: `operations.NAME.configurations[]`.

use std::collections::{BTreeMap, BTreeSet};
use std::io::Write;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use tosac_track::text;

use super::configuration::{Configuration, Extra, Trace};

#[derive(Serialize, Deserialize)]
struct File {
    operations: BTreeMap<String, Operation>,
    #[serde(default)]
    metadata: Value,
}

#[derive(Default, Serialize, Deserialize)]
struct Operation {
    configurations: Vec<Entry>,
}

#[derive(Serialize, Deserialize)]
struct Entry {
    config_hash: Option<String>,
    arguments: Value,
    #[serde(default)]
    executions: Vec<Execution>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    sweep_source_hash: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    weights: Option<Vec<super::weights::Spread>>,
}

#[derive(Serialize, Deserialize)]
struct Execution {
    source: Option<String>,
    count: Option<u64>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    machine_info: Option<Value>,
}

/// Reads our own export or a file of tt-metal's tracer. Uses that name no model are the file's.
pub fn read_json(path: &Path) -> Result<Trace> {
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    let read = || parse(&text::read(path)?, &name);
    read().with_context(|| format!("cannot read the trace {}", path.display()))
}

fn parse(text: &str, name: &str) -> Result<Trace> {
    let file: File = serde_json::from_str(&quote_non_numbers(text))?;
    let mut trace = Trace::default();
    for (operator, operation) in file.operations {
        for (position, entry) in operation.configurations.into_iter().enumerate() {
            let Entry { config_hash, arguments, mut executions, sweep_source_hash, weights } = entry;
            let place = || format!("configuration {position} of {operator:?}");
            ensure!(arguments.is_object() || arguments.is_array(), "{} has no arguments", place());
            let machine_info = executions.iter().find_map(|execution| execution.machine_info.clone());
            let is_ours = weights.is_some();
            let extra = Extra { weights, sweep_source_hash, machine_info };
            let mut configuration = Configuration::new(operator.clone(), arguments, extra);
            if is_ours {
                configuration.module().with_context(place)?;
            } else if let Some(hash) = config_hash.filter(|hash| !hash.is_empty()) {
                configuration.hash = hash;
            }
            // Tests of one shape that were made from different configurations must stay apart.
            if let Some(source) = &configuration.extra.sweep_source_hash {
                configuration.hash = super::digest(&json!([configuration.hash, source]));
            }
            if executions.is_empty() {
                executions.push(Execution { source: None, count: None, machine_info: None });
            }
            for Execution { source, count, .. } in executions {
                trace.insert(configuration.clone(), source.as_deref().unwrap_or(name), count.unwrap_or(1));
            }
        }
    }
    Ok(trace)
}

/// Python writes `NaN` and `Infinity` bare, which JSON forbids. They become strings.
fn quote_non_numbers(text: &str) -> String {
    let mut quoted = String::with_capacity(text.len());
    let (mut in_string, mut escaped) = (false, false);
    let mut rest = text;
    while let Some(next) = rest.chars().next() {
        let is_next = |word: &&str| rest.starts_with(word);
        if let Some(word) = ["NaN", "Infinity", "-Infinity"].into_iter().filter(|_| !in_string).find(is_next)
        {
            quoted.extend(["\"", word, "\""]);
            rest = &rest[word.len()..];
            continue;
        }
        in_string ^= next == '"' && !escaped;
        escaped = next == '\\' && !escaped;
        quoted.push(next);
        rest = &rest[next.len_utf8()..];
    }
    quoted
}

/// Writes what [`read_json`] reads back unchanged.
pub fn write_json(trace: &Trace, mut out: impl Write) -> Result<()> {
    let mut operations: BTreeMap<String, Operation> = BTreeMap::new();
    for traced in trace.iter() {
        let Configuration { hash, operator, arguments, extra } = traced.configuration.clone();
        let execution = |(model, &count): (&String, &u64)| Execution {
            source: Some(model.clone()),
            count: Some(count),
            machine_info: extra.machine_info.clone(),
        };
        operations.entry(operator).or_default().configurations.push(Entry {
            config_hash: Some(hash),
            arguments,
            executions: traced.uses.iter().map(execution).collect(),
            sweep_source_hash: extra.sweep_source_hash,
            weights: extra.weights,
        });
    }
    let models: BTreeSet<&String> = trace.iter().flat_map(|traced| traced.uses.keys()).collect();
    let metadata = json!({
        "models": models,
        "unique_operations": operations.len(),
        "total_configurations": trace.iter().len(),
    });
    serde_json::to_writer(&mut out, &File { operations, metadata })?;
    writeln!(out)?;
    Ok(out.flush()?)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_tracer_file_keeps_its_hashes_and_survives_an_export() {
        let text = r#"{"operations": {"ttnn::clamp": {"configurations": [{
            "config_hash": "abc",
            "arguments": {
                "arg0": {"type": "ttnn.Tensor", "original_shape": [1, 32], "original_dtype": "DataType.BFLOAT16"},
                "arg1": {"type": "float", "value": -Infinity}, "note": "a \" NaN"
            },
            "executions": [{"source": "demo.py", "count": 3, "machine_info": {"card_count": 1}},
                           {"source": "demo.py", "count": 4}]
        }]}}}"#;
        let trace = parse(text, "file").unwrap();
        let traced = trace.iter().next().unwrap();
        assert_eq!((traced.configuration.hash.as_str(), traced.uses["demo.py"]), ("abc", 7));
        assert_eq!(traced.configuration.signature(), "bfloat16[1,32]");
        assert_eq!(traced.configuration.arguments["note"], "a \" NaN");

        let mut exported = Vec::new();
        write_json(&trace, &mut exported).unwrap();
        assert_eq!(parse(str::from_utf8(&exported).unwrap(), "other").unwrap(), trace);
    }
}
