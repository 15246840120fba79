//! Schedules every kernel, shares the equal ones, and gives every argument an address.

use std::hash::BuildHasher;
use std::sync::Arc;

use foldhash::HashMap;
use foldhash::fast::FixedState;
use tosac_ir::{Digest, Error, Result, limits};
use tosac_opt::Likeness;
use tosac_opt::kernel::{self, Home, Kernel, KernelGraph, TensorId};
use tosac_target::Target;

use crate::describe::{describe, schedule_name};
use crate::gpu;
use crate::job::over_read_bytes;
use crate::loops::Function;
use crate::lower::{Needs, Placed, Setting, lower};
use crate::memory::{self, Request};
use crate::pack::{Constants, Filters, Piece, Pieces};
use crate::plan::{Address, Call, Dispatch, Layer, Plan, Portion, Step};
use crate::schedule::{bands, passes};
use crate::shelf::{Built, Code, Shelf};
use crate::{Options, Variant};

/// Cycles in a nanosecond, for estimates.
const GIGAHERTZ: u64 = 3;

/// Kernels count within a tensor in 32 bits, but only the runtime counts within the arena.
const MAX_GENERAL_ARENA: u64 = 256 << 30;

pub struct Linked {
    pub plan: Plan,
    pub constants: Constants,
    /// In the order of [`Plan::kernels`].
    pub functions: Vec<Function>,
    /// What takes their place if there is a shelf, and its kernels that were used.
    pub code: Vec<Arc<Code>>,
    pub built: Vec<Arc<Built>>,
}

pub fn link(
    graph: &KernelGraph,
    target: &Target,
    options: &Options,
    shelf: Option<&Shelf>,
) -> Result<Linked> {
    let (uses, mut model_bytes) = (graph.uses(), 0);
    kernel::walk(&graph.steps, &mut |kernel| model_bytes += Filters::of(kernel).map_or(0, |it| it.bytes()));
    let mut linker = Linker {
        graph,
        target,
        options,
        plan: Plan { alignment: target.alignment(), ..Plan::default() },
        setting: Setting { graph, target, threads: options.threads.max(1), model_bytes, uses: &uses },
        pieces: Pieces::default(),
        functions: Functions::default(),
        lowered: HashMap::default(),
        shelf,
        code: HashMap::default(),
        built: Vec::new(),
        alive: vec![None; graph.tensors.len()],
        overwrites: Vec::new(),
        workspaces: Vec::new(),
        now: 0,
    };
    let (mut steps, mut reset) = (linker.steps(&graph.steps), linker.steps(&graph.reset));
    let (offsets, arena_bytes) = linker.arena();
    let limit =
        if target.is_general() { MAX_GENERAL_ARENA.min(isize::MAX as u64) } else { limits::MAX_BYTES as u64 };
    if arena_bytes as u64 > limit {
        return Err(Error::new(format!("the model needs {arena_bytes} bytes at once; the limit is {limit}")));
    }
    relocate(&mut steps, &offsets);
    relocate(&mut reset, &offsets);
    let Linker { plan, pieces, functions, code, built, .. } = linker;
    let mut code: Vec<_> = code.into_iter().collect();
    code.sort_by_key(|(_, number)| *number);
    let code = code.into_iter().map(|(code, _)| code).collect();
    // A binding is never empty, and ends on a whole unit.
    let whole =
        if target.gpu.is_some() { (pieces.end() + 1).next_multiple_of(Portion::UNIT) } else { pieces.end() };
    let constants = pieces.store(whole + over_read_bytes(target))?;
    Ok(Linked {
        plan: Plan { steps, reset, arena_bytes, ..plan },
        constants,
        functions: functions.all,
        code,
        built,
    })
}

struct Linker<'a> {
    graph: &'a KernelGraph,
    target: &'a Target,
    options: &'a Options,
    plan: Plan,
    setting: Setting<'a>,
    pieces: Pieces,
    functions: Functions,
    /// By [`Likeness`], the layers that have been lowered for a processor.
    lowered: HashMap<Digest, Lowered>,
    shelf: Option<&'a Shelf>,
    /// With a shelf: the number of each different code, and the kernels that have been used.
    code: HashMap<Arc<Code>, usize>,
    built: Vec<Arc<Built>>,
    /// By tensor: the first and last step that need it.
    alive: Vec<Option<(usize, usize)>>,
    /// A step, its destination, and the tensors that it could overwrite.
    overwrites: Vec<(usize, TensorId, Vec<TensorId>)>,
    /// Each is numbered as if it were a tensor after those of the graph.
    workspaces: Vec<Request>,
    now: usize,
}

/// Functions that all differ.
#[derive(Default)]
struct Functions {
    all: Vec<Function>,
    /// The first with each count of variables, and the later ones by their hashes too. Most then need no hash.
    numbers: HashMap<(usize, Option<u64>), usize>,
}

impl Functions {
    fn add(&mut self, function: Function) -> usize {
        let (count, next) = (function.types.len(), self.all.len());
        let mut find = |hash| {
            Some(*self.numbers.entry((count, hash)).or_insert(next))
                .filter(|&it| it == next || self.all[it] == function)
        };
        let number =
            find(None).or_else(|| find(Some(FixedState::default().hash_one(&function)))).unwrap_or(next);
        self.all.extend((number == next).then_some(function));
        number
    }
}

/// A function's number and tasks, and what it needed for these tensors.
struct Lowered {
    function: (usize, usize),
    needs: Needs,
    tensors: Vec<TensorId>,
}

