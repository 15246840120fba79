//! Schedules every kernel, shares the equal ones, and gives every argument an address.

use std::collections::HashMap;

use tosac_ir::{Error, Result, limits};
use tosac_opt::expr::Kind;
use tosac_opt::kernel::{self, Anchor, Home, Kernel, KernelGraph, TensorId};
use tosac_target::Target;

use crate::Options;
use crate::gpu;
use crate::loops::Function;
use crate::memory::{self, Request};
use crate::plan::{Address, Call, Dispatch, Layer, Plan, Source, Step, Window};
use crate::schedule::{Scheduled, over_read_bytes, schedule};

/// Cycles in a nanosecond, for estimates.
const GIGAHERTZ: u64 = 3;

pub struct Linked {
    pub plan: Plan,
    pub constants: Vec<u8>,
    /// In the order of [`Plan::kernels`].
    pub functions: Vec<Function>,
}

/// A scheduled kernel whose function has been cut into the calls that compute it.
pub struct Placed {
    pub scheduled: Scheduled,
    pub pieces: Vec<(Function, Option<Dispatch>)>,
    /// See [`Layer::fallback`].
    pub fallback: Option<String>,
}

pub fn link(graph: &KernelGraph, target: &Target, options: &Options) -> Result<Linked> {
    let mut linker = Linker {
        graph,
        target,
        options,
        plan: Plan { alignment: target.alignment(), ..Plan::default() },
        constants: Vec::new(),
        shared_constants: HashMap::new(),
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
    let Linker { plan, mut constants, functions, .. } = linker;
    // A binding is never empty, and ends on a whole unit.
    let whole = if target.gpu.is_some() {
        (constants.len() + 1).next_multiple_of(Window::UNIT)
    } else {
        constants.len()
    };
    constants.resize(whole + over_read_bytes(target), 0);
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
    constants: Vec<u8>,
    /// The offsets of the constants so far, by a hash of their bytes.
    shared_constants: HashMap<u64, usize>,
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
    fn constant(&mut self, bytes: &[u8]) -> Address {
        use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
        let hash = BuildHasherDefault::<DefaultHasher>::default().hash_one(bytes);
        let known =
            self.shared_constants.get(&hash).copied().filter(|&at| self.constants[at..].starts_with(bytes));
        Address::Constant(known.unwrap_or_else(|| {
            let offset = self.constants.len().next_multiple_of(self.plan.alignment);
            self.constants.resize(offset, 0);
            self.constants.extend_from_slice(bytes);
            self.shared_constants.insert(hash, offset);
            offset
        }))
    }

    /// A tensor's address at this step. Until the arena is planned, an offset in it is the tensor's number.
    fn address(&mut self, tensor: TensorId) -> Address {
        match &self.graph.edge(tensor).home {
            Home::Input(number) => Address::Input(*number),
            Home::Output(number) => Address::Output(*number),
            Home::Constant(data) => self.constant(data.bytes()),
            Home::State | Home::Temporary => {
                self.alive[tensor.0].get_or_insert((self.now, self.now)).1 = self.now;
                Address::Arena(tensor.0)
            }
        }
    }

    fn steps(&mut self, steps: &[kernel::Step]) -> Vec<Step> {
        steps.iter().flat_map(|step| self.step(step)).collect()
    }

    fn step(&mut self, step: &kernel::Step) -> Vec<Step> {
        self.now += 1;
        vec![match step {
            kernel::Step::Kernel(kernel) => return self.calls(kernel),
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
        }]
    }

    /// One call, or on a GPU as many as its limits ask for.
    fn calls(&mut self, kernel: &Kernel) -> Vec<Step> {
        let (graph, target, layer) = (self.graph, self.target, self.plan.layers.len());
        let Placed { scheduled, pieces, fallback } = match &target.gpu {
            Some(adapter) => gpu::place(graph, kernel, target, adapter),
            None => {
                let variant = self.options.variants.get(layer).copied().unwrap_or_default();
                let (function, scheduled) = schedule(graph, kernel, target, variant, self.options.threads);
                Placed { scheduled, pieces: vec![(function, None)], fallback: None }
            }
        };
        let Scheduled { data, reads, may_overwrite, workspace_bytes, scratch_bytes, scalar, cycles } =
            scheduled;
        self.plan.scratch_bytes = self.plan.scratch_bytes.max(scratch_bytes);
        let mut arguments = vec![self.constant(&data)];
        arguments.extend(reads.iter().chain([&kernel.destination]).map(|&tensor| self.address(tensor)));
        if workspace_bytes > 0 {
            arguments.push(Address::Arena(self.alive.len() + self.workspaces.len()));
            self.workspaces.push(Request { bytes: workspace_bytes, alive: self.now..=self.now });
        }
        self.overwrites.push((self.now, kernel.destination, may_overwrite));
        self.plan.layers.push(Layer { scalar, fallback, ..self.layer(kernel, &reads, data.len()) });
        let estimated_ns = cycles / GIGAHERTZ / pieces.len() as u64;
        let call = |(function, dispatch): (Function, Option<Dispatch>)| {
            let (tasks, next) = (function.tasks, self.functions.len());
            let number = *self.functions.entry(function).or_insert(next);
            if number == next {
                self.plan.kernels.push(format!("{}_{next}", kernel.anchor.name()));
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
        pieces.into_iter().map(call).collect()
    }

    fn layer(&self, kernel: &Kernel, reads: &[TensorId], data_bytes: usize) -> Layer {
        let edges = || reads.iter().map(|&tensor| self.graph.edge(tensor));
        let (output, points) = (self.graph.edge(kernel.destination), kernel.shape.iter().product::<usize>());
        let (read, written) =
            (edges().map(|edge| edge.bytes()).sum::<usize>(), points * output.layout.storage.size());
        let (bytes, float) = match &kernel.anchor {
            Anchor::Halo(_) => (output.bytes() - written, false),
            Anchor::Contraction(it) | Anchor::Window(it) => (read + written, it.kind == Kind::F32),
            _ => (read + written, edges().chain([output]).any(|edge| edge.ty.dtype.is_float())),
        };
        let source = |it: &tosac_ir::Origin| Source {
            index: it.index,
            operator: it.operator.clone(),
            name: it.name.clone(),
        };
        Layer {
            schedule: kernel.anchor.name().to_owned(),
            sources: kernel.origins.iter().map(|origin| source(origin)).collect(),
            inputs: edges()
                .filter(|edge| !matches!(edge.home, Home::Constant(_)))
                .map(|edge| edge.ty.to_string())
                .collect(),
            outputs: vec![output.ty.to_string()],
            macs: kernel.macs(),
            float,
            scalar: false,
            fallback: None,
            bytes: (bytes + data_bytes) as u64,
        }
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
