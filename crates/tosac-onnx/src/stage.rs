//! A model as one graph for given shapes, or as a chain of graphs where shapes depend on data.
//!
//! The walk stops at an operator that needs to know a value, such as the count of `NonZero`. All that is still
//! needed becomes an output of the graph so far. Once that has run, the walk starts again at the same operator, with
//! the answer as a constant.
//!
//! The stages of one run share a list of tensors: the run's number, the inputs, and then each stage's outputs.

use std::collections::{BTreeSet, HashMap};

use tosac_ir::{DType, Module, Op, Tensor, TensorType, ValueId, Variable};
use tosac_legalize::{Budget, Emitter, Value};

use crate::item::{Data, Item, Passing, Slot};
use crate::walk::{Frame, Session};
use crate::{Container, Element, Model, Port, Result, ensure, invalid, unsupported};

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Options {
    /// Shapes of inputs. An input is given by its name or its position (`"0"`); a model's only input also by `""`.
    pub shapes: Vec<(String, Vec<usize>)>,
    /// Chooses the numbers of random operators.
    pub seed: u64,
}

/// Where a stage begins.
#[derive(Clone)]
pub struct Cut {
    node: usize,
    live: Vec<(String, Item<Slot>)>,
    /// The types in the run's list so far.
    types: Vec<TensorType>,
    /// What the first operator has asked so far.
    answers: Vec<Tensor>,
    draws: u64,
    seed: u64,
}

pub struct Stage {
    /// `None` if there is nothing to compute. Its outputs join the run's list.
    pub module: Option<Module>,
    /// The module's inputs, as positions in the run's list.
    pub reads: Vec<usize>,
    pub end: End,
}

pub enum End {
    /// One for each output of the model.
    Outputs(Vec<Data<Slot>>),
    Question(Question),
}

pub struct Question {
    /// The tensor of the run's list whose elements decide the next stage.
    pub position: usize,
    rest: Cut,
}

impl Question {
    pub fn answer(&self, answer: &Tensor) -> Cut {
        let (mut cut, mut is_named) = (self.rest.clone(), false);
        // A new constant could make the operator skip a question whose answer is already on its list.
        if cut.answers.is_empty() {
            for (_, item) in &mut cut.live {
                *item = item.map(|slot| match slot {
                    Slot::Passed(position) if *position == self.position => {
                        is_named = true;
                        Slot::Constant(answer.clone())
                    }
                    other => other.clone(),
                });
            }
        }
        if !is_named {
            cut.answers.push(answer.clone());
        }
        cut
    }
}

const RUN_NUMBER: TensorType = TensorType { dtype: DType::U32, shape: Vec::new() };

fn check_input(port: &Port, given: &Data<TensorType>) -> Result<()> {
    let kind = match given {
        Data::Tensor(_) if port.container != Container::Tensor => "a tensor",
        Data::Sequence(_) if port.container != Container::Sequence => "a sequence",
        Data::Absent if !port.is_optional => "nothing",
        _ => "",
    };
    ensure!(kind.is_empty(), "input {port} was given {kind}");
    for ty in given.tensors() {
        let fits = port.container == Container::Sequence || port.allows(&ty.shape);
        ensure!(fits && ty.dtype == port.element.dtype()?, "input {port} was given {ty}");
    }
    Ok(())
}

/// An output, which must be of the type that the file declares.
fn output<'g>(frame: &Frame<'g>, port: &Port) -> Result<Data<Value<'g>>> {
    let data = frame.read(&port.name)?.data().map_err(|error| error.at(format!("output {port}")))?;
    for value in data.tensors() {
        let fits = port.element == Element::UNDEFINED || port.element.dtype()? == value.dtype();
        ensure!(fits, "output {port} is computed as {}", value.ty());
    }
    Ok(data)
}

