//! The graphs that a session has compiled, and a run's way through them.

use std::collections::HashMap;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use tosac_codegen::{Built, Shelf};
use tosac_ir::{Digest, Digester, Module};
use tosac_legalize::{Cut, End, RUN_NUMBER, Slot, Stage};
use tosac_runtime::Workspace;

use crate::backend::Maker;
use crate::route::Route;
use crate::{Data, ErrorKind, Instance, Model, Options, Result, Tensor, TensorType, native};

/// Compiled graphs that one session keeps. The one that has gone unused longest makes way.
const MAX_VARIANTS: usize = 256;
/// Of those, how many may keep an instance that has memory of its own, as on a GPU.
const MAX_HOLDING_MEMORY: usize = 8;
/// Graphs that one run may pass through.
const MAX_STAGES: usize = 1 << 16;

pub(crate) type Types = [(String, Data<TensorType>)];

/// A file that is legalized in stages.
pub(crate) trait Front {
    type Rest: Clone;

    fn begin(&self, inputs: &Types, seed: u64) -> tosac_legalize::Result<Cut<Self::Rest>>;
    fn stage(&self, cut: &Cut<Self::Rest>) -> tosac_legalize::Result<Stage<Self::Rest>>;
    /// Fails if a file that holds the weights has been written to.
    fn check_unchanged(&self) -> std::io::Result<()>;

    /// What `work` makes of the weights, unless their files have been written to.
    fn with_weights<T>(&self, work: impl FnOnce() -> Result<T>) -> Result<T> {
        let check = || self.check_unchanged().map_err(|error| ErrorKind::Io.error(error));
        check()?;
        let result = work();
        check().and(result)
    }
}

/// One stage, compiled for the types of a run's inputs and the values that it has learnt so far.
struct Variant<R> {
    model: Option<Model>,
    /// Its kernels stay on the shelf for as long as it lasts.
    _kernels: Vec<Arc<Built>>,
    end: End<R>,
    idle: Mutex<Vec<Instance>>,
    /// See [`Stages::clock`].
    last_use: AtomicU64,
}

pub(crate) struct Stages<F: Front> {
    pub front: F,
    options: Options,
    shelf: Shelf,
    variants: Mutex<HashMap<Digest, Arc<Variant<F::Rest>>>>,
    /// One for each of the most runs that have been under way at once.
    workspaces: Mutex<Vec<Workspace>>,
    runs: AtomicU64,
    /// Counts the uses of variants.
    clock: AtomicU64,
}

fn locked<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

impl<F: Front> Stages<F> {
    pub fn new(front: F, options: &Options) -> Self {
        let (variants, workspaces, runs, clock) = Default::default();
        Self {
            front,
            options: options.clone(),
            shelf: Shelf::new(tosac_native::compile_one),
            variants,
            workspaces,
            runs,
            clock,
        }
    }

    fn first(&self, types: &Types) -> Result<Cut<F::Rest>> {
        self.front.begin(types, self.options.reading.seed).map_err(|error| ErrorKind::Input.error(error))
    }

    /// Whether one graph cannot serve all inputs of these types.
    pub fn depends_on_data(&self, types: &Types) -> Result<bool> {
        let stage = || self.front.stage(&self.first(types)?).map_err(|error| ErrorKind::Model.error(error));
        Ok(matches!(self.front.with_weights(stage)?.end, End::Question(_)))
    }

    pub fn run(&self, inputs: &[(String, Data<Tensor>)]) -> Result<Vec<Data<Tensor>>> {
        let mut workspace = locked(&self.workspaces).pop().unwrap_or_default();
        let outputs = self.run_in(&mut workspace, inputs);
        locked(&self.workspaces).push(workspace);
        outputs
    }

    fn run_in(
        &self,
        workspace: &mut Workspace,
        inputs: &[(String, Data<Tensor>)],
    ) -> Result<Vec<Data<Tensor>>> {
        let types = inputs.iter().map(|(name, data)| (name.clone(), data.map(|tensor| tensor.ty().clone())));
        let types: Vec<_> = types.collect();
        let mut tensors = vec![Tensor::splat(RUN_NUMBER, self.runs.fetch_add(1, Relaxed) as i64)];
        tensors.extend(inputs.iter().flat_map(|(_, data)| data.tensors()).cloned());

        let mut key = Digester::of((false, &types));
        let mut variant = self.variant(key, || self.first(&types))?;
        for _ in 0..MAX_STAGES {
            if let Some(model) = &variant.model {
                let waiting = locked(&variant.idle).pop();
                let mut instance = waiting.map_or_else(|| self.instance(model), Ok)?;
                let results = instance.run_in(workspace, &tensors);
                locked(&variant.idle).push(instance);
                tensors.extend(results?);
            }
            variant = match &variant.end {
                End::Question(question) => {
                    tensors = question.kept.iter().map(|&position| tensors[position].clone()).collect();
                    let answer = &tensors[question.position];
                    key = Digester::of((true, key, answer));
                    self.variant(key, || Ok(question.answer(answer)))?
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
        Err(ErrorKind::Run
            .error(format!("the run has passed the limit of {MAX_STAGES} shapes that depend on data")))
    }

    /// Two threads that meet a new key together both compile it, so that no run waits for another's compilation.
    fn variant(
        &self,
        key: Digest,
        cut: impl FnOnce() -> Result<Cut<F::Rest>>,
    ) -> Result<Arc<Variant<F::Rest>>> {
        let now = self.clock.fetch_add(1, Relaxed);
        if let Some(variant) = locked(&self.variants).get(&key) {
            variant.last_use.fetch_max(now, Relaxed);
            return Ok(Arc::clone(variant));
        }
        let variant = self.front.with_weights(|| {
            let Stage { module, end } =
                self.front.stage(&cut()?).map_err(|error| ErrorKind::Model.error(error))?;
            let (model, kernels) = module.map(|module| self.compile(&module)).transpose()?.unzip();
            Ok(Arc::new(Variant {
                model,
                _kernels: kernels.unwrap_or_default(),
                end,
                idle: Mutex::default(),
                last_use: now.into(),
            }))
        })?;
        let mut variants = locked(&self.variants);
        if variants.len() >= MAX_VARIANTS
            && let Some((&oldest, _)) = variants.iter().min_by_key(|(_, it)| it.last_use.load(Relaxed))
        {
            variants.remove(&oldest);
        }
        variants.insert(key, Arc::clone(&variant));
        Ok(variant)
    }

    fn compile(&self, module: &Module) -> Result<(Model, Vec<Arc<Built>>)> {
        let (compiled, kernels) = match Route::choose(&self.options)? {
            Route::Native(Maker::Native(target)) if !self.options.tune => {
                native::compile_with(&self.shelf, module, &target, &self.options)?
            }
            route => (route.compile(module, &self.options)?, Vec::new()),
        };
        Ok((Model(compiled), kernels))
    }

    /// A new instance of `model`. If it has memory of its own, those that have gone unused longest make way.
    fn instance(&self, model: &Model) -> Result<Instance> {
        let instance = Instance::without_workspace(&model.0)?;
        if instance.has_own_memory() {
            let mut all: Vec<_> = locked(&self.variants).values().cloned().collect();
            all.sort_by_cached_key(|variant| variant.last_use.load(Relaxed));
            all.iter().rev().skip(MAX_HOLDING_MEMORY).for_each(|variant| locked(&variant.idle).clear());
        }
        Ok(instance)
    }

    /// The graphs that it holds.
    pub fn models(&self) -> Vec<Model> {
        locked(&self.variants).values().filter_map(|variant| variant.model.clone()).collect()
    }
}
