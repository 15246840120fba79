//! Schedules every kernel, shares the equal ones, and gives every argument an address.

use std::collections::HashMap;

use tosac_ir::{Error, Result, limits};
use tosac_opt::kernel::{self, Home, Kernel, KernelGraph, TensorId};
use tosac_target::Target;

use crate::Options;
use crate::describe::describe;
use crate::gpu;
use crate::job::over_read_bytes;
use crate::loops::Function;
use crate::lower::{Needs, Placed, Setting, lower};
use crate::memory::{self, Request};
use crate::pack::{Constants, Filters, Piece, Pieces};
use crate::plan::{Address, Call, Dispatch, Layer, Plan, Portion, Step};
use crate::schedule::bands;

/// Cycles in a nanosecond, for estimates.
const GIGAHERTZ: u64 = 3;

pub struct Linked {
    pub plan: Plan,
    pub constants: Constants,
    /// In the order of [`Plan::kernels`].
    pub functions: Vec<Function>,
}

pub fn link(graph: &KernelGraph, target: &Target, options: &Options) -> Result<Linked> {
    let (uses, mut model_bytes) = (graph.uses(), 0);
    kernel::walk(&graph.steps, &mut |kernel| model_bytes += Filters::of(kernel).map_or(0, |it| it.bytes()));
    let mut linker = Linker {
        graph,
        target,
        options,
        plan: Plan { alignment: target.alignment(), ..Plan::default() },
        setting: Setting { graph, target, threads: options.threads.max(1), model_bytes, uses: &uses },
        pieces: Pieces::default(),
        functions: HashMap::new(),
        alive: vec![None; graph.tensors.len()],
        overwrites: Vec::new(),
        workspaces: Vec::new(),
        now: 0,
    };
    let (mut steps, mut reset) = (linker.steps(&graph.steps), linker.steps(&graph.reset));
    let (offsets, arena_bytes) = linker.arena();
    if arena_bytes > limits::MAX_BYTES {
        return Err(Error::new(format!(
            "the model needs {arena_bytes} bytes at once; the limit is {}",
            limits::MAX_BYTES
        )));
    }
    relocate(&mut steps, &offsets);
    relocate(&mut reset, &offsets);
    let Linker { plan, pieces, functions, .. } = linker;
    // A binding is never empty, and ends on a whole unit.
    let whole =
        if target.gpu.is_some() { (pieces.end() + 1).next_multiple_of(Portion::UNIT) } else { pieces.end() };
    let constants = pieces.store(whole + over_read_bytes(target))?;
    let mut functions: Vec<(Function, usize)> = functions.into_iter().collect();
    functions.sort_by_key(|(_, number)| *number);
    let functions = functions.into_iter().map(|(function, _)| function).collect();
    Ok(Linked { plan: Plan { steps, reset, arena_bytes, ..plan }, constants, functions })
}

struct Linker<'a> {
    graph: &'a KernelGraph,
    target: &'a Target,
    options: &'a Options,
    plan: Plan,
    setting: Setting<'a>,
    pieces: Pieces,
    functions: HashMap<Function, usize>,
    /// By tensor: the first and last step that need it.
    alive: Vec<Option<(usize, usize)>>,
    /// A step, its destination, and the tensors that it could overwrite.
    overwrites: Vec<(usize, TensorId, Vec<TensorId>)>,
    /// Each is numbered as if it were a tensor after those of the graph.
    workspaces: Vec<Request>,
    now: usize,
}