/// With one graph for all runs.
impl Model {
    /// Each input's shape: the one that is asked for, or the file's usual one.
    fn input_types(&self, wanted: &[(String, Vec<usize>)]) -> Result<Vec<TensorType>> {
        let ports: Vec<&Port> = self.inputs().collect();
        let mut shapes: Vec<_> = ports.iter().map(|port| port.usual_shape()).collect();
        for (name, shape) in wanted {
            let position = (ports.iter().position(|port| port.name == *name))
                .or_else(|| name.parse().ok().filter(|&position| position < ports.len()))
                .or((name.is_empty() && ports.len() == 1).then_some(0));
            let Some(position) = position else {
                let names: Vec<&str> = ports.iter().map(|port| port.name.as_str()).collect();
                invalid!("a shape was given for {name:?}, but the inputs are {names:?}");
            };
            shapes[position] = Some(shape.clone());
        }
        let open = ports.iter().zip(&shapes).filter(|(_, shape)| shape.is_none());
        let open: Vec<String> = open.map(|(port, _)| port.to_string()).collect();
        ensure!(open.is_empty(), "a shape must be given for {}", open.join(", "));
        let ty = |(port, shape): (&Port, Vec<usize>)| {
            let ty = TensorType::new(port.element.dtype()?, shape);
            check_input(port, &Data::Tensor(ty.clone())).map(|()| ty)
        };
        ports.into_iter().zip(shapes.into_iter().flatten()).map(ty).collect()
    }

    /// The model as one graph. An extent that depends on data is refused.
    pub fn legalize(&self, options: &Options) -> Result<Module> {
        let graph = Emitter::new(&Budget::for_file(self.bytes));
        let run_number = graph.op(Op::VariableRead { variable: 0, ty: RUN_NUMBER }, &[])?;
        let session = Session::new(self, run_number, options.seed);
        let frame = Frame::new(&session);
        self.survey(&session.lacking);
        for port in self.inputs().chain(self.outputs()).filter(|port| port.container == Container::Sequence) {
            let thing = "sequences as inputs or outputs, where shapes must be fixed";
            session.lacking.note(thing.to_owned(), format!("{:?}", port.name));
        }
        let types =
            self.input_types(&options.shapes).or_else(|error| session.lacking.report().and(Err(error)))?;
        frame.bind_constants(&self.graph);
        for (port, ty) in self.inputs().zip(types) {
            frame.bind(
                &port.name,
                &graph.input(ty).map_err(|error| error.at(format!("input {port}")))?.into(),
            );
        }
        let walked =
            self.graph.nodes.iter().enumerate().try_for_each(|(index, node)| frame.step(index, node));
        session.lacking.report().and(walked)?;

        let tensor = |port: &Port| match output(&frame, port)? {
            Data::Tensor(value) => Ok(value),
            _ => unsupported!("output {:?}, which is not a tensor, where shapes must be fixed", port.name),
        };
        let results = self.outputs().iter().map(tensor).collect::<Result<Vec<_>>>()?;
        let mut variables = Vec::new();
        if session.draws.get() > 0 {
            graph.push(Op::VariableWrite { variable: 0 }, &[run_number.plus(1)?])?;
            variables.push(Variable {
                name: "run number".to_owned(),
                ty: RUN_NUMBER,
                initial: None,
                shared: false,
            });
        }
        let named = |port: &Port| tosac_ir::Port::new(&port.name);
        let (inputs, outputs) =
            (self.inputs().map(named).collect(), self.outputs().iter().map(named).collect());
        Ok(Module { graph: graph.finish(&results), inputs, outputs, variables })
    }
}

/// With a chain of graphs for each run.
impl Model {
    /// Checks the types of a run's inputs, and gives its first cut. Their tensors follow the run's number, a
    /// `u32` of rank 0, on the run's list.
    pub fn begin(&self, inputs: &[(String, Data<TensorType>)], seed: u64) -> Result<Cut> {
        let (mut live, mut types) = (Vec::new(), vec![RUN_NUMBER]);
        for (name, given) in inputs {
            let Some(port) = self.graph.inputs.iter().find(|port| port.name == *name) else {
                let names: Vec<&str> = self.inputs().map(|port| port.name.as_str()).collect();
                invalid!("there is no input {name:?}; the inputs are {names:?}");
            };
            ensure!(live.iter().all(|(known, _)| known != name), "input {name:?} is given twice");
            check_input(port, given)?;
            let slots = given.map(|ty| {
                types.push(ty.clone());
                Slot::Passed(types.len() - 1)
            });
            live.push((name.clone(), Item::Data(slots)));
        }
        for port in self.inputs().filter(|port| inputs.iter().all(|(name, _)| *name != port.name)) {
            check_input(port, &Data::Absent)?;
            live.push((port.name.clone(), Item::ABSENT));
        }
        Ok(Cut { node: 0, live, types, answers: Vec::new(), draws: 0, seed })
    }

