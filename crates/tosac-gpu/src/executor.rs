//! One instance on a device. Commands gather into one submission until the host needs a result.

use std::sync::Arc;
use std::time::Instant;

use tosac_codegen::plan::{Call, Portion};
use tosac_runtime::{CallProfile, Profile, Span};

use crate::adapter::check_process;
use crate::driver::{Command, Deliver, Instance, Slice};
use crate::executable::{Action, Work};
use crate::{Executable, Result};

/// An instance of an executable, with its own arena and state.
pub struct Executor {
    /// Absent only while it is dropped.
    instance: Option<Box<dyn Instance>>,
    /// One for each fallback.
    hosts: Vec<tosac_runtime::Executor>,
    executable: Arc<Executable>,
}

impl Executor {
    /// An instance in its initial state.
    pub fn new(executable: Arc<Executable>) -> Result<Self> {
        check_process()?;
        let sizes: Vec<usize> =
            executable.buffers.iter().map(|&it| it.max(1).next_multiple_of(Portion::UNIT)).collect();
        let instance = Some(executable.module.instance(&sizes, &executable.dispatches)?);
        let hosts =
            executable.fallbacks.iter().map(|it| tosac_runtime::Executor::new(it.executable.clone(), 1));
        let mut executor = Self { instance, hosts: hosts.collect::<Result<_, _>>()?, executable };
        executor.reset()?;
        Ok(executor)
    }

    fn start(&mut self, timed: bool) -> Result<Run<'_>> {
        check_process()?;
        Ok(Run {
            executable: &self.executable,
            instance: self.instance.as_deref_mut().expect("the executor is alive"),
            hosts: &mut self.hosts,
            commands: Vec::new(),
            checks: Vec::new(),
            calls: Vec::new(),
            profile: timed.then(Profile::default),
            origin: Instant::now(),
        })
    }

    /// Puts the state back at its initial value.
    pub fn reset(&mut self) -> Result<()> {
        let mut run = self.start(false)?;
        run.follow(&run.executable.reset)?;
        run.submit(&[], &mut |_, _| {})
    }

    /// Runs the model once, on buffers of the sizes that the executable was made with.
    pub fn run(&mut self, inputs: &[&[u8]], outputs: &mut [&mut [u8]]) -> Result<()> {
        self.start(false)?.model(inputs, outputs)
    }

    /// Like [`run`](Self::run), and records the device's timestamps around each dispatch.
    pub fn profile(&mut self, inputs: &[&[u8]], outputs: &mut [&mut [u8]]) -> Result<Profile> {
        let mut run = self.start(true)?;
        run.model(inputs, outputs)?;
        Ok(Profile { total_ns: run.now(), ..run.profile.unwrap_or_default() })
    }
}

impl Drop for Executor {
    /// After a fork, the driver would wait for threads that do not exist.
    fn drop(&mut self) {
        if check_process().is_err() {
            std::mem::forget((self.instance.take(), self.executable.clone()));
        }
    }
}

struct Run<'a> {
    executable: &'a Executable,
    instance: &'a mut dyn Instance,
    hosts: &'a mut [tosac_runtime::Executor],
    /// Not yet submitted.
    commands: Vec<Command>,
    /// The message of each read among them, all of which are assertions.
    checks: Vec<&'a str>,
    /// The call of each dispatch among them.
    calls: Vec<&'a Call>,
    profile: Option<Profile>,
    origin: Instant,
}

impl<'a> Run<'a> {
    fn now(&self) -> u64 {
        self.origin.elapsed().as_nanos() as u64
    }

    fn model(&mut self, inputs: &[&[u8]], outputs: &mut [&mut [u8]]) -> Result<()> {
        let Executable { buffers, run, .. } = self.executable;
        let whole = |buffer: usize| Slice { buffer, start: 0, bytes: buffers[buffer] };
        (1..).zip(inputs).try_for_each(|(buffer, bytes)| self.instance.write(whole(buffer), bytes))?;
        self.follow(run)?;
        let results: Vec<Slice> = (1 + self.executable.inputs..buffers.len()).map(whole).collect();
        self.submit(&results, &mut |number, bytes| outputs[number].copy_from_slice(bytes))
    }

