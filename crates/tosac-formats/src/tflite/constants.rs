//! The file's element types and constant data in the IR's terms.

use tosac_ir::{DType, TensorType};
use tosac_legalize::{Emitter, Value};

use super::{ElementType, Result, Tensor, unsupported};

impl ElementType {
    /// The type that holds these elements in a graph. Narrow integers are widened to a byte, and a complex
    /// number or a `u64` is its 64 bits, so that whatever only moves elements need not know about it.
    pub(super) fn dtype(self) -> Result<DType> {
        Ok(match self {
            Self::F32 => DType::F32,
            Self::F16 => DType::F16,
            Self::BF16 => DType::BF16,
            Self::Bool => DType::Bool,
            Self::I8 | Self::I4 | Self::I2 => DType::I8,
            Self::U8 | Self::U4 => DType::U8,
            Self::I16 => DType::I16,
            Self::U16 => DType::U16,
            Self::I32 | Self::Resource => DType::I32,
            Self::U32 => DType::U32,
            Self::I64 | Self::U64 | Self::Complex64 => DType::I64,
            _ => unsupported!("the type {self}"),
        })
    }
}

impl Tensor<'_> {
    /// The type that the file declares. Its shape may be out of date after inputs have been resized.
    pub(super) fn declared_type(&self) -> Result<TensorType> {
        Ok(TensorType::new(self.element.dtype()?, self.shape.as_slice()))
    }

    /// The tensor's stored data as a constant of `graph`.
    pub(super) fn load<'g>(&self, graph: &'g Emitter) -> Result<Value<'g>> {
        let ty = self.declared_type()?;
        if let Some(sparsity) = &self.sparsity {
            if self.element.bits() < Some(8) {
                unsupported!("sparse weights of type {}", self.element);
            }
            graph.reserve(&ty)?;
            let dense = sparsity.expand(ty, self.data).map_err(|error| error.at(format!("tensor {self}")))?;
            return Ok(graph.constant(dense));
        }
        graph.reserve(&ty)?;
        let bits = self.element.bits().filter(|&bits| bits < 8);
        let stored =
            bits.map_or(ty.clone(), |bits| TensorType::new(DType::U8, [(ty.elements() * bits).div_ceil(8)]));
        // The reader cannot check the length for a type without a size in the file, such as a resource.
        let (held, needed) = (self.data.len(), stored.bytes());
        super::ensure!(held >= needed, "tensor {self} has {held} bytes of data; expected {needed}");
        let stored = tosac_ir::Tensor::from_bytes(stored, &self.data[..needed])?;
        Ok(graph.constant(match bits {
            Some(bits) => tosac_ir::Tensor::unpacked(ty, stored, bits as u32),
            None => stored,
        }))
    }
}
