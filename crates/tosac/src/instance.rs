//! Running a model.

use std::fmt;
use std::sync::Arc;

use tosac_interp::Interpreter;
use tosac_runtime::{Executor, Profile};

use crate::launch::Remote;
use crate::model::{Code, Interface};
use crate::{ErrorKind, Model, Result, Tensor, TensorInfo};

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
}

impl Instance {
    pub(crate) fn new(model: &Model) -> Result<Self> {
        let engine = match &model.code {
            Code::Interpreted(module) => Engine::Interpreted(
                Interpreter::new(Arc::clone(module)).map_err(|error| ErrorKind::Model.error(error))?,
            ),
            Code::Native(executable) => Engine::Native(Executor::new(Arc::clone(executable), model.threads)?),
            Code::Gpu(executable) => Engine::Gpu(tosac_gpu::Executor::new(Arc::clone(executable))?),
            Code::Launched(launched) => Engine::Launched(Box::new(Remote::new(Arc::clone(launched)))),
        };
        Ok(Self { interface: Arc::clone(&model.interface), engine })
    }

    /// Runs the model on one tensor for each input, of exactly the input's type and shape.
    pub fn run(&mut self, inputs: &[Tensor]) -> Result<Vec<Tensor>> {
        self.with_tensors(inputs, Self::run_into).map(|(outputs, ())| outputs)
    }

    /// Runs the model on the caller's own buffers. Code for this processor neither copies them nor allocates.
    ///
    /// Each holds its tensor's elements in row-major order, and is aligned for one element.
    pub fn run_into(&mut self, inputs: &[&[u8]], outputs: &mut [&mut [u8]]) -> Result<()> {
        check_buffers("input", inputs, &self.interface.inputs)?;
        check_buffers("output", outputs, &self.interface.outputs)?;
        match &mut self.engine {
            Engine::Native(executor) => Ok(executor.run(inputs, outputs)?),
            Engine::Gpu(executor) => Ok(executor.run(inputs, outputs)?),
            Engine::Launched(remote) => remote.run(inputs, outputs),
            Engine::Interpreted(interpreter) => {
                let tensor =
                    |(info, bytes): (&TensorInfo, &&[u8])| Tensor::from_slice(info.ty.clone(), bytes);
                let inputs: Vec<Tensor> = self.interface.inputs.iter().zip(inputs).map(tensor).collect();
                let results = interpreter.run(&inputs).map_err(|error| ErrorKind::Run.error(error))?;
                for (output, result) in outputs.iter_mut().zip(results) {
                    output.copy_from_slice(result.bytes());
                }
                Ok(())
            }
        }
    }

    /// Puts the state that lasts between runs, such as an LSTM's cells, back at its initial value.
    pub fn reset(&mut self) -> Result<()> {
        match &mut self.engine {
            Engine::Interpreted(interpreter) => interpreter.reset(),
            Engine::Native(executor) => executor.reset()?,
            Engine::Gpu(executor) => executor.reset()?,
            Engine::Launched(remote) => remote.reset(),
        }
        Ok(())
    }

    pub(crate) fn profile(&mut self, inputs: &[&[u8]], outputs: &mut [&mut [u8]]) -> Result<Profile> {
        check_buffers("input", inputs, &self.interface.inputs)?;
        check_buffers("output", outputs, &self.interface.outputs)?;
        match &mut self.engine {
            Engine::Native(executor) => Ok(executor.profile(inputs, outputs)?),
            Engine::Gpu(executor) => Ok(executor.profile(inputs, outputs)?),
            Engine::Launched(remote) => remote.profile(inputs),
            Engine::Interpreted(_) => {
                Err(ErrorKind::Options.error("the interpreter has no kernels to profile"))
            }
        }
    }

    /// The device, if the model runs on one.
    pub(crate) fn remote(&mut self) -> Option<&mut Remote> {
        if let Engine::Launched(remote) = &mut self.engine { Some(remote) } else { None }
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
