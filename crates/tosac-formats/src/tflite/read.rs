//! Turns a file's bytes into a [`Model`]. The numbers passed to a [`Table`] are the schema's field numbers.

use std::cell::Cell;

use super::model::{
    BlockQuantization, ElementType, Model, Operator, Quantization, Signature, SparseDimension, Sparsity,
    Subgraph, Tensor,
};
use super::options::{Kind, OptionTable};
use super::{Error, Result, names};
use crate::flatbuffer::{Number, Table};

/// What a table is charged against [`Reader::budget`]. No real table and its offset are smaller.
const TABLE_COST: usize = 8;

/// Whether `file` starts as a .tflite file does.
pub fn is_tflite(file: &[u8]) -> bool {
    file.get(4..8) == Some(b"TFL3")
}

impl<'a> Model<'a> {
    /// Reads and checks a file. Constants are borrowed, not copied.
    pub fn read(file: &'a [u8]) -> Result<Self> {
        if !is_tflite(file) {
            return Err(Error::invalid("not a .tflite file: bytes 4 to 7 should be \"TFL3\""));
        }
        let root = Table::root(file)?;
        let version = root.number(0, 0u32)?;
        if version != 3 {
            return Err(Error::invalid(format!("the schema version is {version}; expected 3")));
        }
        let budget = Cell::new(file.len().saturating_mul(8).saturating_add(1 << 20));
        let mut reader = Reader { file, budget, buffers: Vec::new(), codes: Vec::new() };
        reader.buffers = reader.each(root, 4, "buffer", |table| reader.buffer(table))?;
        reader.codes = reader.each(root, 1, "operator code", |table| reader.code(table))?;
        let subgraphs = reader.each(root, 2, "subgraph", |table| reader.subgraph(table))?;
        if subgraphs.is_empty() {
            return Err(Error::invalid("the model has no subgraph"));
        }
        let signatures = reader.each(root, 7, "signature", |table| reader.signature(table, &subgraphs))?;
        Ok(Self { description: reader.string(root, 3)?, subgraphs, signatures, file_size: file.len() })
    }
}

fn index_into(index: i64, count: usize, what: &str) -> Result<usize> {
    usize::try_from(index)
        .ok()
        .filter(|&index| index < count)
        .ok_or_else(|| Error::invalid(format!("it refers to {what} {index}, but there are {count}")))
}

/// Names the first field of `table` past the `known` ones. A newer schema may have given it any meaning.
fn unknown_field(table: Table, known: usize, what: &str) -> Option<String> {
    table.first_field_from(known).map(|number| format!("unknown field {number} of {what}"))
}

/// What is not understood of a tensor. Ranges, and hints about ranks and variants, change no result.
fn unreadable_in_tensor(tensor: Table) -> Result<Option<String>> {
    let (quantization, sparsity) =
        (tensor.table(4)?.unwrap_or_default(), tensor.table(6)?.unwrap_or_default());
    let details = quantization.table(5)?.unwrap_or_default();
    let lacking = match quantization.number(4, 0u8)? {
        _ if tensor.number(10, 0u32)? != 0 => Some("weights stored in another file"),
        0 => None,
        1 => Some("custom quantization"),
        2 => (!details.bytes(3)?.is_empty()).then_some("weights quantized in blocks of several axes"),
        3 => Some("weights quantized along several axes"),
        _ => Some("an unknown kind of quantization"),
    };
    let mut tables = vec![
        (tensor, 11, "a tensor"),
        (quantization, 7, "a quantization"),
        (details, 4, "a quantization's details"),
    ];
    tables.push((sparsity, 3, "a sparsity"));
    for dimension in sparsity.tables(2)? {
        tables.push((dimension?, 6, "a sparse dimension"));
    }
    let unknown = || tables.into_iter().find_map(|(table, known, what)| unknown_field(table, known, what));
    Ok(lacking.map(str::to_owned).or_else(unknown))
}

struct Reader<'a> {
    file: &'a [u8],
    /// Bytes left to copy. Tables may share their parts, so a small file could expand without end.
    budget: Cell<usize>,
    /// Each buffer's bytes, and what is not understood of it.
    buffers: Vec<(&'a [u8], Option<String>)>,
    /// Each operator code's name, and whether it is custom.
    codes: Vec<(String, bool)>,
}

impl<'a> Reader<'a> {
    fn spend(&self, bytes: usize) -> Result<()> {
        let left = self.budget.get().checked_sub(bytes);
        self.budget.set(left.ok_or_else(|| {
            Error::invalid("the file is corrupt: its tables overlap, and expand to over eight times its size")
        })?);
        Ok(())
    }

    fn list<T: Number>(&self, table: Table, field: usize) -> Result<Vec<T>> {
        let vector = table.vector::<T>(field)?;
        self.spend(vector.bytes().len())?;
        Ok(vector.to_vec())
    }

    fn string(&self, table: Table, field: usize) -> Result<String> {
        Ok(String::from_utf8_lossy(&self.list::<u8>(table, field)?).into_owned())
    }

