//! Running a plan: the shared, immutable part of a compiled model, and each instance's own memory.
#![allow(unsafe_code)]

use std::ffi::c_void;
use std::ops::Range;
use std::sync::{Arc, OnceLock};
use std::time::Instant;

use tosac_codegen::Constants;
use tosac_codegen::plan::{Address, Plan};

use crate::flatten::{Flattener, Instruction, ReadyCall};
use crate::library::Kernel;
use crate::memory::Memory;
use crate::pool::Pool;
use crate::sharing::Sharing;
use crate::{CallProfile, Error, Library, Profile, Result, Span};

/// Keeps two threads' scratch off each other's cache lines, prefetched neighbours included.
const SCRATCH_SEPARATION: usize = 256;

/// Kernels, their plan and their constants.
pub struct Executable {
    plan: Plan,
    kernels: Vec<Kernel>,
    constants: Constants,
    input_bytes: Vec<usize>,
    output_bytes: Vec<usize>,
    library: Library,
}

impl Executable {
    /// The arguments must all come from one compilation: the kernels are trusted to stay inside the
    /// plan's memory and inside inputs and outputs of these sizes.
    pub fn new(
        library: Library,
        plan: Plan,
        constants: Constants,
        input_bytes: Vec<usize>,
        output_bytes: Vec<usize>,
    ) -> Result<Self> {
        let kernel = |(number, name): (usize, &String)| library.kernel(number, name);
        let kernels = plan.kernels.iter().enumerate().map(kernel).collect::<Result<_>>()?;
        Ok(Self { plan, kernels, constants, input_bytes, output_bytes, library })
    }

    pub fn plan(&self) -> &Plan {
        &self.plan
    }

    pub fn constants(&self) -> &Constants {
        &self.constants
    }

    /// A copy of its kernels, unless a C compiler built them.
    pub fn machine_code(&self) -> Option<tosac_native::MachineCode> {
        self.library.machine_code()
    }
}

/// What kernels are called with.
struct Bindings {
    /// Every argument and condition of the plan, by slot.
    addresses: Vec<*mut c_void>,
    scratch: *mut u8,
    scratch_stride: usize,
}

// SAFETY: the pointers lead into memory that the executor owns, or borrows for the length of a run.
unsafe impl Send for Bindings {}
// SAFETY: threads write through the pointers only in disjoint tasks and in their own scratch.
unsafe impl Sync for Bindings {}

impl Bindings {
    #[inline]
    fn compute(&self, call: &ReadyCall, thread: usize, tasks: Range<usize>) {
        let arguments = self.addresses[call.first_slot..].as_ptr();
        let scratch = self.scratch.wrapping_add(thread * self.scratch_stride);
        // SAFETY: the executable keeps the kernel loaded, `bind` has checked the caller's buffers, and
        // the rest of the memory is as large and as aligned as the plan asks.
        unsafe { (call.function)(arguments, scratch.cast(), tasks.start as i32, tasks.end as i32) }
    }

    fn holds(&self, slot: usize) -> bool {
        // SAFETY: the plan puts each condition on a byte of its memory, and no kernel is running.
        unsafe { self.addresses[slot].cast::<u8>().read() != 0 }
    }

    /// Follows the instructions from `entry`, and hands each call to `perform`.
    #[inline]
    fn walk(&self, program: &[Instruction], entry: usize, mut perform: impl FnMut(&ReadyCall)) -> Result<()> {
        let mut next = entry;
        loop {
            next += 1;
            match &program[next - 1] {
                Instruction::Call(call) => perform(call),
                Instruction::Jump { to } => next = *to,
                Instruction::JumpUnless { slot, to } if !self.holds(*slot) => next = *to,
                Instruction::Assert { slot, message } if !self.holds(*slot) => {
                    return Err(Error::Assertion(message.clone()));
                }
                Instruction::JumpUnless { .. } | Instruction::Assert { .. } => {}
                Instruction::Return => return Ok(()),
            }
        }
    }
}

