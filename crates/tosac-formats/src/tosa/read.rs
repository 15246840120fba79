//! Reads a .tosa flatbuffer into a [`Program`].

use std::collections::{HashMap, HashSet};

use tosac_ir::{Attribute, DType, Error, Result, Scalar, Tensor, TensorType, Variable, bail, ensure, limits};

use super::program::{Block, Declared, Named, Operation, Program};
use super::schema::{self, NAME, block, operator, tensor};
use crate::flatbuffer::{OutOfBounds, Table};

/// A flatbuffer's parts can share their bytes, so a small file can describe a vast graph. Reading stops once it has
/// made this many bytes for each of the file's.
const EXPANSION: usize = 64;
/// What each table and name counts for, beside its text or data.
const ITEM_BYTES: usize = 64;

impl From<OutOfBounds> for Error {
    fn from(error: OutOfBounds) -> Self {
        Self::new(error.to_string())
    }
}

pub fn is_tosa(file: &[u8]) -> bool {
    file.get(4..8) == Some(schema::IDENTIFIER.as_bytes())
}

pub fn read(file: &[u8]) -> Result<Program> {
    ensure!(is_tosa(file), "this is not a .tosa file");
    let root = Table::root(file)?;
    let version = root.table(schema::graph::VERSION)?.unwrap_or_default();
    let (major, minor) =
        (version.number(schema::version::MAJOR, -1)?, version.number(schema::version::MINOR, -1)?);
    // Tools stamp 1.1 on graphs that are 1.0, so within version 1 a file is judged by what it holds.
    ensure!(major == 1, "the file is of TOSA {major}.{minor}; convert the model again for TOSA 1.0");

    let budget = file.len().saturating_mul(EXPANSION).saturating_add(1 << 20);
    let mut reader =
        Reader { file, budget, blocks: HashMap::new(), variables: Vec::new(), slots: HashMap::new() };
    let mut first = None;
    for region in root.tables(schema::graph::REGIONS)? {
        let region = region?;
        for (position, table) in region.tables(schema::REGION_BLOCKS)?.enumerate() {
            let table = table?;
            let name = reader.text((if position == 0 { region } else { table }).bytes(NAME)?)?;
            reader.blocks.entry(name).or_insert(table);
            first.get_or_insert(table);
        }
    }
    let Some(main) = reader.blocks.get("main").copied().or(first) else { bail!("the file holds no graph") };
    let (main, outputs) = reader.block(main, 0)?;
    let input_names = main.inputs.iter().map(|input| input.name.clone()).collect();
    Ok(Program { main, input_names, outputs, variables: reader.variables })
}

/// A tensor or shape that a block declares.
struct Entry<'a> {
    ty: Declared,
    data: &'a [u8],
    variable: Option<usize>,
}

impl Entry<'_> {
    fn value(&self) -> Result<Tensor> {
        schema::unpack(self.ty.to_static()?, self.data)
    }
}

type Entries<'a> = HashMap<String, Entry<'a>>;

fn named(entries: &Entries, name: &str) -> Result<Named> {
    let Some(entry) = entries.get(name) else { bail!("the tensor {name:?} is not declared") };
    Ok(Named { name: name.into(), ty: entry.ty.clone() })
}

struct Reader<'a> {
    file: &'a [u8],
    budget: usize,
    blocks: HashMap<String, Table<'a>>,
    variables: Vec<Variable>,
    /// Each variable's position, by its name.
    slots: HashMap<String, usize>,
}

impl<'a> Reader<'a> {
    fn spend(&mut self, bytes: usize) -> Result<()> {
        let Some(left) = self.budget.checked_sub(bytes + ITEM_BYTES) else {
            bail!("the file shares its parts so often that it expands to over {EXPANSION} times its size");
        };
        self.budget = left;
        Ok(())
    }

    fn text(&mut self, bytes: &[u8]) -> Result<String> {
        self.spend(bytes.len())?;
        Ok(String::from_utf8_lossy(bytes).into_owned())
    }

