//! A plan in terms of a device's buffers, with its shaders built and its constants uploaded.

use std::ops::Range;
use std::sync::Arc;

use tosac_codegen::Program;
use tosac_codegen::plan::{Address, Call, Plan, Portion, Step};
use tosac_runtime::Library;

use crate::adapter::check_process;
use crate::driver::{Binding, Dispatch, Module, Parts, Slice};
use crate::fallback::Fallback;
use crate::{Adapter, Description, Error, Result};

/// As [`Step`].
pub(crate) enum Action {
    Call { call: Call, work: Work },
    If { condition: Slice, then: Vec<Action>, otherwise: Vec<Action> },
    While { test: Vec<Action>, condition: Slice, body: Vec<Action> },
    Assert { condition: Slice, message: String },
}

/// A position in [`Executable::dispatches`] or in [`Executable::fallbacks`].
pub(crate) enum Work {
    Device(usize),
    Host(usize),
}

/// What all of a model's instances share.
pub struct Executable {
    plan: Plan,
    adapter: Description,
    pub(crate) module: Box<dyn Module>,
    pub(crate) run: Vec<Action>,
    pub(crate) reset: Vec<Action>,
    pub(crate) dispatches: Vec<Dispatch>,
    pub(crate) fallbacks: Vec<Fallback>,
    /// The bytes of the arena, of each input and of each output.
    pub(crate) buffers: Vec<usize>,
    pub(crate) inputs: usize,
}

impl Executable {
    /// `program` must be compiled for the adapter's limits. `build` compiles a kernel that falls back to the CPU.
    pub fn new(
        adapter: &Adapter,
        program: Program,
        (inputs, outputs): (Vec<usize>, Vec<usize>),
        build: &dyn Fn(&tosac_codegen::KernelSources) -> tosac_runtime::Result<Library>,
    ) -> Result<Arc<Self>> {
        check_process()?;
        let (plan, largest) = (&program.plan, adapter.gpu.buffer_bytes);
        let buffers = [&[plan.arena_bytes], &inputs[..], &outputs].concat();
        if let Some(at) = buffers.iter().position(|&bytes| bytes.next_multiple_of(Portion::UNIT) > largest) {
            let what = if at == 0 { "the tensors between layers take" } else { "an input or output takes" };
            return Err(Error::Memory(format!(
                "{what} {} bytes, and its largest buffer has {largest}",
                buffers[at]
            )));
        }
        let mut binder = Binder {
            program: &program,
            build,
            largest,
            inputs: inputs.len(),
            own_buffers: buffers.len(),
            constants: Vec::new(),
            dispatches: Vec::new(),
            fallbacks: Vec::new(),
        };
        let (run, reset) = (binder.actions(&plan.steps)?, binder.actions(&plan.reset)?);
        let Binder { constants, dispatches, fallbacks, .. } = binder;
        let image = program.constants.to_vec();
        let module = adapter.device.build(&Parts {
            sources: &program.shaders().expect("the program is for a GPU"),
            names: &plan.kernels,
            dispatches: &dispatches,
            constants: constants.into_iter().map(|range| &image[range]).collect(),
        })?;
        let (plan, adapter, inputs) = (program.plan, adapter.description.clone(), inputs.len());
        Ok(Arc::new(Self { plan, adapter, module, run, reset, dispatches, fallbacks, buffers, inputs }))
    }

    pub fn plan(&self) -> &Plan {
        &self.plan
    }

    pub fn adapter(&self) -> &Description {
        &self.adapter
    }
}

struct Binder<'a> {
    program: &'a Program,
    build: &'a dyn Fn(&tosac_codegen::KernelSources) -> tosac_runtime::Result<Library>,
    /// The bytes of the largest buffer.
    largest: usize,
    inputs: usize,
    own_buffers: usize,
    /// The part of the program's constants that each buffer holds.
    constants: Vec<Range<usize>>,
    dispatches: Vec<Dispatch>,
    fallbacks: Vec<Fallback>,
}

impl Binder<'_> {
    fn slice(&mut self, address: Address, start: usize, bytes: usize) -> Slice {
        let (buffer, start) = match address {
            Address::Arena(offset) => (0, offset + start),
            Address::Input(number) => (1 + number, start),
            Address::Output(number) => (1 + self.inputs + number, start),
            Address::Constant(offset) => {
                let (start, end) = (offset + start, offset + start + bytes.next_multiple_of(Portion::UNIT));
                let has_room = |held: &Range<usize>| held.start <= start && end - held.start <= self.largest;
                let number = self.constants.iter().position(has_room).unwrap_or_else(|| {
                    self.constants.push(start..end);
                    self.constants.len() - 1
                });
                let held = &mut self.constants[number];
                held.end = held.end.max(end);
                (self.own_buffers + number, start - held.start)
            }
        };
        Slice { buffer, start, bytes }
    }

    fn actions(&mut self, steps: &[Step]) -> Result<Vec<Action>> {
        steps.iter().map(|step| self.action(step)).collect()
    }

    fn action(&mut self, step: &Step) -> Result<Action> {
        Ok(match step {
            Step::Call(call) => Action::Call { call: call.clone(), work: self.work(call)? },
            Step::If { condition, then, otherwise } => Action::If {
                condition: self.slice(*condition, 0, 1),
                then: self.actions(then)?,
                otherwise: self.actions(otherwise)?,
            },
            Step::While { test, condition, body } => Action::While {
                test: self.actions(test)?,
                condition: self.slice(*condition, 0, 1),
                body: self.actions(body)?,
            },
            Step::Assert { condition, message } => {
                Action::Assert { condition: self.slice(*condition, 0, 1), message: message.clone() }
            }
        })
    }

    fn work(&mut self, call: &Call) -> Result<Work> {
        let (program, dispatch) = (self.program, call.dispatch.as_ref().expect("the plan is for a GPU"));
        if program.plan.layers[call.layer].fallback.is_some() {
            let library = (self.build)(&program.kernel_source(call.kernel))?;
            let slice = |address, bytes| self.slice(address, 0, bytes);
            let fallback = Fallback::new(library, program, call, &dispatch.windows, slice)?;
            self.fallbacks.push(fallback);
            return Ok(Work::Host(self.fallbacks.len() - 1));
        }
        let bind = |&Portion { argument, start, bytes }: &Portion| {
            let address = call.arguments[argument];
            Binding {
                number: argument,
                writable: address.is_writable(),
                slice: self.slice(address, start, bytes),
            }
        };
        let bindings = dispatch.windows.iter().map(bind).collect();
        self.dispatches.push(Dispatch {
            kernel: call.kernel,
            groups: call.tasks,
            threads: dispatch.threads,
            bindings,
        });
        Ok(Work::Device(self.dispatches.len() - 1))
    }
}