    /// Reads each table of a vector. An error names the table as `what` and its index.
    fn each<T>(
        &self,
        parent: Table<'a>,
        field: usize,
        what: &str,
        read: impl Fn(Table<'a>) -> Result<T>,
    ) -> Result<Vec<T>> {
        let tables = parent.tables(field)?;
        self.spend(tables.len().saturating_mul(TABLE_COST))?;
        let read_one = |(index, table): (usize, std::result::Result<Table<'a>, _>)| {
            table.map_err(Error::from).and_then(&read).map_err(|error| error.at(format!("{what} {index}")))
        };
        tables.enumerate().map(read_one).collect()
    }

    /// Bytes held in the flatbuffer by field `inline`, or after it by an offset field and the size next to it.
    fn payload(&self, table: Table<'a>, inline: usize, offset_field: usize) -> Result<&'a [u8]> {
        let (offset, size) = (table.number(offset_field, 0u64)?, table.number(offset_field + 1, 0u64)?);
        // Converters write 1 as a placeholder for a buffer that turned out to be empty.
        if offset <= 1 {
            return Ok(table.bytes(inline)?);
        }
        let range = usize::try_from(offset).ok().zip(usize::try_from(offset.saturating_add(size)).ok());
        range.and_then(|(start, end)| self.file.get(start..end)).ok_or_else(|| {
            let length = self.file.len();
            Error::invalid(format!(
                "the file is truncated: it has {length} bytes, but {size} should follow byte {offset}"
            ))
        })
    }

    fn buffer(&self, table: Table<'a>) -> Result<(&'a [u8], Option<String>)> {
        Ok((self.payload(table, 0, 1)?, unknown_field(table, 3, "a buffer")))
    }

    fn code(&self, table: Table<'a>) -> Result<(String, bool)> {
        // Old files have only the 8-bit field; new ones put 127 there when the code does not fit.
        let code = table.number(3, 0i32)?.max(table.number(0, 0i8)?.into());
        Ok(match usize::try_from(code).ok().and_then(|code| names::builtins().nth(code)) {
            Some("CUSTOM") => (self.string(table, 1)?, true),
            Some(name) => (name.to_owned(), false),
            None => (format!("built-in operator {code}"), false),
        })
    }

    fn tensor_indices(&self, table: Table, field: usize, count: usize) -> Result<Vec<usize>> {
        self.list::<i32>(table, field)?
            .into_iter()
            .map(|index| index_into(index.into(), count, "tensor"))
            .collect()
    }

    fn subgraph(&self, table: Table<'a>) -> Result<Subgraph<'a>> {
        let count = table.tables(0)?.len();
        Ok(Subgraph {
            tensors: self.each(table, 0, "tensor", |tensor| self.tensor(tensor, count))?,
            inputs: self.tensor_indices(table, 1, count).map_err(|error| error.at("inputs"))?,
            outputs: self.tensor_indices(table, 2, count).map_err(|error| error.at("outputs"))?,
            operators: self.each(table, 3, "operator", |operator| self.operator(operator, count))?,
            name: self.string(table, 4)?,
        })
    }

    fn operator(&self, table: Table<'a>, tensors: usize) -> Result<Operator<'a>> {
        let code = index_into(table.number(0, 0u32)?.into(), self.codes.len(), "operator code")?;
        let (name, is_custom) = &self.codes[code];
        self.spend(name.len())?;
        let optional =
            |index: i32| (index != -1).then(|| index_into(index.into(), tensors, "tensor")).transpose();
        // Options are one of two unions, each a type tag followed by a table.
        let tags = (table.number(3, 0u8)?, table.number(11, 0u8)?);
        let found = match tags {
            (0, 0) => None,
            (0, second) => table.table(12)?.map(|options| (Kind::Second(second), options)),
            (first, _) => table.table(4)?.map(|options| (Kind::First(first), options)),
        };
        let options = OptionTable::new(if *is_custom { "" } else { name }, found);
        let (custom_options, intermediates) =
            (self.payload(table, 5, 9)?, self.tensor_indices(table, 8, tensors)?);
        // Field 7 repeats which tensors are variables, and field 13 is for debuggers.
        let lacking = [
            (options.is_none() || tags.0 != 0 && tags.1 != 0, "the options of another operator"),
            (!is_custom && !custom_options.is_empty(), "custom options"),
            (table.number(6, 0u8)? != 0, "custom options in an unknown format"),
            (!intermediates.is_empty() && !name.ends_with("LSTM"), "intermediate tensors"),
        ];
        let lacking = lacking.into_iter().find_map(|(is_set, what)| is_set.then(|| what.to_owned()));
        Ok(Operator {
            name: name.clone(),
            is_custom: *is_custom,
            inputs: self.list(table, 1)?.into_iter().map(optional).collect::<Result<_>>()?,
            outputs: self.tensor_indices(table, 2, tensors)?,
            intermediates,
            options: options.unwrap_or_default(),
            custom_options,
            unreadable: lacking.or_else(|| unknown_field(table, 14, "an operator")),
        })
    }

    fn tensor(&self, table: Table<'a>, tensors: usize) -> Result<Tensor<'a>> {
        let extents = self.list::<i32>(table, 0)?;
        let shape: Vec<usize> = extents.iter().map_while(|&extent| usize::try_from(extent).ok()).collect();
        if let Some(extent) = extents.get(shape.len()) {
            return Err(Error::invalid(format!("axis {} has the negative extent {extent}", shape.len())));
        }
        tosac_ir::TensorType::new(tosac_ir::DType::U8, shape.as_slice()).check()?;
        let size: usize = shape.iter().product();
        let code = table.number(1, 0u8)?;
        let element = ElementType::from_code(code)
            .ok_or_else(|| Error::invalid(format!("{code} is not the code of an element type")))?;
        let (data, in_buffer) = match table.number(2, 0u32)? {
            0 => (&[][..], None),
            buffer => self.buffers[index_into(buffer.into(), self.buffers.len(), "buffer")?].clone(),
        };
        let quantization = table.table(4)?.unwrap_or_default();

        let tensor = Tensor {
            name: self.string(table, 3)?,
            element,
            shape,
            shape_signature: self.list(table, 7)?,
            quantization: self.quantization(quantization, tensors)?,
            data,
            is_variable: table.number(5, false)?,
            sparsity: table.table(6)?.map(|sparsity| self.sparsity(sparsity)).transpose()?,
            unreadable: unreadable_in_tensor(table)?.or(in_buffer),
        };
        if let Some(bits) = element.bits().filter(|_| tensor.is_constant() && tensor.sparsity.is_none()) {
            let needed = size.saturating_mul(bits).div_ceil(8);
            if data.len() < needed {
                let held = data.len();
                return Err(Error::invalid(format!(
                    "{tensor} needs {needed} bytes, but its buffer has {held}"
                )));
            }
        }
        Ok(tensor)
    }

    fn quantization(&self, table: Table, tensors: usize) -> Result<Quantization> {
        let scales = self.list::<f32>(table, 2)?;
        let mut zero_points = self.list::<i64>(table, 3)?;
        if zero_points.len() > 1 && !scales.is_empty() && zero_points.len() != scales.len() {
            let counts = format!("{} scales and {} zero points", scales.len(), zero_points.len());
            return Err(Error::invalid(format!(
                "it has {counts}; expected as many of each, or one zero point"
            )));
        }
        zero_points.resize(scales.len(), zero_points.first().copied().unwrap_or(0));
        let blocks = match (table.number(4, 0u8)?, table.table(5)?) {
            (2, Some(blocks)) => Some(BlockQuantization {
                scales_tensor: index_into(blocks.number(0, 0i32)?.into(), tensors, "tensor")?,
                zero_points_tensor: index_into(blocks.number(1, 0i32)?.into(), tensors, "tensor").ok(),
                block_size: usize::try_from(blocks.number(2, 0i32)?).unwrap_or(0),
            }),
            _ => None,
        };
        Ok(Quantization { scales, zero_points, axis: table.number(6, 0u32)? as usize, blocks })
    }

    fn sparsity(&self, table: Table<'a>) -> Result<Sparsity> {
        let dimensions = self.each(table, 2, "sparse dimension", |dimension| {
            Ok(match dimension.number(0, 0u8)? {
                0 => SparseDimension::Dense { size: dimension.number(1, 0)? },
                1 => SparseDimension::Compressed {
                    segments: self.sparse_indices(dimension, 2)?,
                    indices: self.sparse_indices(dimension, 4)?,
                },
                code => return Err(Error::invalid(format!("{code} is not the code of a sparse format"))),
            })
        })?;
        Ok(Sparsity { traversal_order: self.list(table, 0)?, block_map: self.list(table, 1)?, dimensions })
    }

    /// A union of vectors of 32, 16 or 8 bits, whose type tag is field `tag`.
    fn sparse_indices(&self, table: Table, tag: usize) -> Result<Vec<i32>> {
        let values = table.table(tag + 1)?.unwrap_or_default();
        match table.number(tag, 0u8)? {
            1 => self.list(values, 0),
            2 => Ok(self.list::<u16>(values, 0)?.into_iter().map(i32::from).collect()),
            3 => Ok(self.list::<u8>(values, 0)?.into_iter().map(i32::from).collect()),
            _ => Err(Error::invalid("a compressed dimension has no indices")),
        }
    }

    fn signature(&self, table: Table<'a>, subgraphs: &[Subgraph]) -> Result<Signature> {
        let subgraph = index_into(table.number(4, 0u32)?.into(), subgraphs.len(), "subgraph")?;
        let entry = |entry: Table<'a>| {
            let tensor =
                index_into(entry.number(1, 0u32)?.into(), subgraphs[subgraph].tensors.len(), "tensor")?;
            Ok((self.string(entry, 0)?, tensor))
        };
        Ok(Signature {
            key: self.string(table, 2)?,
            subgraph,
            inputs: self.each(table, 0, "input", entry)?,
            outputs: self.each(table, 1, "output", entry)?,
        })
    }
}