    /// As much of the model as can be compiled from `cut` on.
    pub fn stage(&self, cut: &Cut) -> Result<Stage> {
        let graph = Emitter::new(&Budget::for_file(self.bytes));
        let mut entrance = Entrance { graph: &graph, cut, reads: Vec::new(), values: HashMap::new() };
        let session = Session::new(self, entrance.enter(&Slot::Passed(0))?, cut.seed);
        let frame = Frame::new(&session);
        if cut.node == 0 {
            self.survey(&session.lacking);
        }
        frame.bind_constants(&self.graph);
        for (name, item) in &cut.live {
            let mut failure = Ok(());
            let entered = item.map(|slot| {
                entrance
                    .enter(slot)
                    .map_err(|error| failure = Err(error))
                    .unwrap_or(graph.value(session.run_number))
            });
            failure.map_err(|error| error.at(format!("input {name:?}")))?;
            frame.bind(name, &entered);
        }
        session.draws.set(cut.draws);
        let (mut answers, mut stop) = (cut.answers.clone(), None);
        for (index, node) in self.graph.nodes.iter().enumerate().skip(cut.node) {
            let draws = session.draws.get();
            session.answers.replace(Some(answers.clone().into()));
            let outcome = frame.step(index, node);
            if let Some(question) = session.question.get() {
                stop = Some((index, draws, graph.value(question)));
                break;
            }
            outcome.or_else(|error| session.lacking.report().and(Err(error)))?;
            answers.clear();
        }
        session.lacking.report()?;

        let mut exit = Exit { entrance, outputs: Passing::default() };
        let Some((node, draws, asked)) = stop else {
            let outputs =
                self.outputs().iter().map(|port| output(&frame, port)).collect::<Result<Vec<_>>>()?;
            let end = End::Outputs(outputs.iter().map(|data| data.map(|&value| exit.slot(value))).collect());
            return exit.finish(end);
        };
        // What the stage was given is known before it runs, so nothing need be cut.
        if let Some(position) = exit.entrance.position(asked).filter(|_| cut.answers.is_empty()) {
            let end = End::Question(Question { position, rest: cut.clone() });
            return Ok(Stage { module: None, reads: Vec::new(), end });
        }
        let read_later = self.graph.nodes[node..].iter().flat_map(|node| node.reads());
        let names: BTreeSet<&String> =
            read_later.chain(self.outputs().iter().map(|port| &port.name)).collect();
        let keep = |name: &String| Some((name.clone(), frame.find(name)?.map(|&value| exit.slot(value))));
        let live = names.into_iter().filter_map(keep).collect();
        let Slot::Passed(position) = exit.slot(asked) else { unreachable!("a constant is not asked for") };
        let types =
            cut.types.iter().cloned().chain(exit.outputs.values.iter().map(|value| value.ty())).collect();
        exit.finish(End::Question(Question {
            position,
            rest: Cut { node, live, types, answers, draws, seed: cut.seed },
        }))
    }
}

/// Makes inputs of a stage from tensors of the run's list.
struct Entrance<'g> {
    graph: &'g Emitter,
    cut: &'g Cut,
    reads: Vec<(usize, ValueId)>,
    values: HashMap<usize, Value<'g>>,
}

impl<'g> Entrance<'g> {
    fn enter(&mut self, slot: &Slot) -> Result<Value<'g>> {
        let &Slot::Passed(position) = slot else { return Ok(slot.enter(self.graph, &[])) };
        if !self.values.contains_key(&position) {
            let value = self.graph.input(self.cut.types[position].clone())?;
            self.reads.push((position, value.id));
            self.values.insert(position, value);
        }
        Ok(self.values[&position])
    }

    fn position(&self, value: Value) -> Option<usize> {
        self.reads.iter().find(|(_, id)| *id == value.id).map(|&(position, _)| position)
    }
}

/// Puts values of a stage on the run's list, unless they came from there.
struct Exit<'g> {
    entrance: Entrance<'g>,
    outputs: Passing<'g>,
}

impl<'g> Exit<'g> {
    fn slot(&mut self, value: Value<'g>) -> Slot {
        match self.entrance.position(value) {
            Some(position) => Slot::Passed(position),
            None => match self.outputs.slot(value) {
                Slot::Passed(output) => Slot::Passed(self.entrance.cut.types.len() + output),
                constant => constant,
            },
        }
    }

    fn finish(self, end: End) -> Result<Stage> {
        let graph = self.entrance.graph.finish(&self.outputs.values);
        let module = (!graph.nodes().is_empty()).then(|| Module::new(graph));
        Ok(Stage { module, reads: self.entrance.reads.iter().map(|&(position, _)| position).collect(), end })
    }
}
