//! Running a model.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use tosac_interp::Interpreter;
use tosac_launch::{Reply, Unit};
use tosac_runtime::{Executor, Profile, Workspace};

use crate::code::{Code, Compiled};
use crate::interface::Interface;
use crate::launch::Remote;
use crate::state::{State, Variables};
use crate::{Error, ErrorKind, Result, Tensor, TensorInfo};

enum Engine {
    Interpreted(Interpreter),
    Native(Executor),
    Launched(Box<Remote>),
    Gpu(tosac_gpu::Executor),
}

/// A model with its own working memory, state and threads. Make one for each thread that calls it.
pub struct Instance {
    interface: Arc<Interface>,
    engine: Engine,
    state: State,
}

impl Instance {
    pub(crate) fn new(model: &Compiled, variables: &Variables) -> Result<Self> {
        let engine = match &model.code {
            Code::Interpreted(module) => Engine::Interpreted(
                Interpreter::new(Arc::clone(module)).map_err(|error| ErrorKind::Model.error(error))?,
            ),
            Code::Native(executable) => Engine::Native(Executor::new(Arc::clone(executable), model.threads)?),
            Code::Gpu(executable) => Engine::Gpu(tosac_gpu::Executor::new(Arc::clone(executable))?),
            Code::Launched(launched) => Engine::Launched(Box::new(Remote::new(Arc::clone(launched)))),
        };
        let state = State::new(&model.interface.variables, variables)?;
        Ok(Self { interface: Arc::clone(&model.interface), engine, state })
    }

    /// One for [`Self::run_in`], of a model without state.
    pub(crate) fn without_workspace(model: &Compiled) -> Result<Self> {
        let Code::Native(executable) = &model.code else { return Self::new(model, &Variables::new()) };
        let engine = Engine::Native(Executor::without_workspace(Arc::clone(executable), model.threads));
        Ok(Self {
            interface: Arc::clone(&model.interface),
            engine,
            state: State::new(&[], &Variables::new())?,
        })
    }

    /// Whether it holds working memory between calls of [`Self::run_in`].
    pub(crate) fn has_own_memory(&self) -> bool {
        !matches!(self.engine, Engine::Native(_))
    }

    /// As [`Self::run`]. Code for this processor borrows its memory and its threads.
    pub(crate) fn run_in(&mut self, workspace: &mut Workspace, inputs: &[Tensor]) -> Result<Vec<Tensor>> {
        let mut exchange = |engine: &mut Engine| {
            if let Engine::Native(executor) = engine {
                std::mem::swap(executor.workspace(), workspace);
            }
        };
        exchange(&mut self.engine);
        let outputs = self.run(inputs);
        exchange(&mut self.engine);
        outputs
    }

    /// Runs the model on one tensor for each input, of exactly the input's type and shape.
    pub fn run(&mut self, inputs: &[Tensor]) -> Result<Vec<Tensor>> {
        self.with_tensors(inputs, Self::run_into).map(|(outputs, ())| outputs)
    }

    /// Runs the model on the caller's own buffers. Code for this processor does not copy them, and allocates
    /// only if the model has [variables](crate::Model::variables).
    ///
    /// Each holds its tensor's elements in row-major order, and is aligned for one element.
    pub fn run_into(&mut self, inputs: &[&[u8]], outputs: &mut [&mut [u8]]) -> Result<()> {
        check_buffers("input", inputs, &self.interface.inputs)?;
        check_buffers("output", outputs, &self.interface.outputs)?;
        self.state.around(inputs, outputs, |inputs, outputs| match &mut self.engine {
            Engine::Native(executor) => Ok(executor.run(inputs, outputs)?),
            Engine::Gpu(executor) => Ok(executor.run(inputs, outputs)?),
            Engine::Launched(remote) => remote.run(inputs, outputs),
            Engine::Interpreted(interpreter) => {
                let graph = &interpreter.module().graph;
                let types = graph.types(graph.inputs()).into_iter();
                let inputs: Vec<_> =
                    types.zip(inputs).map(|(ty, bytes)| Tensor::from_slice(ty, bytes)).collect();
                let results = interpreter.run(&inputs).map_err(|error| ErrorKind::Run.error(error))?;
                for (output, result) in outputs.iter_mut().zip(results) {
                    output.copy_from_slice(result.bytes());
                }
                Ok(())
            }
        })
    }

    /// Puts the state that lasts between runs, such as an LSTM's cells, back at its initial value.
    /// That includes all the variables that it shares.
    pub fn reset(&mut self) -> Result<()> {
        self.state.reset();
        match &mut self.engine {
            Engine::Interpreted(interpreter) => interpreter.reset(),
            Engine::Native(executor) => executor.reset()?,
            Engine::Gpu(executor) => executor.reset()?,
            Engine::Launched(remote) => remote.reset(),
        }
        Ok(())
    }

