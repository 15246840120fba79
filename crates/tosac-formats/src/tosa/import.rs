//! From what a file says to a module, checking each operator against the IR's rules and against TOSA's.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use tosac_ir::{
    Attribute, Builder, DType, Error, Graph, Module, Op, Origin, Port, Result, Tensor, TensorType, ValueId,
    Variable, bail, ensure,
};

use super::program::{Block, Declared, Named, Operation, Program};
use super::{Options, schema, strict};

pub fn import(program: &Program, options: &Options) -> Result<Module> {
    refuse_unknown(&program.main)?;
    for Variable { name, ty, .. } in &program.variables {
        strict::tensor(ty).map_err(|error| error.context(format!("variable {name:?}")))?;
    }
    let types = input_types(program, options)?;
    let resized = program.main.inputs.iter().zip(&types).any(|(input, ty)| !input.ty.admits_shape(&ty.shape));
    let importer = Importer { variables: &program.variables, resized };

    let mut scope = Scope::default();
    for ((input, ty), name) in program.main.inputs.iter().zip(types).zip(&program.input_names) {
        strict::tensor(&ty.with_dtype(ty.dtype.to_signed()))
            .map_err(|error| error.context(format!("input {name:?}")))?;
        let value = scope.builder.input(ty)?;
        scope.define(&input.name, value)?;
    }
    let outputs = importer.body(&program.main, &mut scope)?;
    ensure!(!outputs.is_empty() || !program.variables.is_empty(), "the graph has no outputs");
    let stated = program.outputs.len();
    ensure!(outputs.len() == stated, "the function returns {} values, but declares {stated}", outputs.len());
    for (output, &value) in program.outputs.iter().zip(&outputs) {
        let what = format!("output {:?}", output.name);
        importer.agree(&what, &output.ty, scope.builder.ty(value))?;
        ensure!(output.ty.dtype != DType::Shape, "{what} is a shape; outputs must be tensors");
    }

    let port =
        |name: &String, ty: &Declared| Port { name: name.clone(), quantization: ty.quantization.clone() };
    let module = Module {
        graph: scope.builder.finish(&outputs),
        inputs: program
            .input_names
            .iter()
            .zip(&program.main.inputs)
            .map(|(name, input)| port(name, &input.ty))
            .collect(),
        outputs: program.outputs.iter().map(|output| port(&output.name, &output.ty)).collect(),
        variables: program.variables.clone(),
    };
    module.verify()?;
    Ok(module)
}

/// Lists every operator that is not TOSA 1.0's, all at once.
fn refuse_unknown(main: &Block) -> Result<()> {
    let (mut unknown, mut blocks) = (BTreeMap::<&str, usize>::new(), vec![main]);
    while let Some(block) = blocks.pop() {
        for operation in &block.operations {
            if !schema::OPERATORS.contains(&operation.operator.as_str()) {
                *unknown.entry(&operation.operator).or_default() += 1;
            }
            blocks.extend(&operation.regions);
        }
    }
    let lines: Vec<String> = unknown.iter().map(|(name, count)| format!("\n  {name} ({count})")).collect();
    ensure!(lines.is_empty(), "these operators have no definition in TOSA 1.0:{}", lines.concat());
    Ok(())
}

fn input_types(program: &Program, options: &Options) -> Result<Vec<TensorType>> {
    let names = &program.input_names;
    let mut chosen = vec![None; names.len()];
    for (key, shape) in &options.shapes {
        let position = names.iter().position(|name| name == key).or_else(|| key.parse().ok());
        let position = position.or((key.is_empty() && names.len() == 1).then_some(0));
        let Some(slot) = position.and_then(|position| chosen.get_mut(position)) else {
            bail!("a shape is given for {key:?}, but the inputs are {names:?}");
        };
        *slot = Some(shape.clone());
    }
    let ty = |((input, name), chosen): ((&Named, &String), Option<Vec<usize>>)| {
        let batch_of_one = |(axis, extent): (usize, &Option<usize>)| extent.or((axis == 0).then_some(1));
        let stated =
            input.ty.shape.as_ref().and_then(|shape| shape.iter().enumerate().map(batch_of_one).collect());
        let Some(shape) = chosen.or(stated) else {
            bail!("input {name:?} is {}; give it a shape with --shape", input.ty);
        };
        Ok(TensorType::new(input.ty.dtype, shape))
    };
    program.main.inputs.iter().zip(names).zip(chosen).map(ty).collect()
}