impl Linker<'_> {
    fn constant(&mut self, piece: Piece) -> Address {
        Address::Constant(self.pieces.add(piece, self.plan.alignment))
    }

    /// A tensor's address at this step. Until the arena is planned, an offset in it is the tensor's number.
    fn address(&mut self, tensor: TensorId) -> Address {
        match &self.graph.edge(tensor).home {
            Home::Input(number) => Address::Input(*number),
            Home::Output(number) => Address::Output(*number),
            Home::Constant(data) => self.constant(Piece::Tensor(data.clone())),
            Home::State | Home::Temporary => {
                self.alive[tensor.0].get_or_insert((self.now, self.now)).1 = self.now;
                Address::Arena(tensor.0)
            }
        }
    }

    fn steps(&mut self, steps: &[kernel::Step]) -> Vec<Step> {
        let mut linked = Vec::new();
        for run in steps.chunk_by(|first, next| first.kernel().is_some() && next.kernel().is_some()) {
            let kernels: Vec<&Kernel> = run.iter().filter_map(kernel::Step::kernel).collect();
            let mut rest = &kernels[..];
            while !rest.is_empty() {
                let length =
                    bands::length(self.graph, rest, self.setting.uses, self.target, self.setting.threads);
                linked.extend(self.calls(&rest[..length]));
                rest = &rest[length..];
            }
            linked.extend(kernels.is_empty().then(|| self.control(&run[0])));
        }
        linked
    }

    fn control(&mut self, step: &kernel::Step) -> Step {
        self.now += 1;
        match step {
            kernel::Step::Kernel(_) => unreachable!("a kernel is a call"),
            kernel::Step::Assert { condition, message } => {
                Step::Assert { condition: self.address(*condition), message: message.clone() }
            }
            kernel::Step::If { condition, then, otherwise } => Step::If {
                condition: self.address(*condition),
                then: self.steps(then),
                otherwise: self.steps(otherwise),
            },
            kernel::Step::While { test, condition, body } => {
                let start = self.now;
                let step = Step::While {
                    test: self.steps(test),
                    condition: self.address(*condition),
                    body: self.steps(body),
                };
                // What the loop takes from outside is needed again in its next round.
                self.now += 1;
                for (first, last) in self.alive.iter_mut().flatten() {
                    if *first < start && *last > start {
                        *last = self.now;
                    }
                }
                step
            }
        }
    }

    /// One call for kernels that share a loop, or on a GPU as many as its limits ask for.
    fn calls(&mut self, kernels: &[&Kernel]) -> Vec<Step> {
        self.now += 1;
        let (setting @ Setting { graph, target, .. }, options, layer) =
            (self.setting, self.options, self.plan.layers.len());
        let Placed { needs, pieces, fallback } = match &target.gpu {
            Some(adapter) => gpu::place(setting, kernels[0], adapter),
            None => {
                let (function, needs) =
                    lower(setting, kernels, options.variants.get(layer).copied().unwrap_or_default());
                Placed { needs, pieces: vec![(function, None)], fallback: None }
            }
        };
        let described = Layer { fallback, ..describe(graph, kernels, &needs) };
        let Needs { reserved, weights, reads, may_overwrite, cycles, .. } = needs;
        let destination = kernels[kernels.len() - 1].destination;
        self.plan.scratch_bytes =
            self.plan.scratch_bytes.max(reserved.scratch_bytes.next_multiple_of(self.plan.alignment));
        let constants = [Piece::Bytes(reserved.tables)].into_iter().chain(weights);
        let mut arguments: Vec<Address> = constants.map(|piece| self.constant(piece)).collect();
        arguments.extend(reads.iter().chain([&destination]).map(|&tensor| self.address(tensor)));
        if reserved.workspace_bytes > 0 {
            arguments.push(Address::Arena(self.alive.len() + self.workspaces.len()));
            self.workspaces.push(Request { bytes: reserved.workspace_bytes, alive: self.now..=self.now });
        }
        self.overwrites.push((self.now, destination, may_overwrite));
        let estimated_ns = cycles / GIGAHERTZ / pieces.len() as u64;
        let call = |(function, dispatch): (Function, Option<Dispatch>)| {
            let (tasks, next) = (function.tasks, self.functions.len());
            let number = *self.functions.entry(function).or_insert(next);
            if number == next {
                self.plan.kernels.push(format!("{}_{next}", described.schedule));
            }
            Step::Call(Call {
                kernel: number,
                arguments: arguments.clone(),
                tasks,
                estimated_ns,
                layer,
                dispatch,
            })
        };
        let calls = pieces.into_iter().map(call).collect();
        self.plan.layers.push(described);
        calls
    }

    /// The offset of each tensor in the arena, and the arena's size.
    fn arena(&self) -> (Vec<usize>, usize) {
        let is_temporary = |tensor: TensorId| self.graph.edge(tensor).home == Home::Temporary;
        // A result that starts where an operand ends takes over that operand's buffer.
        let mut owners: Vec<usize> = (0..self.alive.len()).collect();
        for (now, destination, candidates) in &self.overwrites {
            let ends = |tensor: &&TensorId| {
                is_temporary(**tensor) && self.alive[tensor.0].is_some_and(|it| it.1 == *now)
            };
            let starts =
                is_temporary(*destination) && self.alive[destination.0].is_some_and(|it| it.0 == *now);
            if let Some(operand) = candidates.iter().find(ends).filter(|_| starts) {
                owners[destination.0] = owners[operand.0];
            }
        }
        let mut buffers: HashMap<usize, usize> = HashMap::new();
        let mut requests: Vec<Request> = Vec::new();
        for (tensor, alive) in self.alive.iter().enumerate() {
            let Some((first, last)) =
                alive.map(|alive| if is_temporary(TensorId(tensor)) { alive } else { (0, self.now) })
            else {
                continue;
            };
            let number = *buffers.entry(owners[tensor]).or_insert(requests.len());
            if number == requests.len() {
                requests.push(Request { bytes: 0, alive: first..=last });
            }
            let Request { bytes, alive } = &mut requests[number];
            *bytes = self.graph.tensors[tensor].bytes().max(*bytes);
            *alive = first.min(*alive.start())..=last.max(*alive.end());
        }
        for workspace in &self.workspaces {
            buffers.insert(owners.len(), requests.len());
            owners.push(owners.len());
            requests.push(workspace.clone());
        }
        let threaded = self.options.threads > 1 && self.target.gpu.is_none();
        let planner = if threaded { memory::plan_centred } else { memory::plan };
        let (offsets, size) = planner(&requests, self.plan.alignment);
        let offset = |owner: &usize| buffers.get(owner).map_or(0, |&buffer| offsets[buffer]);
        (owners.iter().map(offset).collect(), if size == 0 { 0 } else { size + over_read_bytes(self.target) })
    }
}

/// Replaces the tensor numbers in arena addresses with their offsets.
fn relocate(steps: &mut [Step], offsets: &[usize]) {
    let fix = |address: &mut Address| {
        if let Address::Arena(tensor) = address {
            *tensor = offsets[*tensor];
        }
    };
    for step in steps {
        match step {
            Step::Call(call) => call.arguments.iter_mut().for_each(fix),
            Step::Assert { condition, .. } => fix(condition),
            Step::If { condition, then: first, otherwise: second }
            | Step::While { condition, test: first, body: second } => {
                fix(condition);
                relocate(first, offsets);
                relocate(second, offsets);
            }
        }
    }
}
