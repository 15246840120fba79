//! What a TOSA file says, in either format, before any of it is believed.

use std::collections::HashSet;
use std::fmt;

use tosac_ir::{Attribute, DType, Quantization, Result, Tensor, TensorType, Variable, ensure, limits};

/// A type as a file states it, which may leave extents or the rank open.
#[derive(Clone, Debug, PartialEq)]
pub struct Declared {
    pub dtype: DType,
    pub shape: Option<Vec<Option<usize>>>,
    pub quantization: Option<Quantization>,
}

impl Declared {
    pub fn new(dtype: DType, shape: Option<Vec<Option<usize>>>) -> Result<Self> {
        let rank = shape.as_ref().map_or(0, Vec::len);
        ensure!(rank <= limits::MAX_RANK, "a tensor has rank {rank}; the limit is {}", limits::MAX_RANK);
        Ok(Self { dtype, shape, quantization: None })
    }

    pub fn of(ty: &TensorType) -> Self {
        Self {
            dtype: ty.dtype,
            shape: Some(ty.shape.iter().copied().map(Some).collect()),
            quantization: None,
        }
    }

    /// The type, if nothing is left open and it is within the limits.
    pub fn to_static(&self) -> Result<TensorType> {
        let shape = self.shape.as_ref().and_then(|shape| shape.iter().copied().collect::<Option<Vec<_>>>());
        let Some(shape) = shape else { tosac_ir::bail!("the type {self} must have a static shape") };
        let ty = TensorType::new(self.dtype, shape);
        ty.check()?;
        Ok(ty)
    }

    pub fn admits_shape(&self, found: &[usize]) -> bool {
        self.shape.as_ref().is_none_or(|shape| {
            shape.len() == found.len()
                && shape.iter().zip(found).all(|(stated, n)| stated.is_none_or(|s| s == *n))
        })
    }
}

impl fmt::Display for Declared {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let extent = |extent: &Option<usize>| extent.map_or("?".into(), |extent| extent.to_string());
        let shape = self.shape.as_ref().map(|shape| shape.iter().map(extent).collect::<Vec<_>>().join(","));
        write!(f, "{}[{}]", self.dtype, shape.as_deref().unwrap_or("*"))
    }
}

/// The definition of a value.
#[derive(Clone, Debug)]
pub struct Named {
    pub name: String,
    pub ty: Declared,
}

#[derive(Debug, Default)]
pub struct Operation {
    /// The IR's name for the operator, or the file's own for one that the IR lacks.
    pub operator: String,
    /// Its position in its block.
    pub index: usize,
    /// What users know it by: the name of a result or of a location.
    pub label: String,
    pub line: Option<usize>,
    pub operands: Vec<String>,
    pub results: Vec<Named>,
    /// With the IR's names, but without those that follow from the results' types or from regions.
    pub attributes: Vec<(String, Attribute)>,
    pub regions: Vec<Block>,
}

impl Operation {
    pub fn constant(name: &str, value: Tensor) -> Self {
        Self {
            operator: if value.dtype() == DType::Shape { "const_shape" } else { "const" }.into(),
            results: vec![Named { name: name.into(), ty: Declared::of(value.ty()) }],
            attributes: vec![("value".into(), Attribute::Tensor(value))],
            ..Self::default()
        }
    }
}

/// Operations in an order that can run. They may use values of the blocks around them.
#[derive(Debug, Default)]
pub struct Block {
    pub inputs: Vec<Named>,
    pub operations: Vec<Operation>,
    pub outputs: Vec<String>,
}

impl Block {
    /// Adds the names that the block uses but does not define.
    pub fn free_names<'a>(&'a self, free: &mut Vec<&'a str>) {
        let mut used: Vec<&str> = self.outputs.iter().map(String::as_str).collect();
        for operation in &self.operations {
            used.extend(operation.operands.iter().map(String::as_str));
            operation.regions.iter().for_each(|region| region.free_names(&mut used));
        }
        let results = self.operations.iter().flat_map(|operation| &operation.results);
        let defined: HashSet<&str> =
            self.inputs.iter().chain(results).map(|value| value.name.as_str()).collect();
        free.extend(used.into_iter().filter(|name| !defined.contains(name)));
    }
}

pub struct Program {
    pub main: Block,
    pub input_names: Vec<String>,
    /// The name and the stated type of each output.
    pub outputs: Vec<Named>,
    pub variables: Vec<Variable>,
}

/// Bytes of one element in a file, where `i48` takes six.
fn stored_size(dtype: DType) -> usize {
    (dtype.bits() as usize).div_ceil(8)
}

/// The bytes that [`widen`] reads.
pub fn narrow_length(ty: &TensorType) -> usize {
    ty.elements() * stored_size(ty.dtype)
}

/// A tensor from elements that take as few whole bytes as they can.
pub fn widen(ty: TensorType, bytes: &[u8]) -> Result<Tensor> {
    let length = narrow_length(&ty);
    ensure!(bytes.len() == length, "{ty} needs {length} bytes of data, not {}", bytes.len());
    if ty.dtype != DType::I48 {
        return Tensor::from_bytes(ty, bytes);
    }
    let value = |bytes: &[u8]| bytes.iter().rev().fold(0, |value, &byte| value << 8 | i64::from(byte));
    Ok(Tensor::from_ints(ty, bytes.chunks(6).map(value)))
}

/// The reverse of [`widen`].
pub fn narrow(tensor: &Tensor) -> Vec<u8> {
    let dtype = tensor.dtype();
    match dtype {
        DType::I4 => tensor.bytes().iter().map(|byte| byte & 0xf).collect(),
        DType::I48 => {
            tensor.bytes().chunks(dtype.size()).flat_map(|element| &element[..6]).copied().collect()
        }
        _ => tensor.bytes().to_vec(),
    }
}
