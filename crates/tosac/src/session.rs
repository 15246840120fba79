//! An ONNX model that takes inputs of any shape that its file allows.

use std::cmp::Reverse;
use std::collections::HashMap;
use std::fmt;
use std::path::Path;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use tosac_onnx::{Cut, Data, End, Slot};

use crate::{DType, ErrorKind, Instance, Model, Options, Result, Tensor, TensorType, source};

/// Compiled graphs that one session keeps. The one that has gone unused longest makes way.
const MAX_VARIANTS: usize = 256;
/// What the instances of earlier runs may hold while they wait: bytes of working memory, and threads.
const MAX_IDLE_BYTES: usize = 64 << 20;
const MAX_IDLE_THREADS: usize = 128;

/// The types of a run's inputs, and the values that it has learnt so far.
type Key = (Vec<(String, Data<TensorType>)>, Vec<Tensor>);

/// One stage of the model, compiled for one key.
struct Variant {
    model: Option<Model>,
    reads: Vec<usize>,
    end: End,
    idle: Mutex<Vec<Instance>>,
    last_run: AtomicU64,
}

/// An ONNX model that is compiled for each new shape when it first meets it. Any number of threads may run it.
///
/// Where an extent depends on data, the model is compiled in parts, and the later ones for each new extent.
pub struct Session {
    model: tosac_onnx::Model,
    options: Options,
    variants: Mutex<HashMap<Key, Arc<Variant>>>,
    runs: AtomicU64,
}

