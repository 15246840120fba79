//! What a file's TFLITE_METADATA says about its ends. The numbers are fields of `metadata_schema.fbs`.

use super::{Model, Result, ensure, invalid};
use crate::flatbuffer::Table;

const NORMALIZATION_OPTIONS: u8 = 1;
const TENSOR_AXIS_LABELS: i8 = 2;

/// An input's real value is `(x - mean) / std`. Each has one number, or one for each channel.
#[derive(Clone, Debug, PartialEq)]
pub struct Normalization {
    pub mean: Vec<f32>,
    pub std: Vec<f32>,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Metadata {
    /// By input.
    pub normalizations: Vec<Option<Normalization>>,
    /// By output: the name of its label file in the zip archive that ends the model file.
    pub labels: Vec<Option<String>>,
}

impl Metadata {
    /// For the ends of a signature, in its order. It is empty if the file has no metadata.
    pub fn read(file: &[u8], signature: Option<&str>) -> Result<Self> {
        let model = Model::read(file)?;
        let (index, inputs, outputs) = model.entry_point(signature)?;
        let read = || {
            let Some(content) = content(file)? else { return Ok(Self::default()) };
            ensure!(content.get(4..8) == Some(b"M001"), "it is not of version M001");
            let described = Table::root(content)?.tables(3)?.nth(index).transpose()?.unwrap_or_default();
            // Entries are in the order of the subgraph's own ends.
            let entry = |field, ends: &[usize], tensor| -> Result<Table> {
                let position = ends.iter().position(|&end| end == tensor).unwrap_or(usize::MAX);
                Ok(described.tables(field)?.nth(position).transpose()?.unwrap_or_default())
            };
            let subgraph = &model.subgraphs[index];
            let of_input = |&(_, tensor): &_| normalization(entry(2, &subgraph.inputs, tensor)?);
            let of_output = |&(_, tensor): &_| label_file(entry(3, &subgraph.outputs, tensor)?);
            Ok(Self {
                normalizations: inputs.iter().map(of_input).collect::<Result<_>>()?,
                labels: outputs.iter().map(of_output).collect::<Result<_>>()?,
            })
        };
        read().map_err(|error| error.at("the model's metadata"))
    }
}

fn content(file: &[u8]) -> Result<Option<&[u8]>> {
    let root = Table::root(file)?;
    for entry in root.tables(6)? {
        let entry = entry?;
        if entry.bytes(0)? != b"TFLITE_METADATA" {
            continue;
        }
        let Some(buffer) = root.tables(4)?.nth(entry.number(1, 0u32)? as usize).transpose()? else {
            invalid!("its buffer is missing")
        };
        let (offset, size) = (buffer.number(1, 0u64)? as usize, buffer.number(2, 0u64)? as usize);
        let outside = file.get(offset..offset.saturating_add(size)).filter(|_| offset > 1);
        return Ok(Some(outside.unwrap_or(buffer.bytes(0)?)));
    }
    Ok(None)
}

fn normalization(tensor: Table) -> Result<Option<Normalization>> {
    for unit in tensor.tables(4)? {
        let unit = unit?;
        if unit.number(0, 0u8)? == NORMALIZATION_OPTIONS {
            let options = unit.table(1)?.unwrap_or_default();
            let (mean, std) = (options.vector::<f32>(0)?.to_vec(), options.vector::<f32>(1)?.to_vec());
            let usable = mean.iter().all(|mean| mean.is_finite()) && std.iter().all(|std| std.is_normal());
            ensure!(
                usable && !mean.is_empty() && !std.is_empty(),
                "an input has mean {mean:?} and std {std:?}"
            );
            return Ok(Some(Normalization { mean, std }));
        }
    }
    Ok(None)
}

/// The first is the default; others are translations.
fn label_file(tensor: Table) -> Result<Option<String>> {
    for file in tensor.tables(6)? {
        let file = file?;
        if file.number(2, 0i8)? == TENSOR_AXIS_LABELS {
            return Ok(Some(String::from_utf8_lossy(file.bytes(0)?).into_owned()));
        }
    }
    Ok(None)
}