/// The function of `kernels`, after a check that they need what their like did.
fn lower_again(setting: Setting, kernels: &[&Kernel], variant: Variant, expected: &Needs) -> Function {
    let facts = |it: &Needs| {
        let weights: Vec<_> = it.weights.iter().map(|(_, piece)| piece.key()).collect();
        (it.reserved.tables.clone(), it.reads.clone(), it.may_overwrite.clone(), weights)
    };
    let (function, needs) = lower(setting, kernels, variant);
    assert!(facts(&needs) == facts(expected), "its likeness leaves something out");
    function
}

impl Linker<'_> {
    /// The number of a function, or of an equal one, and its tasks.
    fn function(&mut self, function: Function, kernels: &[&Kernel]) -> (usize, usize) {
        let (tasks, next) = (function.tasks, self.functions.all.len());
        let number = self.functions.add(function);
        if number == next {
            self.plan.kernels.push(format!("{}_{next}", schedule_name(kernels)));
        }
        (number, tasks)
    }

    /// The same of a kernel from the shelf.
    fn shelved(&mut self, built: Arc<Built>, kernels: &[&Kernel]) -> (usize, usize) {
        let (tasks, next) = (built.tasks, self.code.len());
        let number = *self.code.entry(Arc::clone(&built.code)).or_insert(next);
        if number == next {
            self.plan.kernels.push(format!("{}_{next}", schedule_name(kernels)));
        }
        self.built.push(built);
        (number, tasks)
    }

    /// Layers that differ only in their tensors and weights are lowered once.
    fn lower_once(&mut self, kernels: &[&Kernel]) -> ((usize, usize), Needs) {
        let (setting, variant) =
            (self.setting, self.options.variants.get(self.plan.layers.len()).copied().unwrap_or_default());
        let choices = (variant, setting.model_bytes);
        let Likeness { digest, tensors } = Likeness::of(self.graph, kernels, self.target, choices);
        if let Some(shelf) = self.shelf {
            let found = shelf.find(&digest);
            let is_new = found.is_none();
            let built = found.unwrap_or_else(|| {
                let (function, needs) = lower(setting, kernels, variant);
                let code = Arc::new((shelf.build)(&function, self.target));
                shelf.put(digest, Built { code, tasks: function.tasks, needs, tensors: tensors.clone() })
            });
            let needs = built.needs.moved(kernels, &built.tensors, &tensors);
            if cfg!(debug_assertions) && !is_new {
                let own = (shelf.build)(&lower_again(setting, kernels, variant, &needs), self.target);
                assert!(own == *built.code, "its likeness leaves something out");
            }
            return (self.shelved(built, kernels), needs);
        }
        if let Some(Lowered { function, needs, tensors: earlier }) = self.lowered.get(&digest) {
            let needs = needs.moved(kernels, earlier, &tensors);
            debug_assert!(
                self.functions.all[function.0] == lower_again(setting, kernels, variant, &needs),
                "its likeness leaves something out"
            );
            return (*function, needs);
        }
        let (function, needs) = lower(setting, kernels, variant);
        let function = self.function(function, kernels);
        self.lowered.insert(digest, Lowered { function, needs: needs.clone(), tensors });
        (function, needs)
    }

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
                let Setting { graph, target, uses, threads, .. } = self.setting;
                let length = bands::length(graph, rest, uses, target, threads)
                    .max(passes::length(graph, rest, uses, target, threads));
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
        let (setting @ Setting { graph, target, .. }, layer) = (self.setting, self.plan.layers.len());
        let (needs, pieces, fallback) = match &target.gpu {
            Some(adapter) => {
                let Placed { needs, pieces, fallback } = gpu::place(setting, kernels[0], adapter);
                let numbered = |(function, dispatch)| (self.function(function, kernels), dispatch);
                (needs, pieces.into_iter().map(numbered).collect(), fallback)
            }
            None => {
                let (function, needs) = self.lower_once(kernels);
                (needs, vec![(function, None)], None)
            }
        };
        let described = Layer { fallback, ..describe(graph, kernels, &needs) };
        let Needs { reserved, weights, reads, may_overwrite, cycles, .. } = needs;
        let destination = kernels[kernels.len() - 1].destination;
        self.plan.scratch_bytes =
            self.plan.scratch_bytes.max(reserved.scratch_bytes.next_multiple_of(self.plan.alignment));
        let constants =
            [Piece::Bytes(reserved.tables)].into_iter().chain(weights.into_iter().map(|(_, piece)| piece));
        let mut arguments: Vec<Address> = constants.map(|piece| self.constant(piece)).collect();
        arguments.extend(reads.iter().chain([&destination]).map(|&tensor| self.address(tensor)));
        if reserved.workspace_bytes > 0 {
            arguments.push(Address::Arena(self.alive.len() + self.workspaces.len()));
            self.workspaces.push(Request { bytes: reserved.workspace_bytes, alive: self.now..=self.now });
        }
        self.overwrites.push((self.now, destination, may_overwrite));
        let estimated_ns = cycles / GIGAHERTZ / pieces.len() as u64;
        let call = |((kernel, tasks), dispatch): (_, Option<Dispatch>)| {
            Step::Call(Call { kernel, arguments: arguments.clone(), tasks, estimated_ns, layer, dispatch })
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
        let mut buffers: HashMap<usize, usize> = HashMap::default();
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
