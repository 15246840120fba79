//! Models whose shapes follow their inputs: those that a .tflite file leaves open, and those that depend on data.

use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use serde_json::json;
use tosac::{DType, ErrorKind, Model, Session, Tensor, TensorInfo, TensorType};

use crate::data::npy;
use crate::data::samples::{InputArguments, Samples};
use crate::model::ModelArguments;
use crate::output;
use crate::table::thousands;

impl ModelArguments {
    /// Gives each open input of a .tflite model the shape of its array, unless that holds samples of the file's own.
    pub fn fit_tflite_to(&mut self, inputs: &InputArguments) -> Result<()> {
        let card = self.card();
        let declared = card.inputs().filter(|_| inputs.is_given() && self.compiling.shape.is_empty());
        let Some(declared) =
            declared.filter(|all| all.iter().any(|(_, it)| it.shape_signature.contains(&-1)))
        else {
            return Ok(());
        };
        let named = declared.iter().map(|(name, _)| TensorInfo::new(name, TensorType::new(DType::U8, [])));
        let paths = inputs.paths(&named.collect::<Vec<_>>())?;
        for (position, ((_, tensor), path)) in declared.iter().zip(paths).enumerate() {
            let Some(shape) = path.as_deref().and_then(npy::shape_of) else { continue };
            let (readings, pattern) = (npy::sample_shapes(&shape), &tensor.shape_signature);
            let is_batched = shape.len() > 1 && tensor.shape.get(1..) == Some(&shape[1..]);
            let fits = |shape: &Vec<usize>| {
                shape.len() == pattern.len()
                    && pattern.iter().zip(shape).all(|(&it, &own)| it < 0 || it as usize == own)
            };
            if !(is_batched || readings.contains(&tensor.shape)) && pattern.contains(&-1) {
                self.compiling
                    .shape
                    .extend(readings.into_iter().find(fits).map(|it| (position.to_string(), it)));
            }
        }
        Ok(())
    }

    /// The model as one graph, or else in stages.
    pub fn compile_or_stage(&self) -> Result<Result<Model, Staged>> {
        self.compile().map(Ok).or_else(|error| self.stage_after(error).map(Err))
    }

    /// The model in stages, if that may be what it lacked. One graph takes a size that depends on data to be what
    /// a .tflite file declares, and stops the run that has another.
    pub fn stage_after(&self, error: anyhow::Error) -> Result<Staged> {
        let staged = |kind| {
            let can_read_again = self.model.is_file() && !self.compiled;
            let session =
                can_read_again.then(|| Session::load(&self.model, &self.compiling.options()))?.ok()?;
            let inputs = match (session.onnx(), session.tflite()) {
                (Some(file), _) if kind == ErrorKind::Model => self.shaped_inputs(file)?,
                (_, Some(entry)) if matches!(kind, ErrorKind::Model | ErrorKind::Run) => {
                    entry.inputs.iter().map(|(port, ty)| TensorInfo::of(port, ty.clone())).collect()
                }
                _ => return None,
            };
            let staged = Staged { session, inputs, model: self.clone() };
            let types: Vec<_> = staged.inputs.iter().map(|info| info.ty.clone()).collect();
            let would_help = || staged.with_names(&types, |named| staged.session.depends_on_data(named));
            (staged.session.onnx().is_some() || would_help().ok()?).then_some(staged)
        };
        error.downcast_ref::<tosac::Error>().and_then(|it| staged(it.kind())).ok_or(error)
    }
}

/// A model in which some shapes depend on data.
pub struct Staged {
    session: Session,
    inputs: Vec<TensorInfo>,
    model: ModelArguments,
}

impl Staged {
    /// The names of a .tflite file's tensors need not differ, so its inputs go by position.
    fn with_names<T: Clone, R>(&self, values: &[T], work: impl FnOnce(&[(&str, T)]) -> R) -> R {
        let name = |(position, info): (usize, &TensorInfo)| match self.session.onnx() {
            Some(_) => info.name.clone(),
            None => position.to_string(),
        };
        let names: Vec<String> = self.inputs.iter().enumerate().map(name).collect();
        work(&names.iter().map(String::as_str).zip(values.iter().cloned()).collect::<Vec<_>>())
    }

    fn run_once(&self, tensors: &[Tensor]) -> Result<Vec<Tensor>> {
        self.with_names(tensors, |named| self.session.run(named))
            .with_context(|| self.model.model.display().to_string())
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
        let describe = |(position, (name, tensor)): (usize, (&str, &Tensor))| match self.session.tflite() {
            Some(entry) => TensorInfo::of(&entry.outputs[position], tensor.ty().clone()),
            None => TensorInfo::new(name, tensor.ty().clone()),
        };
        self.session.output_names().into_iter().zip(results).enumerate().map(describe).collect()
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
