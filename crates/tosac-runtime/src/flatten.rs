//! A plan's tree, flattened into instructions with every decision made ahead of the run.

use std::ops::Range;

use tosac_codegen::plan::{Address, Call, Step};

use crate::library::Kernel;

/// A thread's share of a call must take about this long to repay the hand-over. Keeping a call on one thread has
/// its price too: the other threads' data moves there and back.
const LEAST_LANE_NS: u64 = 1_000;
/// Long shares are cut into pieces, which a thread that finishes early can take over. Cores that
/// are shared with other work seldom run at the same speed.
const LEAST_PIECE_NS: u64 = 40_000;
const MOST_PIECES_PER_LANE: u64 = 8;

/// A slot is a position in the table of addresses.
pub(crate) enum Instruction {
    Call(ReadyCall),
    Jump { to: usize },
    JumpUnless { slot: usize, to: usize },
    Assert { slot: usize, message: String },
    Return,
}

pub(crate) struct ReadyCall {
    pub function: Kernel,
    pub first_slot: usize,
    pub tasks: usize,
    /// How many threads share the call.
    pub lanes: usize,
    pub pieces_per_lane: usize,
    pub kernel: usize,
    pub layer: usize,
}

impl ReadyCall {
    pub fn pieces(&self) -> usize {
        self.lanes * self.pieces_per_lane
    }

    /// The caller's thread starts first, so the odd task goes to the first piece.
    pub fn tasks_of(&self, piece: usize) -> Range<usize> {
        let start = |piece: usize| (self.tasks * piece).div_ceil(self.pieces());
        start(piece)..start(piece + 1)
    }
}

pub(crate) struct Flattener<'a> {
    pub instructions: Vec<Instruction>,
    pub addresses: Vec<Address>,
    kernels: &'a [Kernel],
    threads: usize,
}

impl<'a> Flattener<'a> {
    pub fn new(kernels: &'a [Kernel], threads: usize) -> Self {
        Self { instructions: Vec::new(), addresses: Vec::new(), kernels, threads }
    }

    /// Appends the steps and a return, and gives the position of the first.
    pub fn routine(&mut self, steps: &[Step]) -> usize {
        let entry = self.instructions.len();
        self.steps(steps);
        self.instructions.push(Instruction::Return);
        entry
    }

    /// The most threads that any call uses.
    pub fn widest(&self) -> usize {
        let lanes = |instruction: &Instruction| match instruction {
            Instruction::Call(call) => call.lanes,
            _ => 1,
        };
        self.instructions.iter().map(lanes).max().unwrap_or(1)
    }

    fn steps(&mut self, steps: &[Step]) {
        for step in steps {
            match step {
                Step::Call(call) => self.call(call),
                Step::If { condition, then, otherwise } => {
                    let branch = self.reserve();
                    self.steps(then);
                    let skip = self.reserve();
                    self.jump_here_unless(branch, *condition);
                    self.steps(otherwise);
                    self.instructions[skip] = Instruction::Jump { to: self.instructions.len() };
                }
                Step::While { test, condition, body } => {
                    let top = self.instructions.len();
                    self.steps(test);
                    let branch = self.reserve();
                    self.steps(body);
                    self.instructions.push(Instruction::Jump { to: top });
                    self.jump_here_unless(branch, *condition);
                }
                Step::Assert { condition, message } => {
                    let slot = self.slots(&[*condition]);
                    self.instructions.push(Instruction::Assert { slot, message: message.clone() });
                }
            }
        }
    }

    fn call(&mut self, call: &Call) {
        let tasks = call.tasks as u64;
        let lanes = (call.estimated_ns / LEAST_LANE_NS).min(tasks).clamp(1, self.threads as u64);
        let pieces_per_lane = (call.estimated_ns / lanes / LEAST_PIECE_NS).min(tasks / lanes);
        let ready = ReadyCall {
            function: self.kernels[call.kernel],
            first_slot: self.slots(&call.arguments),
            tasks: call.tasks,
            lanes: lanes as usize,
            pieces_per_lane: if lanes == 1 {
                1
            } else {
                pieces_per_lane.clamp(1, MOST_PIECES_PER_LANE) as usize
            },
            kernel: call.kernel,
            layer: call.layer,
        };
        self.instructions.push(Instruction::Call(ready));
    }

    fn slots(&mut self, addresses: &[Address]) -> usize {
        self.addresses.extend(addresses);
        self.addresses.len() - addresses.len()
    }

    /// Leaves room for a jump whose destination is not known yet.
    fn reserve(&mut self) -> usize {
        self.instructions.push(Instruction::Return);
        self.instructions.len() - 1
    }

    fn jump_here_unless(&mut self, reserved: usize, condition: Address) {
        let slot = self.slots(&[condition]);
        self.instructions[reserved] = Instruction::JumpUnless { slot, to: self.instructions.len() };
    }
}
