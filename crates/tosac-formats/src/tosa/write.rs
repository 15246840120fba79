//! Writes a module that is strict TOSA as a .tosa flatbuffer.

use std::collections::HashSet;

use flatbuffers::{FlatBufferBuilder, TableFinishedWIPOffset, UnionWIPOffset, WIPOffset};
use tosac_ir::{Attribute, DType, Graph, Module, Node, Op, Result, Tensor, TensorType, ValueId, ensure};

use super::schema::{self, NAME, block, operator, tensor};

type Table = WIPOffset<TableFinishedWIPOffset>;

/// Flatbuffers address 2 GiB. The rest is room for all that is not data.
const MAX_DATA_BYTES: usize = 1536 << 20;

#[derive(Clone, Copy)]
enum Field {
    Byte(u8),
    Word(u32),
    Offset(WIPOffset<UnionWIPOffset>),
}

/// Hands out names that differ from one another.
#[derive(Default)]
pub struct Names(HashSet<String>);

impl Names {
    pub fn unique(&mut self, wanted: &str) -> String {
        let mut name = wanted.to_owned();
        while name.is_empty() || !self.0.insert(name.clone()) {
            name = format!("{name}_{}", self.0.len());
        }
        name
    }
}

pub fn write(module: &Module) -> Result<Vec<u8>> {
    let mut bytes: usize =
        module.variables.iter().filter_map(|v| v.initial.as_ref()).map(|v| v.bytes().len()).sum();
    module.graph.walk(&mut |_, node| {
        if let Op::Const { value } = &node.op {
            bytes += value.bytes().len();
        }
    });
    ensure!(bytes <= MAX_DATA_BYTES, "the constants take {bytes} bytes; a .tosa file holds {MAX_DATA_BYTES}");

    let mut writer = Writer {
        out: FlatBufferBuilder::new(),
        names: Names::default(),
        regions: Vec::new(),
        states: Vec::new(),
    };
    let graph = &module.graph;
    let ends = graph.inputs().iter().zip(&module.inputs).chain(graph.outputs().iter().zip(&module.outputs));
    let ends = ends.map(|(&value, port)| (value, writer.names.unique(&port.name))).collect();
    let mut variables = Vec::new();
    for variable in &module.variables {
        let name = writer.names.unique(&variable.name);
        let extra = [(tensor::VARIABLE, Field::Byte(1)), (tensor::VARIABLE_NAME, writer.string(&name))];
        variables.push(writer.tensor(&name, &variable.ty, variable.initial.as_ref(), &extra));
        writer.states.push(name);
    }
    writer.region("main", graph, ends, variables);

    use schema::version::{DRAFT, MAJOR, MINOR, PATCH};
    let version =
        [(MAJOR, Field::Word(1)), (MINOR, Field::Word(0)), (PATCH, Field::Word(0)), (DRAFT, Field::Byte(0))];
    let version = Field::Offset(writer.table(&version).as_union_value());
    // Readers take the first region for the main one, and it was finished last.
    let regions: Vec<Table> = writer.regions.iter().rev().copied().collect();
    let regions = writer.tables(&regions);
    let root = writer.table(&[(schema::graph::VERSION, version), (schema::graph::REGIONS, regions)]);
    writer.out.finish(root, Some(schema::IDENTIFIER));
    Ok(writer.out.finished_data().to_vec())
}

struct Writer {
    out: FlatBufferBuilder<'static>,
    names: Names,
    regions: Vec<Table>,
    /// The tensor of each variable.
    states: Vec<String>,
}

impl Writer {
    fn table(&mut self, fields: &[(usize, Field)]) -> Table {
        let start = self.out.start_table();
        for &(position, field) in fields {
            let slot = flatbuffers::field_index_to_field_offset(position as u16);
            match field {
                Field::Byte(value) => self.out.push_slot_always(slot, value),
                Field::Word(value) => self.out.push_slot_always(slot, value),
                Field::Offset(value) => self.out.push_slot_always(slot, value),
            }
        }
        self.out.end_table(start)
    }

    fn tables(&mut self, tables: &[Table]) -> Field {
        Field::Offset(self.out.create_vector(tables).as_union_value())
    }

    fn string(&mut self, text: &str) -> Field {
        Field::Offset(self.out.create_string(text).as_union_value())
    }

    fn strings(&mut self, texts: &[String]) -> Field {
        let strings: Vec<_> = texts.iter().map(|text| self.out.create_string(text)).collect();
        Field::Offset(self.out.create_vector(&strings).as_union_value())
    }

    fn ints(&mut self, values: impl Iterator<Item = i64>) -> Field {
        Field::Offset(
            self.out.create_vector(&values.map(|value| value as i32).collect::<Vec<_>>()).as_union_value(),
        )
    }

    /// A vector of bytes that is aligned and padded to eight, as the schema demands.
    fn data(&mut self, data: Option<&Tensor>) -> Field {
        let bytes = data.map(schema::pack).unwrap_or_default();
        let words = bytes.len().div_ceil(8);
        self.out.start_vector::<u64>(words);
        for word in bytes.chunks(8).rev() {
            self.out.push(u64::from_le_bytes(std::array::from_fn(|at| word.get(at).copied().unwrap_or(0))));
        }
        Field::Offset(self.out.end_vector::<u8>(8 * words).as_union_value())
    }

