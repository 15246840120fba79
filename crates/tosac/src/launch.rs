//! Models that run outside this process: under an emulator, or on another machine.

use std::sync::Arc;
use std::time::Duration;

use tosac_codegen::plan::{Layer, Plan, Step};
use tosac_ir::Module;
use tosac_launch::{Device, Reply, Runner, Session, Standalone, Unit};
use tosac_runtime::{CallProfile, LoopProfile, Profile, Span, Toolchain};

use crate::backend::{backend, machine_code};
use crate::device::{Launch, Probes};
use crate::generate::generate;
use crate::interface::Interface;
use crate::{Backend, Error, ErrorKind, Options, Result};

/// A model, built for a device.
pub(crate) struct Launched {
    pub runner: Arc<Runner>,
    pub plan: Plan,
    /// The names of each kernel's probed loops.
    loops: Vec<Vec<String>>,
    launch: Launch,
}

impl Launched {
    pub fn build(module: &Module, toolchain: Toolchain, device: Device, options: &Options) -> Result<Self> {
        let launch = options.launch.clone();
        let program = generate(module, &toolchain.target, options, launch.probes)?;
        let text = match options.backend.map(|_| backend(&toolchain.target, options)).transpose()? {
            Some(Backend::Native) if launch.probes == Probes::Loops => {
                return Err(ErrorKind::Options.error("probes around loops need the C backend"));
            }
            Some(Backend::Native) => {
                program.standalone_around(Standalone::NAME, machine_code(&program).to_c())
            }
            _ => program.standalone(Standalone::NAME),
        };
        let text = text.map_err(|error| ErrorKind::Model.error(error))?;
        let (plan, (input_bytes, output_bytes)) = (program.plan, Interface::of(module).sizes());
        let model = Standalone {
            source: text.source,
            header: text.header,
            input_bytes,
            output_bytes,
            layers: plan.layers.iter().map(Layer::name).collect(),
            loops: program.probed_loops.iter().map(Vec::len).max().unwrap_or(0),
            stateful: !module.variables.is_empty(),
        };
        options.progress.0(0, 1);
        let runner = Runner::build(model, toolchain, device, options.cache());
        options.progress.0(1, 1);
        Ok(Self { runner: Arc::new(runner?), plan, loops: program.probed_loops, launch })
    }

    /// Puts the message of the model's own check in place of its status.
    fn explain(&self, error: tosac_launch::Error) -> Error {
        let tosac_launch::Error::Status(status) = error else { return error.into() };
        let messages = leaves(&self.plan.steps).into_iter().filter_map(|step| match step {
            Step::Assert { message, .. } => Some(message),
            _ => None,
        });
        match (1..).zip(messages).find(|(number, _)| *number == status) {
            Some((_, message)) => ErrorKind::Run.error(message),
            None => error.into(),
        }
    }
}

/// The calls and assertions, in the order that they are written.
fn leaves(steps: &[Step]) -> Vec<&Step> {
    let flatten = |step| match step {
        &Step::If { then: ref first, otherwise: ref second, .. }
        | &Step::While { test: ref first, body: ref second, .. } => [leaves(first), leaves(second)].concat(),
        leaf => vec![leaf],
    };
    steps.iter().flat_map(flatten).collect()
}

/// An instance on a device.
pub(crate) struct Remote {
    launched: Arc<Launched>,
    session: Session,
}

impl Remote {
    pub fn new(launched: Arc<Launched>) -> Self {
        let Launch { timeout, log, .. } = launched.launch.clone();
        Self { session: Session::new(Arc::clone(&launched.runner), timeout, log), launched }
    }

    pub fn reset(&mut self) {
        self.session.reset();
    }

    pub fn run(&mut self, inputs: &[&[u8]], outputs: &mut [&mut [u8]]) -> Result<()> {
        self.session.run(inputs, outputs).map_err(|error| self.launched.explain(error))
    }

    pub fn measure(&mut self, inputs: &[&[u8]], duration: Duration) -> Result<(Unit, Reply)> {
        let reply = self.session.measure(inputs, duration).map_err(|error| self.launched.explain(error))?;
        Ok((self.session.unit(), reply))
    }

    /// A device keeps one sum for each layer, so the calls are laid end to end.
    pub fn profile(&mut self, inputs: &[&[u8]]) -> Result<Profile> {
        let (_, reply) = self.measure(inputs, Duration::ZERO)?;
        let runs = reply.counts.len() as u64;
        let (mut calls, mut loops, mut now) = (Vec::new(), Vec::new(), 0);
        for step in leaves(&self.launched.plan.steps) {
            let Step::Call(call) = step else { continue };
            let find = |inner_loop| {
                reply.probes.iter().find(|probe| (probe.layer, probe.inner_loop) == (call.layer, inner_loop))
            };
            let Some(probe) = find(None) else { continue };
            for (number, name) in self.launched.loops[call.kernel].iter().enumerate() {
                let (entries, total_ns) =
                    find(Some(number)).map_or((0, 0), |probe| (probe.entries / runs, probe.total / runs));
                loops.push(LoopProfile { layer: call.layer, name: name.clone(), entries, total_ns });
            }
            let (start_ns, end_ns) = (now, now + probe.total / runs);
            let spans = vec![Span { thread: 0, tasks: 0..call.tasks, start_ns, end_ns }];
            calls.push(CallProfile {
                layer: call.layer,
                kernel: call.kernel,
                tasks: call.tasks,
                start_ns,
                end_ns,
                spans,
            });
            now = end_ns;
        }
        Ok(Profile { total_ns: reply.counts.iter().sum::<u64>() / runs, calls, loops })
    }
}
