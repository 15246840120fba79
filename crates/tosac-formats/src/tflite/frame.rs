//! What the walk over a model remembers: for the whole model, and for each call of a subgraph.

use std::cell::{Cell, RefCell};
use std::collections::HashMap;

use tosac_ir::{DType, Op, TensorType, ValueId, Variable, limits};
use tosac_legalize::{Emitter, Lacking, Learner, Value};

use super::{ElementType, Model, Reference, Result, Subgraph, ensure, invalid, unsupported};

/// The resource variables that have been met.
#[derive(Default)]
pub struct Resources {
    /// The handle of each container and name.
    pub handles: HashMap<[Vec<u8>; 2], usize>,
    /// By handle: the name, and the module's variable once something has been assigned.
    pub entries: Vec<(String, Option<usize>)>,
    /// By subgraph: the variable that says whether it has run, or `None` if it ran at compile time.
    pub initializers: HashMap<usize, Option<usize>>,
    /// By handle: the variable that says whether any signature has assigned it.
    pub assigned: HashMap<usize, usize>,
}

/// What lasts for the legalization of one model.
pub struct Session<'g> {
    pub model: &'g Model<'g>,
    pub reference: Reference,
    pub learner: &'g Learner<'g>,
    /// What the outermost graph's present `WHILE` carries, once it has been written out for a round.
    pub carried: RefCell<Option<Vec<ValueId>>>,
    pub variables: RefCell<Vec<Variable>>,
    pub resources: RefCell<Resources>,
    /// The variable of each state, by subgraph, tensor index and the name that its operator gives it, if any.
    states: RefCell<HashMap<(usize, usize, &'static str), usize>>,
    pub lacking: Lacking,
    /// Legalizes the operators of a frame, which may call subgraphs in turn.
    walk: fn(&Frame) -> Result<()>,
    depth: Cell<usize>,
}

impl<'g> Session<'g> {
    pub fn new(
        model: &'g Model<'g>,
        reference: Reference,
        learner: &'g Learner<'g>,
        walk: fn(&Frame) -> Result<()>,
    ) -> Self {
        Self {
            model,
            reference,
            learner,
            carried: RefCell::default(),
            variables: RefCell::default(),
            resources: RefCell::default(),
            states: RefCell::default(),
            lacking: Lacking::default(),
            walk,
            depth: Cell::new(0),
        }
    }

    /// Adds a subgraph's operators to `graph`, which may be the caller's own or a region, and returns its outputs.
    pub fn call<'r>(
        &'r self,
        graph: &'r Emitter,
        subgraph: usize,
        inputs: &[Value<'r>],
    ) -> Result<Vec<Value<'r>>> {
        let frame = Frame::new(self, graph, subgraph)?;
        let (expected, given) = (frame.subgraph.inputs.len(), inputs.len());
        ensure!(expected == given, "subgraph {subgraph} has {expected} inputs, but is given {given}");
        let depth = self.depth.get();
        ensure!(depth < limits::MAX_NESTING, "subgraphs call each other more than {depth} deep");
        for (&tensor, &value) in frame.subgraph.inputs.iter().zip(inputs) {
            frame.bind(tensor, value);
        }
        let caller = graph.replace_origin(None);
        self.depth.set(depth + 1);
        let outcome = (self.walk)(&frame);
        self.depth.set(depth);
        graph.replace_origin(caller);
        let outputs =
            outcome.and_then(|()| frame.subgraph.outputs.iter().map(|&tensor| frame.read(tensor)).collect());
        outputs.map_err(|error| error.at(format!("subgraph {subgraph}")))
    }

    /// Whether the present operator is one of the entry point's own.
    pub fn is_outermost(&self) -> bool {
        self.depth.get() == 0
    }

    /// The type of an input or output. One that users cannot pass is noted, and a stand-in lets the walk go on.
    pub fn port_type(&self, element: ElementType, place: String) -> DType {
        let is_disguised = matches!(element, ElementType::Complex64 | ElementType::U64);
        if element.dtype().is_err() || is_disguised || element.bits() < Some(8) {
            self.lacking.note(format!("inputs and outputs of type {element}"), place);
        }
        element.dtype().unwrap_or(DType::U8)
    }
}

/// One call of a subgraph: the value that each of its tensors has so far.
pub struct Frame<'g> {
    pub session: &'g Session<'g>,
    pub graph: &'g Emitter,
    pub index: usize,
    pub subgraph: &'g Subgraph<'g>,
    values: RefCell<HashMap<usize, ValueId>>,
    /// A bit for each option of the present operator that has been read.
    pub options_read: Cell<u32>,
}

impl<'g> Frame<'g> {
    pub fn new(session: &'g Session<'g>, graph: &'g Emitter, index: usize) -> Result<Self> {
        let subgraphs = &session.model.subgraphs;
        let Some(subgraph) = subgraphs.get(index) else {
            invalid!("it refers to subgraph {index}, but there are {}", subgraphs.len());
        };
        Ok(Self { session, graph, index, subgraph, values: RefCell::default(), options_read: Cell::new(0) })
    }

    pub fn bind(&self, tensor: usize, value: Value) {
        self.values.borrow_mut().insert(tensor, value.id);
    }

    pub fn find(&self, index: usize) -> Option<Value<'g>> {
        self.values.borrow().get(&index).map(|&id| self.graph.value(id))
    }

    pub fn read(&self, index: usize) -> Result<Value<'g>> {
        if let Some(value) = self.find(index) {
            return Ok(value);
        }
        let tensor = &self.subgraph.tensors[index];
        if let Some(reason) = &tensor.unreadable {
            unsupported!("{reason}");
        }
        if tensor.is_variable {
            let read = Op::VariableRead { variable: self.state(index)?, ty: tensor.declared_type()? };
            return self.graph.op(read, &[]);
        }
        ensure!(
            tensor.is_constant() || tensor.sparsity.is_some() || tensor.shape.contains(&0),
            "tensor {index} ({tensor}) is not an input, a constant or the result of an earlier operator"
        );
        let value = tensor.load(self.graph)?;
        self.bind(index, value);
        Ok(value)
    }

    /// The index in the module of the variable that holds a state tensor. It starts as the real number 0.
    pub fn state(&self, index: usize) -> Result<usize> {
        let tensor = &self.subgraph.tensors[index];
        let ty = tensor.declared_type()?;
        let zero = tensor.quantization.zero_points.first().filter(|_| ty.dtype == DType::I8);
        self.variable((index, ""), ty, zero.copied().unwrap_or(0))
    }

    /// The variable of a tensor, or a `part` of the state of the operator that writes it. It starts as all `fill`.
    pub fn variable(&self, (index, part): (usize, &'static str), ty: TensorType, fill: i64) -> Result<usize> {
        let key = (self.index, index, part);
        if let Some(&variable) = self.session.states.borrow().get(&key) {
            return Ok(variable);
        }
        self.graph.reserve(&ty)?;
        let tensor = &self.subgraph.tensors[index].name;
        let name = if part.is_empty() { tensor.clone() } else { format!("{tensor}/{part}") };
        let initial = (fill != 0).then(|| tosac_ir::Tensor::splat(ty.clone(), fill));
        let mut variables = self.session.variables.borrow_mut();
        self.session.states.borrow_mut().insert(key, variables.len());
        variables.push(Variable { name, ty, initial, shared: false });
        Ok(variables.len() - 1)
    }
}