fn locked<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Session {
    /// Reads an .onnx file, and any weights beside it. Nothing is compiled yet.
    pub fn load(path: impl AsRef<Path>, options: &Options) -> Result<Self> {
        Ok(Self::new(source::read_onnx(path.as_ref())?, options))
    }

    /// Reads the content of such a file.
    pub fn from_bytes(bytes: &[u8], options: &Options) -> Result<Self> {
        Ok(Self::new(source::parse_onnx(bytes)?, options))
    }

    fn new(model: tosac_onnx::Model, options: &Options) -> Self {
        Self { model, options: options.clone(), variants: Mutex::default(), runs: AtomicU64::new(0) }
    }

    /// What the file says: its inputs, outputs and metadata. This follows the compiler's inner types.
    pub fn file(&self) -> &tosac_onnx::Model {
        &self.model
    }

    /// Runs the model on inputs given by name, and returns its outputs in order.
    pub fn run(&self, inputs: &[(&str, Tensor)]) -> Result<Vec<Tensor>> {
        let named = |(name, tensor): &(&str, Tensor)| (name.to_string(), Data::Tensor(tensor.clone()));
        let outputs = self.run_data(&inputs.iter().map(named).collect::<Vec<_>>())?;
        let tensor = |(data, port)| match data {
            Data::Tensor(tensor) => Ok(tensor),
            _ => Err(ErrorKind::Model.error(format!("output {port} is not a tensor"))),
        };
        outputs.into_iter().zip(self.model.outputs()).map(tensor).collect()
    }

    /// As [`Self::run`], for a model that takes or gives sequences or optionals.
    pub fn run_data(&self, inputs: &[(String, Data<Tensor>)]) -> Result<Vec<Data<Tensor>>> {
        let run = self.runs.fetch_add(1, Relaxed);
        let types = inputs.iter().map(|(name, data)| (name.clone(), data.map(|tensor| tensor.ty().clone())));
        let mut key: Key = (types.collect(), Vec::new());
        let mut tensors = vec![Tensor::splat(TensorType::new(DType::U32, []), run as i64)];
        tensors.extend(inputs.iter().flat_map(|(_, data)| data.tensors()).cloned());

        let first =
            || self.model.begin(&key.0, self.options.reading.seed).map_err(|it| ErrorKind::Input.error(it));
        let mut variant = self.variant(&key, run, first)?;
        loop {
            if let Some(model) = &variant.model {
                let operands: Vec<Tensor> = variant.reads.iter().map(|&at| tensors[at].clone()).collect();
                let waiting = locked(&variant.idle).pop();
                let mut instance = waiting.map_or_else(|| self.make_room(run, model), Ok)?;
                let results = instance.run(&operands);
                locked(&variant.idle).push(instance);
                tensors.extend(results?);
            }
            variant = match &variant.end {
                End::Question(question) => {
                    let answer = &tensors[question.position];
                    key.1.push(answer.clone());
                    self.variant(&key, run, || Ok(question.answer(answer)))?
                }
                End::Outputs(outputs) => {
                    let tensor = |slot: &Slot| match slot {
                        Slot::Constant(tensor) => tensor.clone(),
                        Slot::Passed(position) => tensors[*position].clone(),
                    };
                    return Ok(outputs.iter().map(|data| data.map(tensor)).collect());
                }
            };
        }
    }

    /// Two threads that meet a new key together both compile it, so that no run waits for another's compilation.
    fn variant(&self, key: &Key, run: u64, cut: impl FnOnce() -> Result<Cut>) -> Result<Arc<Variant>> {
        if let Some(variant) = locked(&self.variants).get(key) {
            variant.last_run.fetch_max(run, Relaxed);
            return Ok(Arc::clone(variant));
        }
        let variant = source::with_weights(&self.model, || {
            let stage = self.model.stage(&cut()?).map_err(|error| ErrorKind::Model.error(error))?;
            let model = stage.module.map(|module| Model::from_module(&module, &self.options)).transpose()?;
            // Runs return these constants long after the file was checked.
            let own = |slot: &Slot| match slot {
                Slot::Constant(tensor) => Slot::Constant(tensor.detached()),
                &Slot::Passed(position) => Slot::Passed(position),
            };
            let end = match stage.end {
                End::Outputs(outputs) => End::Outputs(outputs.iter().map(|data| data.map(own)).collect()),
                question => question,
            };
            let (reads, idle, last_run) = (stage.reads, Mutex::default(), AtomicU64::new(run));
            Ok(Arc::new(Variant { model, reads, end, idle, last_run }))
        })?;
        let mut variants = locked(&self.variants);
        let oldest = variants.iter().min_by_key(|(_, variant)| variant.last_run.load(Relaxed));
        if let Some(oldest) = oldest.filter(|_| variants.len() >= MAX_VARIANTS).map(|(key, _)| key.clone()) {
            variants.remove(&oldest);
        }
        variants.insert(key.clone(), Arc::clone(&variant));
        Ok(variant)
    }

    /// A new instance of `model`, once the instances of earlier runs are back within their limits.
    fn make_room(&self, run: u64, model: &Model) -> Result<Instance> {
        let with_age = |variant: &Arc<Variant>| (variant.last_run.load(Relaxed), Arc::clone(variant));
        let mut earlier: Vec<_> =
            locked(&self.variants).values().map(with_age).filter(|it| it.0 < run).collect();
        earlier.sort_by_key(|(last_run, _)| Reverse(*last_run));
        let (mut bytes, mut threads) = (0, 0);
        for (_, variant) in earlier {
            let mut idle = locked(&variant.idle);
            bytes +=
                idle.len() * variant.model.as_ref().and_then(Model::plan).map_or(0, |plan| plan.arena_bytes);
            threads += idle.len() * (self.options.threads - 1);
            if bytes > MAX_IDLE_BYTES || threads > MAX_IDLE_THREADS {
                idle.clear();
            }
        }
        model.instance()
    }

    /// The target that the graphs so far were compiled for.
    pub fn target(&self) -> Option<String> {
        locked(&self.variants).values().find_map(|variant| Some(variant.model.as_ref()?.target().to_owned()))
    }

    /// How many compiled graphs it holds.
    pub fn variants(&self) -> usize {
        locked(&self.variants).values().filter(|variant| variant.model.is_some()).count()
    }
}

impl fmt::Debug for Session {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_struct("Session").field("metadata", &self.model.metadata).finish_non_exhaustive()
    }
}
