//! Walks a model's subgraphs, legalizing each operator by its row of the table.

use std::sync::Arc;

use tosac_ir::{Module, Origin, Port, TensorType};
use tosac_legalize::{Budget, Emitter, Learner};

use super::context::Context;
use super::frame::{Frame, Session};
use super::ops::list::ListWrites;
use super::{Error, Model, Options, Result, Subgraph, Tensor, ensure, invalid, table, unsupported};

/// The inputs or outputs of the module: a name and a tensor index for each.
pub(super) type Ends = Vec<(String, usize)>;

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

        let (graph, learner) = (Emitter::new(&Budget::for_file(self.file_size)), Learner::default());
        let session = Session::new(self, options.reference, &learner, walk);
        let frame = Frame::new(&session, &graph, index)?;
        for ((name, tensor), shape) in inputs.iter().zip(shapes) {
            let dtype = session.port_type(subgraph.tensors[*tensor].element, format!("input {name:?}"));
            let value = graph.input(TensorType::new(dtype, shape));
            frame.bind(*tensor, value.map_err(|error| error.at(format!("input {name:?}")))?);
        }
        let results = walk(&frame).and_then(|()| {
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

    /// The subgraph that a signature runs, with the name and the tensor of each input and of each output.
    pub fn entry_point(&self, key: Option<&str>) -> Result<(usize, Ends, Ends)> {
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

    /// The input that `name` stands for: see [`Options::shapes`].
    pub(super) fn input_position(&self, index: usize, inputs: &Ends, name: &str) -> Option<usize> {
        let in_signature = |tensor: usize| {
            let signatures = self.signatures.iter().filter(|signature| signature.subgraph == index);
            signatures.flat_map(|signature| &signature.inputs).any(|end| end.0 == name && end.1 == tensor)
        };
        let is_called =
            |tensor: usize| self.subgraphs[index].tensors[tensor].name == name || in_signature(tensor);
        (inputs.iter().position(|(own, _)| own == name))
            .or_else(|| inputs.iter().position(|&(_, tensor)| is_called(tensor)))
            .or_else(|| name.parse().ok().filter(|&position| position < inputs.len()))
            .or((name.is_empty() && inputs.len() == 1).then_some(0))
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
            let Some(position) = self.input_position(index, inputs, name) else {
                let names: Vec<&str> = inputs.iter().map(|(name, _)| name.as_str()).collect();
                invalid!("a shape was given for {name:?}, but the inputs are {names:?}");
            };
            shapes[position].clone_from(shape);
        }
        Ok(shapes)
    }
}

pub(super) fn port(name: String, tensor: &Tensor) -> Port {
    let super::Quantization { scales, zero_points, axis, .. } = tensor.quantization.clone();
    Port {
        name,
        quantization: (!scales.is_empty()).then_some(tosac_ir::Quantization { scales, zero_points, axis }),
    }
}

/// Legalizes each operator of a subgraph.
pub(super) fn walk(frame: &Frame) -> Result<()> {
    let list_writes = ListWrites::find(frame.subgraph);
    (0..frame.subgraph.operators.len()).try_for_each(|index| step(frame, &list_writes, index))
}

/// Legalizes one operator. What it lacks is noted, and its results are then stand-ins.
pub(super) fn step<'g>(frame: &'g Frame<'g>, list_writes: &ListWrites<'g>, index: usize) -> Result<()> {
    let (session, operator) = (frame.session, &frame.subgraph.operators[index]);
    frame.graph.count_operator()?;
    let name = operator.outputs.first().map(|&tensor| frame.subgraph.tensors[tensor].name.clone());
    let origin = Arc::new(Origin { index, operator: operator.name.clone(), name: name.unwrap_or_default() });
    frame.graph.replace_origin(Some(origin.clone()));

    let cx = Context { frame, graph: frame.graph, operator };
    let Err(error) = list_writes.lower(cx, lower).and_then(|done| if done { Ok(()) } else { lower(cx) })
    else {
        return Ok(());
    };
    let place = match frame.index {
        0 => format!("operator {index}"),
        subgraph => format!("operator {index} of subgraph {subgraph}"),
    };
    let label = if operator.is_custom { format!("{:?}", operator.name) } else { operator.name.clone() };
    for reason in error.unsupported() {
        session.lacking.note(format!("{label}: {reason}"), place.clone());
    }
    // Once something is missing, other errors may only follow from the stand-ins below.
    if session.lacking.is_empty() || session.learner.has_stopped() {
        return Err(error.at(origin));
    }
    for &tensor in &operator.outputs {
        if let Ok(stand_in) =
            frame.subgraph.tensors[tensor].declared_type().and_then(|ty| frame.graph.input(ty))
        {
            frame.bind(tensor, stand_in);
        }
    }
    Ok(())
}

/// Legalizes one operator by its row of the table, and binds its outputs.
fn lower(cx: Context) -> Result<()> {
    let frame = cx.frame;
    frame.options_read.set(0);
    let results = table::lower(cx)?;
    if let Some(option) = cx.operator.options.first_unread(frame.options_read.get())? {
        unsupported!("{option}");
    }
    let (made, listed) = (results.len(), cx.operator.outputs.len());
    ensure!(made == listed, "it lists {listed} outputs; expected {made}");
    for (&index, value) in cx.operator.outputs.iter().zip(results) {
        let (tensor, dtype) = (&frame.subgraph.tensors[index], value.dtype());
        ensure!(tensor.element.dtype()? == dtype, "its result is {dtype}, but its output is {tensor}");
        frame.bind(index, value);
    }
    Ok(())
}
