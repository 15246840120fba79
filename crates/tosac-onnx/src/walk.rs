//! Walks a model's graphs and functions, legalizing each operator by its row of the table.

use std::cell::{Cell, RefCell};
use std::ops::Range;
use std::sync::Arc;

use foldhash::{HashMap, HashMapExt, HashSet, HashSetExt};
use tosac_ir::{DType, Origin, ValueId};
use tosac_legalize::{Emitter, Lacking, Learner, Value};

use crate::context::{Context, Ticks};
use crate::item::{Data, Item};
use crate::model::{Attribute, Function, Graph, Node};
use crate::table::{self, Treatment};
use crate::{Container, Model, OPSETS, Result, ensure, invalid, unsupported};

/// Functions and subgraphs that call each other.
const MAX_DEPTH: usize = 32;

/// How far a loop of the outermost graph had been written out when the walk stopped.
#[derive(Clone)]
pub struct Progress<V> {
    /// Those that are left.
    pub rounds: Range<i64>,
    pub draws: u64,
    /// Whether it goes on, its states, and the rows so far of each other output.
    pub items: Vec<Item<V>>,
}

impl<V> Progress<V> {
    pub fn map<W>(&self, mut change: impl FnMut(&V) -> W) -> Progress<W> {
        let items = self.items.iter().map(|item| item.map(&mut change)).collect();
        Progress { rounds: self.rounds.clone(), draws: self.draws, items }
    }
}

/// What lasts for the legalization of one graph.
pub struct Session<'g> {
    model: &'g Model,
    /// The outermost graph.
    pub graph: &'g Emitter,
    pub lacking: Lacking,
    pub seed: u64,
    /// The `u32` that tells this run's random numbers from the last one's.
    pub run_number: ValueId,
    /// Random operators so far.
    pub draws: Cell<u64>,
    pub learner: &'g Learner<'g>,
    pub progress: RefCell<Option<Progress<ValueId>>>,
    depth: Cell<usize>,
}

impl<'g> Session<'g> {
    pub fn new(model: &'g Model, run_number: Value<'g>, seed: u64, learner: &'g Learner<'g>) -> Self {
        let (lacking, draws, progress, depth) = Default::default();
        let (graph, run_number) = (run_number.graph, run_number.id);
        Self { model, graph, lacking, seed, run_number, draws, learner, progress, depth }
    }

    /// Whether the present operator is one of the model's own graph.
    pub fn is_outermost(&self) -> bool {
        self.depth.get() == 0
    }
}

/// One call of a graph or a function: what each name stands for so far.
pub struct Frame<'g> {
    pub session: &'g Session<'g>,
    pub graph: &'g Emitter,
    /// The attributes of the enclosing function.
    arguments: Vec<(&'g str, &'g Attribute)>,
    items: RefCell<HashMap<String, Item<ValueId>>>,
}

impl<'g> Frame<'g> {
    pub fn new(session: &'g Session<'g>) -> Self {
        Self { session, graph: session.graph, arguments: Vec::new(), items: RefCell::default() }
    }

    pub fn bind(&self, name: &str, item: &Item<Value>) {
        self.items.borrow_mut().insert(name.to_owned(), item.map(|value| value.id));
    }

    pub fn bind_constants(&self, graph: &Graph) {
        for (name, constant) in &graph.constants {
            self.bind(name, &Item::constant(self.graph, constant));
        }
    }

