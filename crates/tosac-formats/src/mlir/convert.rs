//! From a tree of MLIR operations to the [`Program`] of one function.

use std::collections::HashMap;

use tosac_ir::{Attribute, Error, Result, Scalar, Tensor, TensorType, Variable, bail, ensure};

use super::attribute::{Dictionary, Value, hex_bytes};
use super::cursor::Cursor;
use super::document::{Document, Item, Region};
use super::types::element_type;
use super::{ENUMERATORS, RENAMED};
use crate::tosa::program::{Block, Declared, Named, Operation, Program, widen};

fn get<'a>(dictionary: &'a Dictionary, key: &str) -> Option<&'a Value> {
    dictionary.iter().find(|(name, _)| name == key).map(|(_, value)| value)
}

fn text<'a>(dictionary: &'a Dictionary, key: &str) -> Option<&'a str> {
    if let Some(Value::Text(text)) = get(dictionary, key) { Some(text) } else { None }
}

fn at_line<T>(line: usize, result: Result<T>) -> Result<T> {
    result.map_err(|error| error.context(format!("line {line}")))
}

pub fn program(document: Document, wanted: Option<&str>) -> Result<Program> {
    let Document { items, locations, resources } = document;
    let mut converter = Converter {
        locations,
        resources,
        decoded: HashMap::new(),
        variables: Vec::new(),
        slots: HashMap::new(),
    };
    let mut functions = Vec::new();
    converter.gather(items, &mut functions)?;
    converter.variables.iter_mut().for_each(|variable| variable.shared = functions.len() > 1);
    let mut function = choose(functions, wanted)?;
    let (Some(Value::Function(results)), Some(body)) =
        (get(&function.attributes, "function_type"), function.regions.pop())
    else {
        bail!("line {}: the function lacks its type or its body", function.line);
    };
    let input_names = names(&function.attributes, "input", "arg_attrs", body.arguments.len());
    let output_names = names(&function.attributes, "output", "res_attrs", results.len());
    let outputs =
        output_names.into_iter().zip(results).map(|(name, ty)| Named { name, ty: ty.clone() }).collect();
    let main = converter.block(body, function.line)?;
    Ok(Program { main, input_names, outputs, variables: converter.variables })
}

fn choose<'a>(mut functions: Vec<Item<'a>>, wanted: Option<&str>) -> Result<Item<'a>> {
    let names: Vec<&str> =
        functions.iter().map(|item| text(&item.attributes, "sym_name").unwrap_or_default()).collect();
    let is_public =
        |&position: &usize| text(&functions[position].attributes, "sym_visibility") != Some("private");
    let public: Vec<usize> = (0..functions.len()).filter(is_public).collect();
    let position =
        match (names.iter().position(|&name| name == wanted.unwrap_or("main")), wanted, &public[..]) {
            (Some(position), ..) | (None, None, &[position]) => position,
            _ if names.is_empty() => bail!("the file has no function"),
            (_, Some(wanted), _) => bail!("there is no function {wanted:?}; the file has {names:?}"),
            _ => bail!("the file has the functions {names:?}; choose one with --signature"),
        };
    Ok(functions.swap_remove(position))
}

/// The names of a function's inputs or outputs, from wherever a tool has put them.
fn names(function: &Dictionary, end: &str, list: &str, count: usize) -> Vec<String> {
    let listed: Vec<&str> = match get(function, "tf.entry_function") {
        Some(Value::Dictionary(entry)) => {
            text(entry, &format!("{end}s")).unwrap_or_default().split(',').collect()
        }
        _ => Vec::new(),
    };
    let own = if let Some(Value::List(own)) = get(function, list) { &own[..] } else { &[] };
    let name = |position: usize| {
        let given = match own.get(position) {
            Some(Value::Dictionary(own)) => {
                text(own, "tosa.tensor_name").or(text(own, "ml_program.identifier"))
            }
            _ => None,
        };
        let given = given.or(listed.get(position).copied().filter(|_| listed.len() == count));
        given.filter(|name| !name.is_empty()).map_or_else(|| format!("{end}{position}"), str::to_owned)
    };
    (0..count).map(name).collect()
}

struct Converter<'a> {
    locations: HashMap<&'a str, &'a str>,
    resources: HashMap<String, &'a str>,
    /// Resources that were used before, so that using one often costs no memory.
    decoded: HashMap<String, Tensor>,
    variables: Vec<Variable>,
    slots: HashMap<String, usize>,
}

impl<'a> Converter<'a> {
    fn gather(&mut self, items: Vec<Item<'a>>, functions: &mut Vec<Item<'a>>) -> Result<()> {
        for item in items {
            match item.name.as_str() {
                "builtin.module" => {
                    item.regions.into_iter().try_for_each(|body| self.gather(body.items, functions))?
                }
                "func.func" => functions.push(item),
                "tosa.variable" => at_line(item.line, self.variable(&item.attributes))?,
                name => bail!("line {}: {name} stands outside any function", item.line),
            }
        }
        Ok(())
    }

    fn variable(&mut self, attributes: &Dictionary) -> Result<()> {
        let name = text(attributes, "sym_name").or(text(attributes, "name"));
        let dtype = text(attributes, "type").and_then(element_type);
        let (Some(name), Some(dtype), Some(Value::Tensor(shape))) =
            (name, dtype, get(attributes, "var_shape"))
        else {
            bail!("a variable needs a name, a type and a var_shape");
        };
        ensure!(
            shape.elements() <= tosac_ir::limits::MAX_RANK,
            "variable {name:?} has rank {}",
            shape.elements()
        );
        let shape = shape.ints().into_iter().map(|extent| usize::try_from(extent).ok()).collect();
        let ty = Declared::new(dtype, Some(shape))?.to_static()?;
        let initial = get(attributes, "initial_value").map(|value| self.tensor(value)).transpose()?;
        ensure!(
            self.slots.insert(name.into(), self.variables.len()).is_none(),
            "variable {name:?} is declared twice"
        );
        self.variables.push(Variable { name: name.into(), ty, initial, shared: false });
        Ok(())
    }

