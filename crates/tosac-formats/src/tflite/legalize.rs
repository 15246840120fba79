//! Walks a model's subgraphs, legalizing each operator by its row of the table.

use std::cell::{Cell, RefCell};
use std::collections::HashMap;
use std::sync::Arc;

use tosac_ir::{DType, Module, Op, Origin, Port, TensorType, ValueId, Variable, limits};
use tosac_legalize::{Budget, Emitter, Lacking, Value};

use super::context::Context;
use super::ops::list::ListWrites;
use super::ops::resource::Resources;
use super::{
    ElementType, Error, Model, Options, Reference, Result, Subgraph, Tensor, ensure, invalid, table,
    unsupported,
};

/// Operators that one model may hold, counting those of a subgraph each time it is called.
const MAX_OPERATORS: usize = 1 << 18;

/// The inputs or outputs of the module: a name and a tensor index for each.
type Ends = Vec<(String, usize)>;

impl Model<'_> {
    /// The model as a graph. Shapes are inferred from the inputs', not read from the file.
    pub fn legalize(&self, options: &Options) -> Result<Module, Error> {
        let (index, inputs, mut outputs) = self.entry_point(options.signature.as_deref())?;
        let subgraph = &self.subgraphs[index];
        for &tensor in &options.extra_outputs {
            let count = subgraph.tensors.len();
            ensure!(tensor < count, "tensor {tensor} was asked for as an output, but there are {count}");
            outputs.push((subgraph.tensors[tensor].name.clone(), tensor));
        }
        let shapes = self.input_shapes(index, &inputs, &options.shapes)?;

        let session = Session::new(self, options.reference);
        let graph = Emitter::new(&session.budget);
        let frame = Frame::new(&session, &graph, index)?;
        for ((name, tensor), shape) in inputs.iter().zip(shapes) {
            let dtype = session.port_type(subgraph.tensors[*tensor].element, format!("input {name:?}"));
            let value = graph.input(TensorType::new(dtype, shape));
            frame.bind(*tensor, value.map_err(|error| error.at(format!("input {name:?}")))?);
        }
        let results = frame.run().and_then(|()| {
            let read = |(name, tensor): &(String, usize)| {
                session.port_type(subgraph.tensors[*tensor].element, format!("output {name:?}"));
                frame.read(*tensor).map_err(|error| error.at(format!("output {name:?}")))
            };
            outputs.iter().map(read).collect::<Result<Vec<_>>>()
        });
        session.lacking.report()?;

        let ports =
            |ends: Ends| ends.into_iter().map(|(name, index)| port(name, &subgraph.tensors[index])).collect();
        let module = Module {
            graph: graph.finish(&results?),
            inputs: ports(inputs),
            outputs: ports(outputs),
            variables: session.variables.take(),
        };
        module.verify()?;
        Ok(module)
    }

    pub(super) fn has_several_entry_points(&self) -> bool {
        self.signatures.iter().any(|signature| signature.subgraph > 0)
    }

    pub(super) fn entry_point(&self, key: Option<&str>) -> Result<(usize, Ends, Ends)> {
        let Some(key) = key else {
            let Subgraph { tensors, inputs, outputs, .. } = &self.subgraphs[0];
            let named =
                |ends: &[usize]| ends.iter().map(|&index| (tensors[index].name.clone(), index)).collect();
            return Ok((0, named(inputs), named(outputs)));
        };
        let Some(signature) = self.signatures.iter().find(|signature| signature.key == key) else {
            let keys: Vec<&str> = self.signatures.iter().map(|signature| signature.key.as_str()).collect();
            invalid!("the model has no signature {key:?}; its signatures are {keys:?}");
        };
        Ok((signature.subgraph, signature.inputs.clone(), signature.outputs.clone()))
    }

    pub(super) fn input_shapes(
        &self,
        index: usize,
        inputs: &Ends,
        wanted: &[(String, Vec<usize>)],
    ) -> Result<Vec<Vec<usize>>> {
        let tensors = &self.subgraphs[index].tensors;
        let mut shapes: Vec<_> = inputs.iter().map(|&(_, tensor)| tensors[tensor].shape.clone()).collect();
        for (name, shape) in wanted {
            let in_signature = |tensor: usize| {
                let signatures = self.signatures.iter().filter(|signature| signature.subgraph == index);
                signatures
                    .flat_map(|signature| &signature.inputs)
                    .any(|end| end.0 == *name && end.1 == tensor)
            };
            let position = (inputs.iter().position(|(own, _)| own == name))
                .or_else(|| {
                    inputs
                        .iter()
                        .position(|&(_, tensor)| tensors[tensor].name == *name || in_signature(tensor))
                })
                .or_else(|| name.parse().ok().filter(|&position| position < inputs.len()))
                .or((name.is_empty() && inputs.len() == 1).then_some(0));
            let Some(position) = position else {
                let names: Vec<&str> = inputs.iter().map(|(name, _)| name.as_str()).collect();
                invalid!("a shape was given for {name:?}, but the inputs are {names:?}");
            };
            shapes[position].clone_from(shape);
        }
        Ok(shapes)
    }
}

fn port(name: String, tensor: &Tensor) -> Port {
    let super::Quantization { scales, zero_points, axis, .. } = tensor.quantization.clone();
    Port {
        name,
        quantization: (!scales.is_empty()).then_some(tosac_ir::Quantization { scales, zero_points, axis }),
    }
}

