//! A model as one graph for given shapes, or as a chain of graphs where shapes depend on data.

use std::collections::BTreeSet;

use tosac_ir::{Module, Op, TensorType, Variable};
use tosac_legalize::{Budget, Cut, Data, Emitter, Learner, RUN_NUMBER, Stage, Staging, Value};

use crate::item::Item;
use crate::walk::{Frame, Progress, Session};
use crate::{Container, Element, Model, Port, Result, ensure, invalid, unsupported};

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Options {
    /// Shapes of inputs. An input is given by its name or its position (`"0"`); a model's only input also by `""`.
    pub shapes: Vec<(String, Vec<usize>)>,
    /// Chooses the numbers of random operators.
    pub seed: u64,
}

/// Where a stage takes up the walk.
#[derive(Clone)]
pub struct Rest {
    node: usize,
    /// What each name stands for, by position among the live tensors. The first of those is the run's number.
    names: Vec<(String, Item<usize>)>,
    progress: Option<Progress<usize>>,
    draws: u64,
    seed: u64,
}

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
        ty.check().map_err(|error| error.context(format!("input {port}")))?;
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
        let learner = Learner::default();
        let session = Session::new(self, run_number, options.seed, &learner);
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
    /// Checks the types of a run's inputs, and gives its first cut.
    pub fn begin(&self, inputs: &[(String, Data<TensorType>)], seed: u64) -> Result<Cut<Rest>> {
        let (mut live, mut types) = (Vec::new(), Vec::new());
        for (name, given) in inputs {
            let Some(port) = self.graph.inputs.iter().find(|port| port.name == *name) else {
                let names: Vec<&str> = self.inputs().map(|port| port.name.as_str()).collect();
                invalid!("there is no input {name:?}; the inputs are {names:?}");
            };
            ensure!(live.iter().all(|(known, _)| known != name), "input {name:?} is given twice");
            check_input(port, given)?;
            let slots = given.map(|ty| {
                types.push(ty.clone());
                types.len()
            });
            live.push((name.clone(), Item::Data(slots)));
        }
        for port in self.inputs().filter(|port| inputs.iter().all(|(name, _)| *name != port.name)) {
            check_input(port, &Data::Absent)?;
            live.push((port.name.clone(), Item::ABSENT));
        }
        Ok(Cut::first(Rest { node: 0, names: live, progress: None, draws: 0, seed }, types))
    }

    /// As much of the model as can be compiled from `cut` on.
    pub fn stage(&self, cut: &Cut<Rest>) -> Result<Stage<Rest>> {
        let (graph, rest) = (Emitter::new(&Budget::for_file(self.bytes)), &cut.rest);
        let staging = Staging::new(&graph, cut)?;
        let mut live = staging.live();
        let session = Session::new(self, live[0], rest.seed, &staging.learner);
        let frame = Frame::new(&session);
        if rest.node == 0 {
            self.survey(&session.lacking);
        }
        frame.bind_constants(&self.graph);
        rest.names.iter().for_each(|(name, item)| frame.bind(name, &item.map(|&at| live[at])));
        session.draws.set(rest.draws);
        session.progress.replace(rest.progress.as_ref().map(|it| it.map(|&at| live[at].id)));
        for (index, node) in self.graph.nodes.iter().enumerate().skip(rest.node) {
            let (draws, outcome) = (session.draws.get(), frame.step(index, node));
            if staging.learner.has_stopped() {
                session.lacking.report()?;
                let read_later = self.graph.nodes[index..].iter().flat_map(|node| node.reads());
                let names: BTreeSet<&String> =
                    read_later.chain(self.outputs().iter().map(|port| &port.name)).collect();
                live.truncate(1);
                let mut keep = |value| {
                    live.push(value);
                    live.len() - 1
                };
                let named = |name: &String| Some((name.clone(), frame.find(name)?.map(|&value| keep(value))));
                let names = names.into_iter().filter_map(named).collect();
                let progress = session.progress.take().map(|it| it.map(|&id| keep(graph.value(id))));
                return Ok(staging.stop(Rest { node: index, names, progress, draws, seed: rest.seed }, &live));
            }
            outcome.or_else(|error| session.lacking.report().and(Err(error)))?;
            staging.learner.settle();
            session.progress.take();
        }
        session.lacking.report()?;
        let outputs = self.outputs().iter().map(|port| output(&frame, port)).collect::<Result<Vec<_>>>()?;
        Ok(staging.finish(&outputs))
    }
}