    fn follow(&mut self, actions: &'a [Action]) -> Result<()> {
        for action in actions {
            match action {
                Action::Call { call, work: Work::Device(number) } => {
                    self.commands.push(Command::Dispatch(*number));
                    self.calls.push(call);
                }
                Action::Call { call, work: Work::Host(number) } => self.fall_back(call, *number)?,
                // Kernels keep indices inside their buffers, so what follows a failed check is harmless.
                Action::Assert { condition, message } => {
                    self.commands.push(Command::Read(*condition));
                    self.checks.push(message);
                }
                Action::If { condition, then, otherwise } => {
                    let holds = self.holds(*condition)?;
                    self.follow(if holds { then } else { otherwise })?;
                }
                Action::While { test, condition, body } => {
                    while self.follow(test).and_then(|()| self.holds(*condition))? {
                        self.follow(body)?;
                    }
                }
            }
        }
        Ok(())
    }

    fn holds(&mut self, condition: Slice) -> Result<bool> {
        let mut holds = false;
        self.submit(&[condition], &mut |_, bytes| holds = bytes[0] != 0)?;
        Ok(holds)
    }

    fn fall_back(&mut self, call: &Call, number: usize) -> Result<()> {
        let slices = &self.executable.fallbacks[number].slices;
        let mut copies: Vec<Vec<u64>> = slices.iter().map(|slice| vec![0; slice.bytes / 8]).collect();
        self.submit(slices, &mut |at, bytes| {
            bytemuck::cast_slice_mut(&mut copies[at]).copy_from_slice(bytes)
        })?;
        let (result, operands) = copies.split_last_mut().expect("a call has a destination");
        let operands: Vec<&[u8]> = operands.iter().map(|copy| bytemuck::cast_slice(copy)).collect();
        let start = self.now();
        self.hosts[number].run(&operands, &mut [bytemuck::cast_slice_mut(result)])?;
        self.record(call, start, self.now());
        self.instance.write(slices[operands.len()], bytemuck::cast_slice(result))
    }

    /// Runs what has gathered, and then reads `wanted`.
    fn submit(&mut self, wanted: &[Slice], deliver: Deliver) -> Result<()> {
        let (mut commands, checks) = (std::mem::take(&mut self.commands), std::mem::take(&mut self.checks));
        commands.extend(wanted.iter().copied().map(Command::Read));
        if commands.is_empty() {
            return Ok(());
        }
        let (mut failed, start) = (None, self.now());
        let spans =
            self.instance.submit(&commands, self.profile.is_some(), &mut |number, bytes| match checks
                .get(number)
            {
                Some(&message) => failed = failed.or((bytes[0] == 0).then_some(message)),
                None => deliver(number - checks.len(), bytes),
            })?;
        // The device's clock has an origin of its own.
        let first = spans.first().map_or(0, |span| span.start);
        for (call, span) in std::mem::take(&mut self.calls).into_iter().zip(spans) {
            self.record(
                call,
                start + span.start.saturating_sub(first),
                start + span.end.saturating_sub(first),
            );
        }
        failed.map_or(Ok(()), |message| Err(tosac_runtime::Error::Assertion(message.to_owned()).into()))
    }

    fn record(&mut self, &Call { layer, kernel, tasks, .. }: &Call, start_ns: u64, end_ns: u64) {
        if let Some(profile) = &mut self.profile {
            let end_ns = end_ns.max(start_ns);
            let spans = vec![Span { thread: 0, tasks: 0..tasks, start_ns, end_ns }];
            profile.calls.push(CallProfile { layer, kernel, tasks, start_ns, end_ns, spans });
        }
    }
}