    pub fn find(&self, name: &str) -> Option<Item<Value<'g>>> {
        self.items.borrow().get(name).map(|item| item.map(|&id| self.graph.value(id)))
    }

    pub fn read(&self, name: &str) -> Result<Item<Value<'g>>> {
        match self.find(name) {
            _ if name.is_empty() => Ok(Item::ABSENT),
            Some(item) => Ok(item),
            None => invalid!("{name:?} is not an input, a constant or the result of an earlier operator"),
        }
    }

    /// What a subgraph reads from this frame.
    pub fn captured_by(&self, subgraph: &Graph) -> Result<Vec<Item<Value<'g>>>> {
        subgraph.free.iter().map(|name| self.read(name)).collect()
    }

    pub fn resolve(&self, attribute: &'g Attribute) -> Option<&'g Attribute> {
        let Attribute::Reference(name) = attribute else { return Some(attribute) };
        self.arguments.iter().find(|(own, _)| own == name).map(|&(_, attribute)| attribute)
    }

    /// Adds a subgraph's operators to `graph`, which may be this frame's or a region, and returns its outputs.
    pub fn call<'r>(
        &'r self,
        graph: &'r Emitter,
        subgraph: &Graph,
        inputs: &[Item<Value>],
        captured: &[Item<Value>],
    ) -> Result<Vec<Item<Value<'r>>>> {
        let frame = Frame { graph, arguments: self.arguments.clone(), ..Frame::new(self.session) };
        let ports: Vec<_> = subgraph.inputs.iter().filter(|port| !port.has_default).collect();
        let (expected, given) = (ports.len(), inputs.len());
        ensure!(expected == given, "its subgraph has {expected} inputs, but is given {given}");
        frame.bind_constants(subgraph);
        subgraph.free.iter().zip(captured).for_each(|(name, item)| frame.bind(name, item));
        ports.iter().zip(inputs).for_each(|(port, item)| frame.bind(&port.name, item));
        frame.run_nested(&subgraph.nodes)?;
        subgraph.outputs.iter().map(|port| frame.read(&port.name)).collect()
    }

    fn run_nested(&self, nodes: &[Node]) -> Result<()> {
        let depth = self.session.depth.get();
        ensure!(depth < MAX_DEPTH, "functions and subgraphs call each other more than {depth} deep");
        self.graph.count_operator()?;
        let caller = self.graph.replace_origin(None);
        self.session.depth.set(depth + 1);
        let outcome = nodes.iter().enumerate().try_for_each(|(index, node)| self.step(index, node));
        self.session.depth.set(depth);
        self.graph.replace_origin(caller);
        outcome
    }

    /// Legalizes one operator. What it lacks is noted, and its results are then missing.
    pub fn step(&self, index: usize, node: &Node) -> Result<()> {
        self.graph.count_operator()?;
        let origin = Arc::new(Origin { index, operator: node.operator.clone(), name: node.name.clone() });
        self.graph.replace_origin(Some(origin.clone()));
        let Err(error) = self.lower(node) else { return Ok(()) };
        for reason in error.unsupported() {
            self.session.lacking.note(format!("{}: {reason}", node.operator), place(node));
        }
        // Once something is missing, other errors may only follow from it.
        if self.session.lacking.is_empty() || self.session.learner.has_stopped() {
            return Err(error.at(origin));
        }
        node.outputs.iter().for_each(|name| self.bind(name, &Item::Missing));
        Ok(())
    }

    fn lower(&self, node: &Node) -> Result<()> {
        let mut items = node.inputs.iter().map(|name| self.read(name)).collect::<Result<Vec<_>>>()?;
        let function = self.session.model.function_for(node);
        let treatment = table::treatment(&node.operator).filter(|_| function.is_none());
        let disguise = Disguise::remove(treatment.unwrap_or(Treatment::AsItIs), &mut items)?;
        let ticks = Ticks::new(node);
        let cx = Context { frame: self, graph: self.graph, node, items: &items, ticks: &ticks };
        let results = function.map_or_else(|| table::lower(cx), |function| call_function(cx, function))?;
        cx.check_nothing_is_left()?;
        for (position, name) in node.outputs.iter().enumerate().filter(|(_, name)| !name.is_empty()) {
            let Some(result) = results.get(position) else { unsupported!("output {position}") };
            self.bind(name, &disguise.restore(result.clone())?);
        }
        Ok(())
    }
}

fn place(node: &Node) -> String {
    format!("{:?}", node.name)
}

fn call_function<'g>(cx: Context<'g>, function: &'g Function) -> Result<Vec<Item<Value<'g>>>> {
    let argument = |(name, default): &'g (String, Option<Attribute>)| {
        Some((name.as_str(), cx.attribute(name).or(default.as_ref())?))
    };
    let arguments = function.attributes.iter().filter_map(argument).collect();
    let frame = Frame { graph: cx.graph, arguments, ..Frame::new(cx.frame.session) };
    function.inputs.iter().enumerate().for_each(|(position, name)| frame.bind(name, &cx.item(position)));
    frame.run_nested(&function.nodes)?;
    function.outputs.iter().map(|name| frame.read(name)).collect()
}

