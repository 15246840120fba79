//! ONNX models, whose shapes may be open until their inputs are seen, and may then still depend on data.

use std::fs::File;
use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};
use tosac::{Model, Session, Tensor, TensorInfo, TensorType};
use tosac_onnx::{Container, Extent, Port};

use crate::data::npy;
use crate::data::samples::{InputArguments, Samples};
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

/// The shape of one sample in a .npy file, which may be a stack of them, or lack a batch axis.
fn shape_in(path: &Path, port: &Port) -> Result<Option<Vec<usize>>> {
    let header = path.is_file().then(|| npy::Header::read(&mut File::open(path)?)).and_then(Result::ok);
    let Some(npy::Header { shape, .. }) = header else { return Ok(None) };
    let readings = [shape.clone(), shape.iter().copied().skip(1).collect(), [&[1], &shape[..]].concat()];
    let reading = readings.into_iter().find(|shape| port.allows(shape));
    reading
        .map(Some)
        .with_context(|| format!("{}: the shape {shape:?} does not fit input {port}", path.display()))
}

impl ModelArguments {
    /// Gives each open input the shape of its array, or else a batch of one; and random operators their seed.
    pub fn fit_to(&mut self, inputs: &InputArguments) -> Result<()> {
        self.compiling.random_seed = inputs.seed();
        let Some(session) = open(self)? else { return Ok(()) };
        let ports: Vec<&Port> = session.file().inputs().collect();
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

    /// The model as one graph; or else in stages, if it is ONNX and that may be what it lacks.
    pub fn compile_or_stage(&self) -> Result<Result<Model, Staged>> {
        let error = match self.compile() {
            Ok(model) => return Ok(Ok(model)),
            Err(error) => error,
        };
        let is_about_model =
            error.downcast_ref::<tosac::Error>().is_some_and(|it| it.kind() == tosac::ErrorKind::Model);
        let Some(session) = is_about_model.then(|| open(self).ok()?).flatten() else { return Err(error) };
        let ports: Vec<&Port> = session.file().inputs().collect();
        let is_shaped =
            (0..ports.len()).all(|at| stated_shape(self, &ports, at).is_some_and(|it| ports[at].allows(&it)));
        let names_inputs = |(name, _): &(String, _)| {
            ports.iter().any(|port| port.name == *name)
                || name.parse().is_ok_and(|at: usize| at < ports.len())
                || name.is_empty() && ports.len() == 1
        };
        let inputs =
            input_infos(self, &ports).filter(|_| is_shaped && self.compiling.shape.iter().all(names_inputs));
        Ok(Err(Staged { inputs: inputs.ok_or(error)?, session, model: self.clone() }))
    }
}

/// A model in which some shapes depend on data.
pub struct Staged {
    session: Session,
    inputs: Vec<TensorInfo>,
    model: ModelArguments,
}

impl Staged {
    fn run_once(&self, tensors: &[Tensor]) -> Result<Vec<Tensor>> {
        let named: Vec<_> =
            self.inputs.iter().map(|info| info.name.as_str()).zip(tensors.iter().cloned()).collect();
        self.session.run(&named).with_context(|| self.model.model.display().to_string())
    }

    pub fn target(&self) -> Option<String> {
        self.session.target()
    }

    pub fn run(&self, inputs: &InputArguments) -> Result<Vec<Tensor>> {
        let card = self.model.card();
        let samples = Samples::open(inputs, &self.inputs, &card)?;
        let results = self.run_once(&samples.get(0)?)?;
        ensure!(
            !samples.is_list(),
            "the model's shapes depend on its data, so it takes one sample at a time"
        );
        Ok(results)
    }

    pub fn describe(&self, results: &[Tensor]) -> Vec<TensorInfo> {
        let describe = |(port, tensor): (&Port, &Tensor)| TensorInfo::new(&port.name, tensor.ty().clone());
        self.session.file().outputs().iter().zip(results).map(describe).collect()
    }

    /// Times runs of one sample. The first run, which compiles, counts as the compilation that began at `start`.
    pub fn bench(
        &self,
        inputs: &InputArguments,
        duration: Duration,
        start: Instant,
        as_json: bool,
    ) -> Result<()> {
        let sample = Samples::open(inputs, &self.inputs, &self.model.card())?.get(0)?;
        self.run_once(&sample)?;
        let (compile_s, begun, mut times) = (start.elapsed().as_secs_f64(), Instant::now(), Vec::new());
        while times.len() < 3 || begun.elapsed() < duration {
            let before = Instant::now();
            self.run_once(&sample)?;
            times.push(before.elapsed().as_secs_f64() * 1e6);
        }
        times.sort_by(f64::total_cmp);
        let [min, median, p90] = [0, 50, 90].map(|percent| times[(times.len() - 1) * percent / 100]);
        let (runs, stages, threads) = (times.len(), self.session.variants(), self.model.compiling.threads);
        if as_json {
            return output::print_json(&json!({
                "model": self.model.model.display().to_string(), "target": self.target(), "threads": threads,
                "runs": runs, "compile_s": compile_s, "graphs": stages,
                "min_us": min, "median_us": median, "p90_us": p90,
            }));
        }
        output::print(format!(
            "fastest  {min:.1} us\nmedian   {median:.1} us\n90 %     {p90:.1} us\n\
             runs     {} on {threads} thread(s)\ncompile  {compile_s:.3} s, in {stages} graphs",
            thousands(runs as u64)
        ))
    }
}

/// Describes a model as its file does, if that leaves shapes open. Returns whether it did.
pub fn inspect_open(model: &ModelArguments, as_json: bool) -> Result<bool> {
    let Some(session) = open(model)? else { return Ok(false) };
    let (file, inputs) = (session.file(), session.file().inputs().collect::<Vec<_>>());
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
