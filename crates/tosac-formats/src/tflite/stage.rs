//! A model as a chain of graphs, where shapes depend on data.

use std::collections::{BTreeSet, HashMap};
use std::sync::{Mutex, PoisonError};

use tosac_ir::{FileBytes, Port, TensorType};
use tosac_legalize::{Budget, Cut, Data, Emitter, Stage, Staging};

use super::frame::{Frame, Session};
use super::legalize::{Ends, port, step, walk};
use super::ops::list::ListWrites;
use super::{Error, Model, Options, Result, ensure, invalid, unsupported};

/// One entry point of a file, which takes inputs of any shape.
pub struct EntryPoint {
    pub file: FileBytes,
    /// Each with the type that the options or the file give it.
    pub inputs: Vec<(Port, TensorType)>,
    pub outputs: Vec<Port>,
    options: Options,
    /// The subgraph's constants by tensor, as earlier stages have loaded them.
    constants: Mutex<HashMap<usize, tosac_ir::Tensor>>,
}

/// Where a stage takes up the walk.
#[derive(Clone)]
pub struct Rest {
    operator: usize,
    /// What the live tensors stand for, after the first. Any more are what a `WHILE` carries into its next round.
    tensors: Vec<usize>,
    is_between_rounds: bool,
}

impl EntryPoint {
    pub fn read(file: FileBytes, options: Options) -> Result<Self, Error> {
        let model = Model::read(&file)?;
        let (index, inputs, outputs) = model.entry_point(options.signature.as_deref())?;
        let (tensors, shapes) =
            (&model.subgraphs[index].tensors, model.input_shapes(index, &inputs, &options.shapes)?);
        let input = |((name, tensor), shape): ((String, usize), Vec<usize>)| {
            Ok((port(name, &tensors[tensor]), TensorType::new(tensors[tensor].element.dtype()?, shape)))
        };
        let inputs = inputs.into_iter().zip(shapes).map(input).collect::<Result<_>>()?;
        let outputs = outputs.into_iter().map(|(name, tensor)| port(name, &tensors[tensor])).collect();
        Ok(Self { file, inputs, outputs, options, constants: Mutex::default() })
    }

    fn open(&self) -> Result<(Model<'_>, usize, Ends, Ends)> {
        let model = Model::read(&self.file)?;
        let (index, inputs, outputs) = model.entry_point(self.options.signature.as_deref())?;
        Ok((model, index, inputs, outputs))
    }

    /// Checks the types of a run's inputs, each given by its name or its position, and gives its first cut.
    pub fn begin(&self, given: &[(String, Data<TensorType>)]) -> Result<Cut<Rest>, Error> {
        let (model, index, inputs, _) = self.open()?;
        let (mut positions, mut types) = (Vec::new(), Vec::new());
        for (name, data) in given {
            let Some(position) = model.input_position(index, &inputs, name) else {
                let names: Vec<&str> = inputs.iter().map(|(name, _)| name.as_str()).collect();
                invalid!("there is no input {name:?}; the inputs are {names:?}");
            };
            let dtype = self.inputs[position].1.dtype;
            let Data::Tensor(ty) = data else { invalid!("input {name:?} was not given a tensor") };
            ensure!(ty.dtype == dtype, "input {name:?} is of {dtype}, but was given {ty}");
            ensure!(!positions.contains(&position), "input {name:?} is given twice");
            positions.push(position);
            types.push(ty.clone());
        }
        if let Some(missing) = (0..inputs.len()).find(|position| !positions.contains(position)) {
            invalid!("input {:?} was given nothing", inputs[missing].0);
        }
        let tensors = positions.into_iter().map(|position| inputs[position].1).collect();
        Ok(Cut::first(Rest { operator: 0, tensors, is_between_rounds: false }, types))
    }

    /// As much of the model as can be compiled from `cut` on.
    pub fn stage(&self, cut: &Cut<Rest>) -> Result<Stage<Rest>, Error> {
        let ((model, index, inputs, outputs), rest) = (self.open()?, &cut.rest);
        let graph = Emitter::new(&Budget::for_file(model.file_size));
        let staging = Staging::new(&graph, cut)?;
        let session = Session::new(&model, self.options.reference, &staging.learner, walk);
        let (frame, live) = (Frame::new(&session, &graph, index)?, staging.live());
        let (subgraph, list_writes) = (frame.subgraph, ListWrites::find(frame.subgraph));
        for (end, (name, tensor)) in
            inputs.iter().map(|it| ("input", it)).chain(outputs.iter().map(|it| ("output", it)))
        {
            session.port_type(subgraph.tensors[*tensor].element, format!("{end} {name:?}"));
        }
        let constants = || self.constants.lock().unwrap_or_else(PoisonError::into_inner);
        constants().iter().for_each(|(&tensor, data)| frame.bind(tensor, graph.constant(data.clone())));
        let (named, carried) = live[1..].split_at(rest.tensors.len());
        rest.tensors.iter().zip(named).for_each(|(&tensor, &value)| frame.bind(tensor, value));
        session.carried.replace(rest.is_between_rounds.then(|| carried.iter().map(|it| it.id).collect()));

        let mut stop = None;
        for operator in rest.operator..subgraph.operators.len() {
            let outcome = step(&frame, &list_writes, operator);
            if staging.learner.has_stopped() {
                stop = Some(operator);
                break;
            }
            outcome.or_else(|error| session.lacking.report().and(Err(error)))?;
            staging.learner.settle();
            session.carried.take();
        }
        session.lacking.report()?;
        if !session.variables.borrow().is_empty() || !session.resources.borrow().entries.is_empty() {
            unsupported!("state that lasts between runs, where shapes may change");
        }
        let written = subgraph.operators.iter().flat_map(|it| &it.outputs).chain(&subgraph.inputs);
        let written: BTreeSet<usize> = written.copied().collect();
        let stored = (0..subgraph.tensors.len()).filter(|tensor| !written.contains(tensor));
        constants().extend(stored.filter_map(|tensor| Some((tensor, frame.find(tensor)?.data()?))));

        let Some(operator) = stop else {
            let read = |(name, tensor): &(String, usize)| {
                frame.read(*tensor).map(Data::Tensor).map_err(|error| error.at(format!("output {name:?}")))
            };
            return Ok(staging.finish(&outputs.iter().map(read).collect::<Result<Vec<_>>>()?));
        };
        let later = subgraph.operators[operator..].iter().chain(list_writes.waiting());
        let needed: BTreeSet<&usize> =
            later.flat_map(|it| it.inputs.iter().flatten()).chain(outputs.iter().map(|it| &it.1)).collect();
        let found = needed.into_iter().filter_map(|&tensor| Some((tensor, frame.find(tensor)?)));
        let ((tensors, named), carried): ((_, Vec<_>), _) = (found.unzip(), session.carried.take());
        let rest = Rest { operator, tensors, is_between_rounds: carried.is_some() };
        let carried = carried.into_iter().flatten().map(|id| graph.value(id));
        Ok(staging.stop(rest, &[live[0]].into_iter().chain(named).chain(carried).collect::<Vec<_>>()))
    }
}