/// A graph under construction, and the values that its block has defined so far.
#[derive(Default)]
struct Scope<'a> {
    builder: Builder,
    values: HashMap<&'a str, ValueId>,
}

impl<'a> Scope<'a> {
    fn define(&mut self, name: &'a str, value: ValueId) -> Result<()> {
        ensure!(self.values.insert(name, value).is_none(), "{name:?} is defined twice");
        Ok(())
    }

    fn get(&self, name: &str) -> Result<ValueId> {
        self.values
            .get(name)
            .copied()
            .ok_or_else(|| Error::new(format!("{name:?} is used, but nothing defines it")))
    }

    fn all(&self, names: &[String]) -> Result<Vec<ValueId>> {
        names.iter().map(|name| self.get(name)).collect()
    }
}

struct Importer<'a> {
    variables: &'a [Variable],
    /// Whether an input was given another shape than the file's, so that the file's other shapes are void.
    resized: bool,
}

impl Importer<'_> {
    fn agree(&self, what: &str, stated: &Declared, found: &TensorType) -> Result<()> {
        let fits = stated.dtype == found.dtype && (self.resized || stated.admits_shape(&found.shape));
        ensure!(fits, "{what} is declared as {stated}, but is {found}");
        Ok(())
    }

    fn body<'a>(&self, block: &'a Block, scope: &mut Scope<'a>) -> Result<Vec<ValueId>> {
        for operation in &block.operations {
            let (index, name) = (operation.index, operation.label.clone());
            let origin = Arc::new(Origin { index, operator: operation.operator.to_uppercase(), name });
            scope.builder.set_origin(Some(Arc::clone(&origin)));
            self.operation(operation, scope).map_err(|error| match operation.line {
                Some(line) => error.context(format!("line {line}")),
                None => error.context(origin),
            })?;
        }
        scope.all(&block.outputs)
    }

    fn operation<'a>(&self, operation: &'a Operation, scope: &mut Scope<'a>) -> Result<()> {
        let name = operation.operator.as_str();
        let mut operands = scope.all(&operation.operands)?;
        let mut attributes = operation.attributes.clone();
        let implied = |key: &str| -> Result<(String, Attribute)> {
            let [result] = &operation.results[..] else {
                bail!("{name} has {} results; expected 1", operation.results.len())
            };
            Ok((key.into(), Attribute::Word(result.ty.dtype.to_signed().name().into())))
        };
        let mut passed_through = 0;
        match name {
            "cast" | "rescale" => attributes.push(implied("to")?),
            "matmul" => attributes.push(implied("acc_type")?),
            "variable_read" => {
                let Some((_, Attribute::Number(index))) = attributes.first() else {
                    bail!("no variable is named")
                };
                attributes
                    .push(("ty".into(), Attribute::Type(self.variables[index.as_int() as usize].ty.clone())));
            }
            "reshape" | "slice" => resolve_open_extents(name, &mut scope.builder, &mut operands),
            "cond_if" | "while_loop" => {
                passed_through = self.regions(operation, scope, &mut operands, &mut attributes)?
            }
            _ => ensure!(operation.regions.is_empty(), "{name} takes no regions"),
        }
        let op = Op::from_attributes(name, attributes)?;

        // TOSA's integers have no sign; converters mark the tensors that a rescale reads or writes as unsigned.
        if let Op::Rescale { input_unsigned, .. } = op {
            for (position, operand) in operands.iter_mut().enumerate() {
                let dtype = scope.builder.ty(*operand).dtype;
                let is_marked = input_unsigned || position > 0 || dtype == dtype.to_signed();
                ensure!(is_marked, "rescale reads {dtype}, but input_unsigned is not set");
                *operand = scope.builder.bitcast(*operand, dtype.to_signed())?;
            }
        }
        let writes_unsigned = matches!(op, Op::Rescale { output_unsigned: true, .. });
        let mut results = scope.builder.push(op, &operands)?;
        let graph = scope.builder.graph();
        strict::admit(graph, graph.nodes().last().expect("a node was just added"))?;

        results.truncate(results.len() - passed_through);
        let stated = operation.results.len();
        ensure!(stated == results.len(), "{name} has {stated} results; expected {}", results.len());
        for (result, mut value) in operation.results.iter().zip(results) {
            if writes_unsigned {
                value = scope.builder.bitcast(value, result.ty.dtype)?;
            } else if name == "argmax" && result.ty.dtype == DType::I64 {
                // Arm's converter keeps the type of TFLite's indices.
                value = scope.builder.cast(value, DType::I64)?;
            }
            self.agree(
                &format!("the result {:?} of {name}", result.name),
                &result.ty,
                scope.builder.ty(value),
            )
            .map_err(|error| with_operands(&error, &scope.builder.graph().types(&operands)))?;
            scope.define(&result.name, value)?;
        }
        Ok(())
    }

    /// Imports the two regions as attributes. What they use from outside is copied in if it is constant, and
    /// otherwise becomes a further operand; the result is how many of those a loop also returns.
    fn regions<'a>(
        &self,
        operation: &'a Operation,
        scope: &Scope<'a>,
        operands: &mut Vec<ValueId>,
        attributes: &mut Vec<(String, Attribute)>,
    ) -> Result<usize> {
        let is_loop = operation.operator == "while_loop";
        let keys = if is_loop { ["cond_graph", "body_graph"] } else { ["then_graph", "else_graph"] };
        ensure!(
            operation.regions.len() == 2,
            "{} regions; expected {}",
            operation.regions.len(),
            keys.join(" and ")
        );
        let arguments =
            scope.builder.graph().types(operands.get(usize::from(!is_loop)..).unwrap_or_default());

        let mut free = Vec::new();
        operation.regions.iter().for_each(|region| region.free_names(&mut free));
        free.sort_unstable();
        free.dedup();
        let outside =
            free.into_iter().map(|name| Ok((name, scope.get(name)?))).collect::<Result<Vec<_>>>()?;
        let before = operands.len();
        operands.extend(
            outside.iter().map(|(_, value)| value).filter(|&&v| scope.builder.constant_value(v).is_none()),
        );

        for (key, block) in keys.into_iter().zip(&operation.regions) {
            let graph = self.region(block, &arguments, scope, &outside, key == "body_graph");
            attributes
                .push((key.into(), Attribute::Graph(Arc::new(graph.map_err(|error| error.context(key))?))));
        }
        Ok(if is_loop { operands.len() - before } else { 0 })
    }

    fn region<'a>(
        &self,
        block: &'a Block,
        arguments: &[TensorType],
        outer: &Scope,
        outside: &[(&'a str, ValueId)],
        returns_outside: bool,
    ) -> Result<Graph> {
        let mut scope = Scope::default();
        ensure!(
            block.inputs.len() == arguments.len(),
            "takes {} inputs, but is given {}",
            block.inputs.len(),
            arguments.len()
        );
        for (input, ty) in block.inputs.iter().zip(arguments) {
            self.agree(&format!("its input {:?}", input.name), &input.ty, ty)?;
            let value = scope.builder.input(ty.clone())?;
            scope.define(&input.name, value)?;
        }
        let mut carried = Vec::new();
        for &(name, value) in outside {
            let value = match outer.builder.constant_value(value) {
                Some(data) => scope.builder.constant(data.clone()),
                None => {
                    carried.push(scope.builder.input(outer.builder.ty(value).clone())?);
                    carried[carried.len() - 1]
                }
            };
            scope.values.entry(name).or_insert(value);
        }
        let mut outputs = self.body(block, &mut scope)?;
        if returns_outside {
            outputs.extend(carried);
        }
        Ok(scope.builder.finish(&outputs))
    }
}