    /// The present value of one of [`Model::variables`](crate::Model::variables).
    pub fn variable(&mut self, position: usize) -> Result<Tensor> {
        self.state.with_value(position, |value| value.clone()).ok_or_else(|| no_variable(position))
    }

    /// Sets one of [`Model::variables`](crate::Model::variables) to a value of exactly its type and shape.
    pub fn set_variable(&mut self, position: usize, value: Tensor) -> Result<()> {
        let info = self.interface.variables.get(position).ok_or_else(|| no_variable(position))?;
        if *value.ty() != info.ty {
            let message = format!("variable {:?} {} was given {}", info.name, info.ty, value.ty());
            return Err(ErrorKind::Input.error(message));
        }
        self.state.with_value(position, |held| *held = value);
        Ok(())
    }

    pub(crate) fn profile(&mut self, inputs: &[&[u8]], outputs: &mut [&mut [u8]]) -> Result<Profile> {
        check_buffers("input", inputs, &self.interface.inputs)?;
        check_buffers("output", outputs, &self.interface.outputs)?;
        self.state.around(inputs, outputs, |inputs, outputs| match &mut self.engine {
            Engine::Native(executor) => Ok(executor.profile(inputs, outputs)?),
            Engine::Gpu(executor) => Ok(executor.profile(inputs, outputs)?),
            Engine::Launched(remote) => {
                keep(inputs, &mut outputs[self.interface.outputs.len()..]);
                remote.profile(inputs)
            }
            Engine::Interpreted(_) => {
                Err(ErrorKind::Options.error("the interpreter has no kernels to profile"))
            }
        })
    }

    /// Has the device measure runs, if the model is on one.
    pub(crate) fn measure_remotely(
        &mut self,
        inputs: &[&[u8]],
        duration: Duration,
    ) -> Option<Result<(Unit, Reply)>> {
        let Engine::Launched(remote) = &mut self.engine else { return None };
        Some(self.state.around(inputs, &mut [], |inputs, next| {
            keep(inputs, next);
            remote.measure(inputs, duration)
        }))
    }

    /// Checks the tensors' types, and calls `action` on their bytes and those of new outputs.
    pub(crate) fn with_tensors<T>(
        &mut self,
        inputs: &[Tensor],
        action: impl FnOnce(&mut Self, &[&[u8]], &mut [&mut [u8]]) -> Result<T>,
    ) -> Result<(Vec<Tensor>, T)> {
        for (tensor, info) in inputs.iter().zip(&self.interface.inputs) {
            if *tensor.ty() != info.ty {
                return Err(ErrorKind::Input.error(format!("input {info} was given {}", tensor.ty())));
            }
        }
        let zeros = |info: &TensorInfo| Tensor::zeros(info.ty.clone());
        let mut outputs: Vec<Tensor> = self.interface.outputs.iter().map(zeros).collect();
        let inputs: Vec<&[u8]> = inputs.iter().map(Tensor::bytes).collect();
        check_buffers("input", &inputs, &self.interface.inputs)?;
        let result =
            action(self, &inputs, &mut outputs.iter_mut().map(Tensor::bytes_mut).collect::<Vec<_>>())?;
        Ok((outputs, result))
    }
}

impl fmt::Debug for Instance {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_struct("Instance").field("interface", &self.interface).finish_non_exhaustive()
    }
}

/// A device that measures sends no outputs, so the variables, which are the last inputs, stay as they are.
fn keep(inputs: &[&[u8]], next: &mut [&mut [u8]]) {
    next.iter_mut().rev().zip(inputs.iter().rev()).for_each(|(next, value)| next.copy_from_slice(value));
}

fn no_variable(position: usize) -> Error {
    ErrorKind::Input.error(format!("the model has no variable {position} that can be read or set"))
}

fn check_buffers(kind: &str, buffers: &[impl AsRef<[u8]>], expected: &[TensorInfo]) -> Result<()> {
    let refuse = |message| Err(ErrorKind::Input.error(message));
    if buffers.len() != expected.len() {
        return refuse(format!(
            "the model has {} {kind}(s), but {} were given",
            expected.len(),
            buffers.len()
        ));
    }
    for (buffer, info) in buffers.iter().map(AsRef::as_ref).zip(expected) {
        let (bytes, alignment) = (info.ty.bytes(), info.ty.dtype.size());
        if buffer.len() != bytes {
            return refuse(format!("{kind} {info} takes {bytes} bytes, but its buffer has {}", buffer.len()));
        }
        if bytes > 0 && buffer.as_ptr().addr() & (alignment - 1) != 0 {
            return refuse(format!("the buffer of {kind} {info} is not aligned to {alignment} bytes"));
        }
    }
    Ok(())
}