/// Working memory and threads, which executors without state can take turns at. It grows to suit each of them.
#[derive(Default)]
pub struct Workspace {
    memory: Option<Memory>,
    /// Absent while no call has been worth sharing.
    pool: Option<Pool>,
}

/// One instance of an executable, with its own arena, state and threads.
pub struct Executor {
    /// The most threads that a call uses.
    threads: usize,
    sharing: Box<Sharing>,
    instructions: Vec<Instruction>,
    run_entry: usize,
    reset_entry: usize,
    bindings: Bindings,
    /// Slots, each with the position of the input or output that it stands for, or its offset in the arena.
    input_slots: Vec<(usize, usize)>,
    output_slots: Vec<(usize, usize)>,
    arena_slots: Vec<(usize, usize)>,
    workspace: Workspace,
    executable: Arc<Executable>,
}

impl Executor {
    /// An instance in its initial state that uses at most `threads` threads, the caller's included.
    pub fn new(executable: Arc<Executable>, threads: usize) -> Result<Self> {
        let mut executor = Self::without_workspace(executable, threads);
        executor.reset()?;
        Ok(executor)
    }

    /// One that is to be lent a workspace for each run: see [`Self::workspace`].
    pub fn without_workspace(executable: Arc<Executable>, threads: usize) -> Self {
        let plan = &executable.plan;
        let mut flattener = Flattener::new(&executable.kernels, threads.max(1));
        let reset_entry = flattener.routine(&plan.reset);
        let uses_caller = |address: &Address| matches!(address, Address::Input(_) | Address::Output(_));
        assert!(!flattener.addresses.iter().any(uses_caller), "a reset has no inputs or outputs");
        let run_entry = flattener.routine(&plan.steps);

        let (mut input_slots, mut output_slots, mut arena_slots) = (Vec::new(), Vec::new(), Vec::new());
        let mut addresses = vec![std::ptr::null_mut(); flattener.addresses.len()];
        for (slot, address) in flattener.addresses.iter().enumerate() {
            match *address {
                Address::Input(position) => input_slots.push((slot, position)),
                Address::Output(position) => output_slots.push((slot, position)),
                Address::Arena(offset) => arena_slots.push((slot, offset)),
                Address::Constant(offset) => {
                    addresses[slot] = executable.constants.at(offset).as_ptr().cast_mut().cast();
                }
            }
        }
        Self {
            threads: flattener.widest(),
            sharing: Box::default(),
            instructions: flattener.instructions,
            run_entry,
            reset_entry,
            bindings: Bindings { addresses, scratch: std::ptr::null_mut(), scratch_stride: 0 },
            input_slots,
            output_slots,
            arena_slots,
            workspace: Workspace::default(),
            executable,
        }
    }

    /// To be exchanged for another. Any state stays in this one.
    pub fn workspace(&mut self) -> &mut Workspace {
        self.bindings.scratch = std::ptr::null_mut();
        &mut self.workspace
    }

    /// Makes the workspace large enough, and points the bindings into it.
    #[cold]
    fn furnish(&mut self) -> Result<()> {
        let (plan, Workspace { memory, pool }) = (&self.executable.plan, &mut self.workspace);
        if pool.as_ref().map_or(1, Pool::threads) < self.threads {
            *pool = Some(Pool::new(self.threads));
        }
        let boundary = plan.alignment.max(SCRATCH_SEPARATION);
        let scratch_start = plan.arena_bytes.next_multiple_of(boundary);
        let scratch_stride = plan.scratch_bytes.next_multiple_of(boundary);
        // Any of the pool's threads may take a piece.
        let bytes = scratch_start + pool.as_ref().map_or(1, Pool::threads) * scratch_stride;
        let memory = match memory.take().filter(|memory| memory.holds(bytes, boundary)) {
            Some(enough) => memory.insert(enough),
            None => memory.insert(Memory::zeroed(bytes, boundary)?),
        };
        let [arena, scratch] =
            memory.divide(plan.arena_bytes.next_multiple_of(plan.alignment), scratch_start);
        for &(slot, offset) in &self.arena_slots {
            self.bindings.addresses[slot] = arena.wrapping_add(offset).cast();
        }
        (self.bindings.scratch, self.bindings.scratch_stride) = (scratch, scratch_stride);
        Ok(())
    }