    fn tensor(&mut self, value: &Value) -> Result<Tensor> {
        match value {
            Value::Tensor(tensor) => Ok(tensor.clone()),
            Value::Resource(name, ty) => self.resource(name, ty),
            _ => bail!("expected a dense tensor"),
        }
    }

    fn resource(&mut self, name: &str, ty: &TensorType) -> Result<Tensor> {
        if let Some(tensor) = self.decoded.get(name) {
            let fits = tensor.dtype() == ty.dtype && tensor.elements() == ty.elements();
            ensure!(fits, "the resource {name} is used as {} and as {ty}", tensor.ty());
            return Ok(tensor.reshaped(ty.shape.clone()));
        }
        ensure!(name != "__elided__", "the file was printed without the data of {ty}");
        let Some(data) = self.resources.get(name) else { bail!("the resource {name} is not in the file") };
        // The first four bytes give an alignment.
        let tensor = widen(ty.clone(), hex_bytes(data)?.get(4..).unwrap_or_default())?;
        self.decoded.insert(name.into(), tensor.clone());
        Ok(tensor)
    }

    fn block(&mut self, mut region: Region<'a>, line: usize) -> Result<Block> {
        let end = region
            .items
            .pop()
            .filter(|item| ["return", "func.return", "tosa.yield"].contains(&item.name.as_str()));
        let Some(end) = end else { bail!("line {line}: a region does not end with return or tosa.yield") };
        let mut block = Block { inputs: region.arguments, operations: Vec::new(), outputs: end.operands };
        for (index, item) in region.items.into_iter().enumerate() {
            if item.name == "tosa.variable" {
                at_line(item.line, self.variable(&item.attributes))?;
                continue;
            }
            let (operator, attributes) = at_line(item.line, self.operator(&item))?;
            let label = self.label(item.location).or(item.results.first().map(|result| result.name.clone()));
            block.operations.push(Operation {
                operator,
                index,
                label: label.unwrap_or_default(),
                line: Some(item.line),
                operands: item.operands,
                results: item.results,
                attributes,
                regions: item
                    .regions
                    .into_iter()
                    .map(|region| self.block(region, item.line))
                    .collect::<Result<_>>()?,
            });
        }
        Ok(block)
    }

    /// The name in a location such as `("conv1"(#loc))`, which converters take from the source model.
    fn label(&self, location: &str) -> Option<String> {
        const LONGEST: usize = 1000;
        let location = self.locations.get(location.trim_matches(['(', ')'])).copied().unwrap_or(location);
        let location = &location[..location.floor_char_boundary(LONGEST)];
        let mut cursor = Cursor::new(&location[location.find('"')?..]);
        cursor.string().ok().filter(|_| !cursor.sees(":"))
    }

    fn operator(&mut self, item: &Item) -> Result<(String, Vec<(String, Attribute)>)> {
        let mut attributes = Vec::new();
        let operator = match item.name.strip_prefix("tosa.") {
            Some("custom") => {
                let [kind, domain] = ["operator_name", "domain_name"]
                    .map(|key| text(&item.attributes, key).unwrap_or_default());
                return Ok((format!("custom operator {kind:?} of {domain:?}"), attributes));
            }
            Some(operator @ ("variable_read" | "variable_write")) => {
                let name = text(&item.attributes, "name").unwrap_or_default();
                let Some(&slot) = self.slots.get(name) else { bail!("variable {name:?} is not declared") };
                return Ok((
                    operator.into(),
                    vec![("variable".into(), Attribute::Number(Scalar::Int(slot as i64)))],
                ));
            }
            Some(operator) if crate::tosa::schema::OPERATORS.contains(&operator) => operator,
            _ => return Ok((item.name.clone(), attributes)),
        };
        // A name with a dot belongs to another dialect, and may be dropped by anyone.
        for (key, value) in item.attributes.iter().filter(|(key, _)| !key.contains('.')) {
            if operator == "cast" && key == "input_unsigned" && matches!(value, Value::Bool(false)) {
                continue;
            }
            let name =
                RENAMED.iter().find(|(theirs, _)| theirs == key).map_or(key.as_str(), |(_, ours)| ours);
            attributes.push((name.into(), self.attribute(value).map_err(|error| error.context(key))?));
        }
        Ok((operator.into(), attributes))
    }

    fn attribute(&mut self, value: &Value) -> Result<Attribute> {
        Ok(match value {
            Value::Bool(flag) => Attribute::Bool(*flag),
            Value::Number(number) => Attribute::Number(*number),
            Value::Text(word) => {
                let known = ENUMERATORS.iter().find(|(theirs, _)| theirs == word);
                Attribute::Word(known.map_or(word.as_str(), |(_, ours)| ours).into())
            }
            Value::List(values) => {
                let int = |value: &Value| match value {
                    Value::Number(Scalar::Int(int)) => Ok(*int),
                    _ => Err(Error::new("expected a list of integers")),
                };
                Attribute::Ints(values.iter().map(int).collect::<Result<_>>()?)
            }
            Value::Tensor(_) | Value::Resource(..) => Attribute::Tensor(self.tensor(value)?),
            Value::Dictionary(_) | Value::Function(_) | Value::Other => {
                bail!("TOSA has no attribute of this kind")
            }
        })
    }
}