    fn names(&mut self, table: Table, field: usize) -> Result<Vec<String>> {
        table.strings(field)?.map(|bytes| self.text(bytes?)).collect()
    }

    fn ints(&mut self, table: Table, field: usize) -> Result<Vec<i64>> {
        let vector = table.vector::<i32>(field)?;
        self.spend(vector.bytes().len())?;
        Ok(vector.iter().map(i64::from).collect())
    }

    fn tensor(&mut self, table: Table<'a>, name: &str) -> Result<Entry<'a>> {
        let shape = self.ints(table, tensor::SHAPE)?;
        ensure!(shape.iter().all(|&extent| extent >= -1), "it has a negative extent");
        let shape = shape.into_iter().map(|extent| usize::try_from(extent).ok()).collect();
        let dtype = schema::decode_type(table.number(tensor::TYPE, 0)?)?;
        let ty = Declared::new(dtype, (!table.number(tensor::UNRANKED, false)?).then_some(shape))?;
        let data = match (table.number(tensor::OFFSET, 0_u64)?, table.number(tensor::SIZE, 0_u64)?) {
            (0 | 1, _) => table.bytes(tensor::DATA)?,
            (offset, size) => {
                let data = self.file.get(offset as usize..).and_then(|rest| rest.get(..size as usize));
                data.ok_or_else(|| {
                    Error::new(format!("its {size} bytes at {offset} lie past the end of the file"))
                })?
            }
        };
        self.spend(data.len())?;
        let mut entry = Entry { ty, data, variable: None };
        if table.number(tensor::VARIABLE, false)? {
            let given = self.text(table.bytes(tensor::VARIABLE_NAME)?)?;
            let name = if given.is_empty() { name.to_owned() } else { given };
            let slot = *self.slots.entry(name.clone()).or_insert(self.variables.len());
            if slot == self.variables.len() {
                let initial = (!data.is_empty()).then(|| entry.value()).transpose()?;
                self.variables.push(Variable { name, ty: entry.ty.to_static()?, initial, shared: false });
            }
            entry.variable = Some(slot);
        }
        Ok(entry)
    }

    fn entries(&mut self, table: Table<'a>) -> Result<Entries<'a>> {
        let mut entries = Entries::new();
        let mut declare = |name: String, entry| {
            ensure!(!entries.contains_key(&name), "the tensor {name:?} is declared twice");
            entries.insert(name, entry);
            Ok::<_, Error>(())
        };
        for table in table.tables(block::TENSORS)? {
            let name = self.text(table?.bytes(NAME)?)?;
            let entry =
                self.tensor(table?, &name).map_err(|error| error.context(format!("tensor {name:?}")))?;
            declare(name, entry)?;
        }
        for table in table.tables(block::SHAPES)? {
            let (rank, data) =
                (table?.number(schema::shape::RANK, 0_u32)?, table?.bytes(schema::shape::DATA)?);
            self.spend(data.len())?;
            let ty = Declared::of(&TensorType::new(DType::Shape, [rank as usize]));
            declare(self.text(table?.bytes(NAME)?)?, Entry { ty, data, variable: None })?;
        }
        Ok(entries)
    }

    /// A block, and its outputs as they are declared.
    fn block(&mut self, table: Table<'a>, depth: usize) -> Result<(Block, Vec<Named>)> {
        ensure!(
            depth <= limits::MAX_NESTING,
            "regions nest deeper than the limit of {}",
            limits::MAX_NESTING
        );
        self.spend(0)?;
        let entries = self.entries(table)?;
        let mut ends = |field| {
            self.names(table, field)?.iter().map(|name| named(&entries, name)).collect::<Result<Vec<_>>>()
        };
        let (inputs, outputs) = (ends(block::INPUTS)?, ends(block::OUTPUTS)?);

        let mut operations = Vec::new();
        for (index, table) in table.tables(block::OPERATORS)?.enumerate() {
            let operation = self.operation(table?, index, &entries, depth);
            operations.extend(operation.map_err(|error| error.context(format!("operator {index}")))?);
        }
        let mut block =
            Block { inputs, operations, outputs: outputs.iter().map(|output| output.name.clone()).collect() };
        add_bare_constants(&mut block, &entries)?;
        block.operations = sorted(block.operations, &entries)?;
        spell_out_variables(&mut block, &entries);
        Ok((block, outputs))
    }

    fn operation(
        &mut self,
        table: Table<'a>,
        index: usize,
        entries: &Entries,
        depth: usize,
    ) -> Result<Option<Operation>> {
        self.spend(0)?;
        let code = table.number(operator::CODE, 0)?;
        let Some(name) = schema::decode(&[&schema::OPERATORS[..], &schema::LATER_OPERATORS].concat(), code)
        else {
            bail!("{code} is not the code of an operator");
        };
        let outputs = self.names(table, operator::OUTPUTS)?;
        let mut operation = Operation {
            operator: name.into(),
            index,
            label: outputs.first().cloned().unwrap_or_default(),
            operands: self.names(table, operator::INPUTS)?,
            results: outputs.iter().map(|name| named(entries, name)).collect::<Result<_>>()?,
            ..Operation::default()
        };
        let attributes = table.table(operator::ATTRIBUTE)?.unwrap_or_default();
        let (fields, attribute_code) = (schema::fields(name), table.number(operator::ATTRIBUTE_CODE, 0_u8)?);
        ensure!(
            fields.is_empty() || u32::from(attribute_code) == code,
            "{name} has attributes of kind {attribute_code}; expected {code}",
        );
        for (position, &field) in fields.iter().enumerate() {
            if field.ends_with("_graph") {
                let region = self.text(attributes.bytes(position)?)?;
                let Some(&table) = self.blocks.get(&region) else {
                    bail!("{field} {region:?} is not in the file")
                };
                operation.regions.push(self.block(table, depth + 1).map_err(|error| error.context(field))?.0);
            } else {
                let value = self.attribute(attributes, position, field, &operation.results);
                operation.attributes.push((
                    field.into(),
                    value.map_err(|error| error.context(format!("{field} of {name}")))?,
                ));
            }
        }
        match name {
            "const" | "const_shape" => {
                let [output] = &outputs[..] else {
                    bail!("{name} has {} results; expected 1", outputs.len())
                };
                let value =
                    entries[output].value().map_err(|error| error.context(format!("constant {output:?}")))?;
                operation.attributes.push(("value".into(), Attribute::Tensor(value)));
            }
            "cast" => ensure!(!attributes.number(0, false)?, "cast has input_unsigned, which TOSA 1.0 lacks"),
            "custom" => {
                let [kind, domain] = [self.text(attributes.bytes(0)?)?, self.text(attributes.bytes(1)?)?];
                operation.operator = format!("custom operator {kind:?} of {domain:?}");
            }
            // A variable is declared by a flag on its tensor, and any operator may read or write that tensor.
            "variable" => return Ok(None),
            "variable_read" | "variable_write" => operation.operator = "identity".into(),
            _ => {}
        }
        Ok(Some(operation))
    }

    fn attribute(
        &mut self,
        table: Table,
        position: usize,
        field: &str,
        results: &[Named],
    ) -> Result<Attribute> {
        Ok(match field {
            "axis" => Attribute::Number(table.number(position, 0_i32)?.into()),
            "kernel" | "stride" | "pad" | "out_pad" | "dilation" | "perms" => {
                Attribute::Ints(self.ints(table, position)?)
            }
            "min" | "max" => {
                let Some(result) = results.first() else { bail!("there is no result to take its type from") };
                Attribute::Number(
                    schema::unpack(TensorType::new(result.ty.dtype, []), table.bytes(position)?)?.get(0),
                )
            }
            _ if schema::words(field).is_empty() => Attribute::Bool(table.number(position, false)?),
            _ => {
                // Writers leave `nan_mode` out for integers.
                let code = table.number(position, 0)?.max(u32::from(field == "nan_mode"));
                let Some(word) = schema::decode(schema::words(field), code) else {
                    bail!("{code} is not one of its codes")
                };
                Attribute::Word(word.into())
            }
        })
    }
}

/// Some writers give a tensor its data, but no `CONST` operator.
fn add_bare_constants(block: &mut Block, entries: &Entries) -> Result<()> {
    let mut free = Vec::new();
    block.free_names(&mut free);
    let (mut seen, mut constants) = (HashSet::new(), Vec::new());
    for name in free.into_iter().filter(|&name| seen.insert(name)) {
        if let Some(entry) =
            entries.get(name).filter(|entry| entry.variable.is_none() && !entry.data.is_empty())
        {
            let value = entry.value().map_err(|error| error.context(format!("constant {name:?}")))?;
            constants.push(Operation::constant(name, value));
        }
    }
    block.operations.splice(..0, constants);
    Ok(())
}

/// The file's order, except that each operation comes after those whose results it uses.
fn sorted(operations: Vec<Operation>, entries: &Entries) -> Result<Vec<Operation>> {
    let mut producers = HashMap::new();
    for (position, operation) in operations.iter().enumerate() {
        let results = operation.results.iter().filter(|result| entries[&result.name].variable.is_none());
        producers.extend(results.map(|result| (result.name.as_str(), position)));
    }
    let (mut places, mut started) = (vec![None; operations.len()], vec![false; operations.len()]);
    let mut placed = 0;
    for first in 0..operations.len() {
        let mut stack = vec![(first, operations[first].operands.iter())];
        while let Some((position, operands)) =
            stack.last_mut().filter(|(position, _)| places[*position].is_none())
        {
            started[*position] = true;
            match operands
                .find_map(|name| producers.get(name.as_str()).filter(|&&next| places[next].is_none()))
            {
                Some(&next) if started[next] => bail!("{:?} depends on itself", operations[next].label),
                Some(&next) => stack.push((next, operations[next].operands.iter())),
                None => {
                    places[*position] = Some(placed);
                    placed += 1;
                    stack.pop();
                }
            }
        }
    }
    let mut order: Vec<_> = places.into_iter().zip(operations).collect();
    order.sort_by_key(|(place, _)| *place);
    Ok(order.into_iter().map(|(_, operation)| operation).collect())
}

/// Turns each use of a variable's tensor into a read, and each definition of it into a write.
fn spell_out_variables(block: &mut Block, entries: &Entries) {
    let variable = |name: &str| entries.get(name).and_then(|entry| entry.variable);
    let mut accesses = 0..;
    // Gives a mention of a variable a name of its own, and returns the operation that joins the two.
    let mut access = |name: &mut String, operator: &str, index: usize| {
        let slot = variable(name)?;
        let (label, ty) = (name.clone(), entries[name.as_str()].ty.clone());
        *name = format!("{name} (access {})", accesses.next()?);
        let attributes = vec![("variable".into(), Attribute::Number(Scalar::Int(slot as i64)))];
        let mut operation =
            Operation { operator: operator.into(), index, label, attributes, ..Operation::default() };
        match operator {
            "variable_read" => operation.results.push(Named { name: name.clone(), ty }),
            _ => operation.operands.push(name.clone()),
        }
        Some(operation)
    };
    for mut operation in std::mem::take(&mut block.operations) {
        let index = operation.index;
        block
            .operations
            .extend(operation.operands.iter_mut().filter_map(|name| access(name, "variable_read", index)));
        let results = operation.results.iter_mut();
        let writes: Vec<_> =
            results.filter_map(|result| access(&mut result.name, "variable_write", index)).collect();
        block.operations.push(operation);
        block.operations.extend(writes);
    }
    let index = block.operations.len();
    block.operations.extend(block.outputs.iter_mut().filter_map(|name| access(name, "variable_read", index)));
}
