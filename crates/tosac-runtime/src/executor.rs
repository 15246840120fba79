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

/// One instance of an executable, with its own arena, state and threads.
pub struct Executor {
    /// Absent when no call is worth sharing.
    pool: Option<Pool>,
    sharing: Box<Sharing>,
    instructions: Vec<Instruction>,
    run_entry: usize,
    reset_entry: usize,
    bindings: Bindings,
    /// Slots, each with the position of the input or output that it stands for.
    input_slots: Vec<(usize, usize)>,
    output_slots: Vec<(usize, usize)>,
    _memory: Memory,
    executable: Arc<Executable>,
}

impl Executor {
    /// An instance in its initial state that uses at most `threads` threads, the caller's included.
    pub fn new(executable: Arc<Executable>, threads: usize) -> Result<Self> {
        let plan = &executable.plan;
        let mut flattener = Flattener::new(&executable.kernels, threads.max(1));
        let reset_entry = flattener.routine(&plan.reset);
        let uses_caller = |address: &Address| matches!(address, Address::Input(_) | Address::Output(_));
        assert!(!flattener.addresses.iter().any(uses_caller), "a reset has no inputs or outputs");
        let run_entry = flattener.routine(&plan.steps);
        let threads = flattener.widest();

        let boundary = plan.alignment.max(SCRATCH_SEPARATION);
        let scratch_start = plan.arena_bytes.next_multiple_of(boundary);
        let scratch_stride = plan.scratch_bytes.next_multiple_of(boundary);
        let mut memory = Memory::zeroed(scratch_start + threads * scratch_stride, boundary)?;
        let arena = memory.as_mut_ptr();

        let (mut input_slots, mut output_slots) = (Vec::new(), Vec::new());
        let mut addresses = vec![std::ptr::null_mut(); flattener.addresses.len()];
        for (slot, address) in flattener.addresses.iter().enumerate() {
            match *address {
                Address::Input(position) => input_slots.push((slot, position)),
                Address::Output(position) => output_slots.push((slot, position)),
                Address::Arena(offset) => addresses[slot] = arena.wrapping_add(offset).cast(),
                Address::Constant(offset) => {
                    addresses[slot] = executable.constants.at(offset).as_ptr().cast_mut().cast();
                }
            }
        }
        let mut executor = Self {
            pool: (threads > 1).then(|| Pool::new(threads)),
            sharing: Box::default(),
            instructions: flattener.instructions,
            run_entry,
            reset_entry,
            bindings: Bindings { addresses, scratch: arena.wrapping_add(scratch_start), scratch_stride },
            input_slots,
            output_slots,
            _memory: memory,
            executable,
        };
        executor.reset()?;
        Ok(executor)
    }

    /// Puts the state back at its initial value.
    pub fn reset(&mut self) -> Result<()> {
        self.execute(self.reset_entry, true)
    }

    /// Runs the model once. Each buffer must be aligned for its elements.
    ///
    /// # Panics
    /// If the buffers' number or sizes are not those that the executable was made with.
    pub fn run(&mut self, inputs: &[&[u8]], outputs: &mut [&mut [u8]]) -> Result<()> {
        self.bind(inputs, outputs);
        if self.pool.is_none() {
            return self.execute(self.run_entry, false);
        }
        let start = Instant::now();
        self.execute(self.run_entry, self.sharing.is_on())?;
        self.sharing.record(start.elapsed());
        Ok(())
    }

    /// Like [`run`](Self::run), and records when each thread worked on each call. It always uses the workers.
    pub fn profile(&mut self, inputs: &[&[u8]], outputs: &mut [&mut [u8]]) -> Result<Profile> {
        self.bind(inputs, outputs);
        let Self { pool, bindings, instructions, .. } = self;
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
        let Self { pool, bindings, instructions, .. } = self;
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