fn with_operands(error: &Error, operands: &[TensorType]) -> Error {
    let types: Vec<String> = operands.iter().take(8).map(TensorType::to_string).collect();
    Error::new(format!("{error} for the operands ({})", types.join(", ")))
}

/// MLIR writes -1 for an extent of a reshape or a slice that follows from a dynamic input.
fn resolve_open_extents(name: &str, builder: &mut Builder, operands: &mut [ValueId]) {
    let [input, .., sizes] = *operands else { return };
    let numbers =
        |value| builder.constant_value(value).filter(|data| data.dtype() == DType::Shape).map(Tensor::ints);
    let Some(mut extents) = numbers(sizes).filter(|extents| extents.contains(&-1)) else { return };
    let input = builder.ty(input);
    if name == "slice" {
        let starts = numbers(operands[1]).unwrap_or_default();
        for ((size, start), &extent) in
            extents.iter_mut().zip(starts).zip(&input.shape).filter(|((size, _), _)| **size == -1)
        {
            *size = (extent as i64).saturating_sub(start);
        }
    } else if let Some(open) = extents.iter().position(|&extent| extent == -1) {
        let known = extents.iter().fold(1_i64, |product, &extent| product.saturating_mul(extent.max(1)));
        extents[open] = input.elements() as i64 / known;
    }
    operands[operands.len() - 1] = builder.signed_shape(&extents);
}
