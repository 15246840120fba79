//! ONNX models, whose shapes may be open until their inputs are seen.

use std::path::Path;

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};
use tosac::{Session, TensorInfo, TensorType};
use tosac_onnx::{Container, Extent, Port};

use crate::data::npy;
use crate::data::samples::InputArguments;
use crate::model::ModelArguments;
use crate::output::{self, printable};
use crate::table::{Table, thousands};

/// The file, if it is named as ONNX and can be read a second time.
fn open(model: &ModelArguments) -> Result<Option<Session>> {
    let is_onnx = tosac::graph::is_onnx(&model.model) && model.model.is_file() && !model.compiled;
    Ok(is_onnx.then(|| Session::load(&model.model, &model.compiling.options())).transpose()?)
}

/// The shape that `--shape` or the file itself gives the input at `position`.
fn stated_shape(model: &ModelArguments, ports: &[&Port], position: usize) -> Option<Vec<usize>> {
    let names_it = |name: &str| match ports.iter().position(|port| port.name == name) {
        Some(named) => named == position,
        None => name.parse() == Ok(position) || name.is_empty() && ports.len() == 1,
    };
    let given = model.compiling.shape.iter().rfind(|(name, _)| names_it(name));
    given.map(|(_, shape)| shape.clone()).or_else(|| ports[position].fixed_shape())
}

/// The inputs, unless one has a type that cannot be given. One whose shape is still open has none.
fn input_infos(model: &ModelArguments, ports: &[&Port]) -> Option<Vec<TensorInfo>> {
    let info = |(position, port): (usize, &&Port)| {
        let dtype = port.element.dtype().ok().filter(|_| port.container == Container::Tensor)?;
        let shape = stated_shape(model, ports, position).unwrap_or_default();
        Some(TensorInfo::new(&port.name, TensorType::new(dtype, shape)))
    };
    ports.iter().enumerate().map(info).collect()
}

/// The shape of one sample in a .npy file.
fn shape_in(path: &Path, port: &Port) -> Result<Option<Vec<usize>>> {
    let Some(shape) = npy::shape_of(path) else { return Ok(None) };
    let reading = npy::sample_shapes(&shape).into_iter().find(|shape| port.allows(shape));
    reading
        .map(Some)
        .with_context(|| format!("{}: the shape {shape:?} does not fit input {port}", path.display()))
}

impl ModelArguments {
    /// Gives each open input the shape of its array, or else a batch of one; and random operators their seed.
    pub fn fit_to(&mut self, inputs: &InputArguments) -> Result<()> {
        self.compiling.random_seed = inputs.seed();
        let session = open(self)?;
        let Some(file) = session.as_ref().and_then(Session::onnx) else { return self.fit_tflite_to(inputs) };
        let ports: Vec<&Port> = file.inputs().collect();
        let Some(infos) = input_infos(self, &ports) else { return Ok(()) };
        for (position, path) in inputs.paths(&infos)?.into_iter().enumerate() {
            let port = ports[position];
            if stated_shape(self, &ports, position).is_none() {
                let found = path.map(|path| shape_in(&path, port)).transpose()?.flatten();
                self.compiling
                    .shape
                    .extend(found.or_else(|| port.usual_shape()).map(|it| (port.name.clone(), it)));
            }
        }
        Ok(())
    }

    /// The inputs of an ONNX model, if all have shapes that it allows and `--shape` names no others.
    pub fn shaped_inputs(&self, file: &tosac_onnx::Model) -> Option<Vec<TensorInfo>> {
        let ports: Vec<&Port> = file.inputs().collect();
        let is_shaped =
            (0..ports.len()).all(|at| stated_shape(self, &ports, at).is_some_and(|it| ports[at].allows(&it)));
        let names_inputs = |(name, _): &(String, _)| {
            ports.iter().any(|port| port.name == *name)
                || name.parse().is_ok_and(|at: usize| at < ports.len())
                || name.is_empty() && ports.len() == 1
        };
        input_infos(self, &ports).filter(|_| is_shaped && self.compiling.shape.iter().all(names_inputs))
    }
}

/// Describes a model as its file does, if that leaves shapes open. Returns whether it did.
pub fn inspect_open(model: &ModelArguments, as_json: bool) -> Result<bool> {
    let session = open(model)?;
    let Some(file) = session.as_ref().and_then(Session::onnx) else { return Ok(false) };
    let inputs: Vec<&Port> = file.inputs().collect();
    if !model.compiling.shape.is_empty() || inputs.iter().all(|port| port.fixed_shape().is_some()) {
        return Ok(false);
    }
    let (operators, unsupported) = (file.operator_counts(), file.unsupported());
    if as_json {
        let extent = |extent: &Extent| match extent {
            Extent::Fixed(extent) => json!(extent),
            Extent::Named(name) => json!(name),
            Extent::Unknown => Value::Null,
        };
        let describe = |port: &Port| {
            let shape = port.shape.as_ref().map(|shape| shape.iter().map(extent).collect::<Value>());
            json!({ "name": port.name, "dtype": port.element.dtype().ok(), "shape": shape })
        };
        let counts = operators.iter().map(|&(name, count)| (name.to_owned(), json!({ "count": count })));
        output::print_json(&json!({
            "inputs": file.inputs().map(describe).collect::<Value>(),
            "outputs": file.outputs().iter().map(describe).collect::<Value>(),
            "opset": file.metadata.opset,
            "operators": counts.collect::<serde_json::Map<_, _>>(),
            "unsupported": unsupported,
        }))?;
    } else {
        let (mut ends, mut kinds) = (Table::new(["", "name", "type"]), Table::new(["operator", ">count"]));
        inputs.iter().for_each(|port| ends.row(["input", &port.name, &port.ty()]));
        file.outputs().iter().for_each(|port| ends.row(["output", &port.name, &port.ty()]));
        operators.iter().for_each(|&(name, count)| kinds.row([name, &thousands(count as u64)]));
        let opset = file.metadata.opset;
        output::print(format!(
            "{ends}\n{kinds}\nopset {opset}; give each input a --shape for costs and sizes"
        ))?;
    }
    let lines: String = unsupported.iter().map(|line| format!("\n  {}", printable(line))).collect();
    ensure!(
        lines.is_empty(),
        "{}: the model needs what tosac does not support:{lines}",
        model.model.display()
    );
    Ok(true)
}