    fn tensor(
        &mut self,
        name: &str,
        ty: &TensorType,
        data: Option<&Tensor>,
        extra: &[(usize, Field)],
    ) -> Table {
        let fields = [
            (NAME, self.string(name)),
            (tensor::SHAPE, self.ints(ty.shape.iter().map(|&extent| extent as i64))),
            (tensor::TYPE, Field::Word(schema::encode_type(ty.dtype))),
            (tensor::DATA, self.data(data)),
        ];
        self.table(&[&fields, extra].concat())
    }

    /// `ends` are the values that have their names already, and `tensors` those that are declared already.
    fn region(&mut self, name: &str, graph: &Graph, ends: Vec<(ValueId, String)>, mut tensors: Vec<Table>) {
        let mut names = vec![String::new(); graph.value_count()];
        ends.into_iter().for_each(|(value, name)| names[value.index()] = name);
        let mut shapes = Vec::new();
        let inputs = graph.inputs().iter().map(|&input| (input, "input"));
        let results =
            graph.nodes().iter().flat_map(|node| node.outputs.iter().map(|&value| (value, node.op.name())));
        for (value, stem) in inputs.chain(results) {
            let (name, ty, data) = (&mut names[value.index()], graph.ty(value), graph.constant(value));
            if name.is_empty() {
                *name = self.names.unique(&format!("{stem}_{}", value.index()));
            }
            if ty.dtype == DType::Shape {
                let rank = Field::Word(ty.elements() as u32);
                let fields = [
                    (NAME, self.string(name)),
                    (schema::shape::RANK, rank),
                    (schema::shape::DATA, self.data(data)),
                ];
                shapes.push(self.table(&fields));
            } else {
                tensors.push(self.tensor(name, ty, data, &[]));
            }
        }
        let spell =
            |values: &[ValueId]| values.iter().map(|value| names[value.index()].clone()).collect::<Vec<_>>();
        let operator = |node: &Node| self.operator(graph, node, spell(&node.inputs), spell(&node.outputs));
        let operators: Vec<Table> = graph.nodes().iter().map(operator).collect();
        let name = self.string(name);
        let fields = [
            (NAME, name),
            (block::OPERATORS, self.tables(&operators)),
            (block::TENSORS, self.tables(&tensors)),
            (block::INPUTS, self.strings(&spell(graph.inputs()))),
            (block::OUTPUTS, self.strings(&spell(graph.outputs()))),
            (block::SHAPES, self.tables(&shapes)),
        ];
        let block = self.table(&fields);
        let blocks = self.tables(&[block]);
        let region = self.table(&[(NAME, name), (schema::REGION_BLOCKS, blocks)]);
        self.regions.push(region);
    }

    fn operator(
        &mut self,
        graph: &Graph,
        node: &Node,
        mut inputs: Vec<String>,
        mut outputs: Vec<String>,
    ) -> Table {
        let name = node.op.name();
        let attribute_code = schema::encode(&schema::OPERATORS, name);
        let mut code = attribute_code;
        if let Op::VariableRead { variable, .. } | Op::VariableWrite { variable } = node.op {
            // The reference model knows a variable only as a tensor that IDENTITY copies from or to.
            code = schema::encode(&schema::OPERATORS, "identity");
            if inputs.is_empty() { &mut inputs } else { &mut outputs }.push(self.states[variable].clone());
        }
        let mut fields = Vec::new();
        for (field, value) in node.op.attributes() {
            let Some(position) = schema::fields(name).iter().position(|known| *known == field) else {
                continue;
            };
            let value = match value {
                Attribute::Bool(flag) => Field::Byte(flag.into()),
                Attribute::Number(axis) if field == "axis" => Field::Word(axis.as_int() as u32),
                Attribute::Number(bound) => self
                    .data(Some(&Tensor::splat(TensorType::new(graph.ty(node.inputs[0]).dtype, []), bound))),
                Attribute::Ints(values) => self.ints(values.into_iter()),
                Attribute::Word(word) => Field::Word(schema::encode(schema::words(field), &word)),
                Attribute::Graph(region) => {
                    let name = self.names.unique(field);
                    self.region(&name, &region, Vec::new(), Vec::new());
                    self.string(&name)
                }
                Attribute::Text(_) | Attribute::Type(_) | Attribute::Tensor(_) => {
                    unreachable!("no such field")
                }
            };
            fields.push((position, value));
        }
        let fields = [
            (operator::CODE, Field::Word(code)),
            (operator::ATTRIBUTE_CODE, Field::Byte(attribute_code as u8)),
            (operator::ATTRIBUTE, Field::Offset(self.table(&fields).as_union_value())),
            (operator::INPUTS, self.strings(&inputs)),
            (operator::OUTPUTS, self.strings(&outputs)),
        ];
        self.table(&fields)
    }
}