/// What lasts for the legalization of one model.
pub struct Session<'g> {
    pub model: &'g Model<'g>,
    pub reference: Reference,
    pub budget: Budget,
    pub variables: RefCell<Vec<Variable>>,
    pub resources: RefCell<Resources>,
    /// The variable of each state tensor, by subgraph and tensor index.
    states: RefCell<HashMap<(usize, usize), usize>>,
    pub lacking: Lacking,
    depth: Cell<usize>,
    operators: Cell<usize>,
}

impl<'g> Session<'g> {
    fn new(model: &'g Model<'g>, reference: Reference) -> Self {
        Self {
            model,
            reference,
            budget: Budget::for_file(model.file_size),
            variables: RefCell::default(),
            resources: RefCell::default(),
            states: RefCell::default(),
            lacking: Lacking::default(),
            depth: Cell::new(0),
            operators: Cell::new(0),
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
        let outcome = frame.run();
        self.depth.set(depth);
        graph.replace_origin(caller);
        let outputs =
            outcome.and_then(|()| frame.subgraph.outputs.iter().map(|&tensor| frame.read(tensor)).collect());
        outputs.map_err(|error| error.at(format!("subgraph {subgraph}")))
    }

    pub fn count_operator(&self) -> Result<()> {
        self.operators.set(self.operators.get() + 1);
        ensure!(self.operators.get() <= MAX_OPERATORS, "the limit is {MAX_OPERATORS} operators");
        Ok(())
    }

    /// The type of an input or output. One that users cannot pass is noted, and a stand-in lets the walk go on.
    fn port_type(&self, element: ElementType, place: String) -> DType {
        if element.dtype().is_err() || element == ElementType::Complex64 || element.bits() < Some(8) {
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
    fn new(session: &'g Session<'g>, graph: &'g Emitter, index: usize) -> Result<Self> {
        let subgraphs = &session.model.subgraphs;
        let Some(subgraph) = subgraphs.get(index) else {
            invalid!("it refers to subgraph {index}, but there are {}", subgraphs.len());
        };
        Ok(Self { session, graph, index, subgraph, values: RefCell::default(), options_read: Cell::new(0) })
    }

    pub fn bind(&self, tensor: usize, value: Value) {
        self.values.borrow_mut().insert(tensor, value.id);
    }

    pub fn read(&self, index: usize) -> Result<Value<'g>> {
        if let Some(&id) = self.values.borrow().get(&index) {
            return Ok(self.graph.value(id));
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
        if let Some(&variable) = self.session.states.borrow().get(&(self.index, index)) {
            return Ok(variable);
        }
        let tensor = &self.subgraph.tensors[index];
        let ty = tensor.declared_type()?;
        self.graph.reserve(&ty)?;
        let zero =
            tensor.quantization.zero_points.first().filter(|&&zero| zero != 0 && ty.dtype == DType::I8);
        let initial = zero.map(|&zero| tosac_ir::Tensor::splat(ty.clone(), zero));
        let mut variables = self.session.variables.borrow_mut();
        self.session.states.borrow_mut().insert((self.index, index), variables.len());
        variables.push(Variable { name: tensor.name.clone(), ty, initial, shared: false });
        Ok(variables.len() - 1)
    }

    fn run(&self) -> Result<()> {
        let (session, list_writes) = (self.session, ListWrites::find(self.subgraph));
        for (index, operator) in self.subgraph.operators.iter().enumerate() {
            session.count_operator()?;
            let name = operator.outputs.first().map(|&tensor| self.subgraph.tensors[tensor].name.clone());
            let origin =
                Arc::new(Origin { index, operator: operator.name.clone(), name: name.unwrap_or_default() });
            self.graph.replace_origin(Some(origin.clone()));

            let cx = Context { frame: self, graph: self.graph, operator };
            let Err(error) =
                list_writes.lower(cx).and_then(|done| if done { Ok(()) } else { self.lower(cx) })
            else {
                continue;
            };
            let place = match self.index {
                0 => format!("operator {index}"),
                subgraph => format!("operator {index} of subgraph {subgraph}"),
            };
            let label =
                if operator.is_custom { format!("{:?}", operator.name) } else { operator.name.clone() };
            for reason in error.unsupported() {
                session.lacking.note(format!("{label}: {reason}"), place.clone());
            }
            // Once something is missing, other errors may only follow from the stand-ins below.
            if session.lacking.is_empty() {
                return Err(error.at(origin));
            }
            for &tensor in &operator.outputs {
                if let Ok(stand_in) =
                    self.subgraph.tensors[tensor].declared_type().and_then(|ty| self.graph.input(ty))
                {
                    self.bind(tensor, stand_in);
                }
            }
        }
        Ok(())
    }

    pub fn lower(&self, cx: Context) -> Result<()> {
        self.options_read.set(0);
        let results = table::lower(cx)?;
        if let Some(option) = cx.operator.options.first_unread(self.options_read.get())? {
            unsupported!("{option}");
        }
        let (made, listed) = (results.len(), cx.operator.outputs.len());
        ensure!(made == listed, "it lists {listed} outputs; expected {made}");
        for (&index, value) in cx.operator.outputs.iter().zip(results) {
            let (tensor, dtype) = (&self.subgraph.tensors[index], value.dtype());
            ensure!(tensor.element.dtype()? == dtype, "its result is {dtype}, but its output is {tensor}");
            self.bind(index, value);
        }
        Ok(())
    }
}