/// What was taken off an operator's operands, so that its legalization need not know it, and goes back on its results.
enum Disguise<'g> {
    None,
    /// 16-bit floats are computed as `f32`.
    Short(DType),
    /// Quantized elements are moved as integers.
    Like(Item<Value<'g>>),
}

impl<'g> Disguise<'g> {
    fn remove(treatment: Treatment, items: &mut [Item<Value<'g>>]) -> Result<Self> {
        let mut disguise = Self::None;
        match (treatment, items.first().cloned()) {
            (Treatment::Moves, Some(first @ Item::Narrow(steps, _))) => {
                (items[0], disguise) = (steps.into(), Self::Like(first));
            }
            (Treatment::Moves, Some(Item::Scaled(steps, scaling))) if scaling.uniform().is_some() => {
                (items[0], disguise) = (steps.into(), Self::Like(Item::Scaled(steps, scaling)));
            }
            (Treatment::Computes, _) => {
                for (position, item) in items.iter_mut().enumerate() {
                    if let Item::Data(Data::Tensor(value)) = *item
                        && matches!(value.dtype(), DType::F16 | DType::BF16)
                    {
                        *item = crate::layout::elementwise([value], |[it]| it.cast(DType::F32))?.into();
                        if position == 0 {
                            disguise = Self::Short(value.dtype());
                        }
                    }
                }
            }
            _ => {}
        }
        Ok(disguise)
    }

    fn restore(&self, result: Item<Value<'g>>) -> Result<Item<Value<'g>>> {
        Ok(match (self, &result) {
            (Self::Short(dtype), &Item::Data(Data::Tensor(value))) if value.dtype() == DType::F32 => {
                crate::layout::elementwise([value], |[it]| it.cast(*dtype))?.into()
            }
            (Self::Like(first), &Item::Data(Data::Tensor(value))) => first.map(|_| value),
            _ => result,
        })
    }
}

impl Model {
    /// A model's own function comes before an operator of the same name, unless that is a standard one.
    fn function_for(&self, node: &Node) -> Option<&Function> {
        let is_standard = !node.operator.contains('.') && table::treatment(&node.operator).is_some();
        self.functions.get(&node.operator).filter(|_| !is_standard)
    }

    /// Notes what is not supported at any shape: operators, opsets, and types at the model's ends.
    pub(crate) fn survey(&self, lacking: &Lacking) {
        for port in self.inputs().chain(self.outputs()) {
            let declared = port.element != crate::Element::UNDEFINED;
            if port.container == Container::Other && self.inputs().any(|input| input.name == port.name) {
                lacking
                    .note("inputs that are not tensors or sequences".to_owned(), format!("{:?}", port.name));
            } else if declared && port.element.dtype().is_err() {
                lacking
                    .note(format!("inputs and outputs of type {}", port.element), format!("{:?}", port.name));
            }
        }
        let (mut open, mut seen) = (vec![&self.graph.nodes], HashSet::new());
        while let Some(nodes) = open.pop() {
            for node in nodes {
                open.extend(node.subgraphs().map(|graph| &graph.nodes));
                let operator = &node.operator;
                if let Some(function) = self.function_for(node) {
                    open.extend(seen.insert(operator).then_some(&function.nodes));
                } else if table::treatment(operator).is_none() {
                    lacking.note(format!("the operator {operator}"), place(node));
                } else if !operator.contains('.') && !table::is_defined(node) {
                    let (first, last) = OPSETS.into_inner();
                    lacking.note(format!("opset {}, outside {first} to {last}", node.opset), place(node));
                }
            }
        }
    }

    /// One line for each thing that is not supported at any shape.
    pub fn unsupported(&self) -> Vec<String> {
        let lacking = Lacking::default();
        self.survey(&lacking);
        lacking.report().err().map_or_else(Vec::new, |error| error.unsupported().to_vec())
    }

    /// How often each operator occurs in the main graph and its subgraphs, most frequent first.
    pub fn operator_counts(&self) -> Vec<(&str, usize)> {
        let (mut open, mut counts) = (vec![&self.graph], HashMap::new());
        while let Some(graph) = open.pop() {
            for node in &graph.nodes {
                open.extend(node.subgraphs());
                *counts.entry(node.operator.as_str()).or_default() += 1;
            }
        }
        let mut counts: Vec<(&str, usize)> = counts.into_iter().collect();
        counts.sort_by_key(|&(name, count)| (std::cmp::Reverse(count), name));
        counts
    }
}