    #[inline]
    fn prepare(&mut self) -> Result<()> {
        if self.bindings.scratch.is_null() { self.furnish() } else { Ok(()) }
    }

    /// Puts the state back at its initial value.
    pub fn reset(&mut self) -> Result<()> {
        self.prepare()?;
        self.execute(self.reset_entry, true)
    }

    /// Runs the model once. Each buffer must be aligned for its elements.
    ///
    /// # Panics
    /// If the buffers' number or sizes are not those that the executable was made with.
    pub fn run(&mut self, inputs: &[&[u8]], outputs: &mut [&mut [u8]]) -> Result<()> {
        self.prepare()?;
        self.bind(inputs, outputs);
        if self.threads == 1 {
            return self.execute(self.run_entry, false);
        }
        let start = Instant::now();
        self.execute(self.run_entry, self.sharing.is_on())?;
        self.sharing.record(start.elapsed());
        Ok(())
    }

    /// Like [`run`](Self::run), and records when each thread worked on each call. It always uses the workers.
    pub fn profile(&mut self, inputs: &[&[u8]], outputs: &mut [&mut [u8]]) -> Result<Profile> {
        self.prepare()?;
        self.bind(inputs, outputs);
        let Self { workspace: Workspace { pool, .. }, bindings, instructions, .. } = self;
        pool.iter_mut().for_each(Pool::revive);
        let mut calls = Vec::with_capacity(instructions.len());
        let origin = Instant::now();
        let now = || origin.elapsed().as_nanos() as u64;
        bindings.walk(instructions, self.run_entry, |call| {
            let spans = vec![OnceLock::new(); call.pieces()];
            let timed = |thread, piece| {
                let (tasks, start_ns) = (call.tasks_of(piece), now());
                bindings.compute(call, thread, tasks.clone());
                let _ = spans[piece].set(Span { thread, tasks, start_ns, end_ns: now() });
            };
            let start_ns = now();
            match pool {
                Some(pool) if call.lanes > 1 => pool.run(call.lanes, call.pieces_per_lane, timed),
                _ => timed(0, 0),
            }
            let end_ns = now();
            let spans = spans.into_iter().filter_map(OnceLock::into_inner).collect();
            let ReadyCall { layer, kernel, tasks, .. } = *call;
            calls.push(CallProfile { layer, kernel, tasks, start_ns, end_ns, spans });
        })?;
        Ok(Profile { total_ns: now(), calls, loops: Vec::new() })
    }

    fn bind(&mut self, inputs: &[&[u8]], outputs: &mut [&mut [u8]]) {
        let Executable { input_bytes, output_bytes, .. } = &*self.executable;
        assert!(inputs.iter().map(|input| input.len()).eq(input_bytes.iter().copied()), "wrong inputs");
        assert!(outputs.iter().map(|output| output.len()).eq(output_bytes.iter().copied()), "wrong outputs");
        for &(slot, position) in &self.input_slots {
            self.bindings.addresses[slot] = inputs[position].as_ptr().cast_mut().cast();
        }
        for &(slot, position) in &self.output_slots {
            self.bindings.addresses[slot] = outputs[position].as_mut_ptr().cast();
        }
    }

    fn execute(&mut self, entry: usize, shared: bool) -> Result<()> {
        let Self { workspace: Workspace { pool, .. }, bindings, instructions, .. } = self;
        let (mut pool, bindings) = (pool.as_mut().filter(|_| shared), &*bindings);
        pool.iter_mut().for_each(|pool| pool.revive());
        bindings.walk(instructions, entry, |call| match &mut pool {
            Some(pool) if call.lanes > 1 => {
                let work = move |thread, piece| bindings.compute(call, thread, call.tasks_of(piece));
                pool.run(call.lanes, call.pieces_per_lane, work);
            }
            _ => bindings.compute(call, 0, 0..call.tasks),
        })
    }
}
