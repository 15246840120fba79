//! What a .tflite file holds, with the file's own indices. Nothing here is legalized.

use std::fmt;

use super::options::OptionTable;

/// A checked view of a .tflite file: every index in it is in range.
#[derive(Debug, Clone)]
pub struct Model<'a> {
    pub description: String,
    /// Never empty. The first is the one that runs when no signature is named.
    pub subgraphs: Vec<Subgraph<'a>>,
    pub signatures: Vec<Signature>,
    pub(super) file_size: usize,
}

#[derive(Debug, Clone)]
pub struct Subgraph<'a> {
    pub name: String,
    pub tensors: Vec<Tensor<'a>>,
    pub inputs: Vec<usize>,
    pub outputs: Vec<usize>,
    /// In the order they run.
    pub operators: Vec<Operator<'a>>,
}

/// A named entry point, with names of its own for its subgraph's inputs and outputs.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Signature {
    pub key: String,
    pub subgraph: usize,
    /// Names and tensor indices, in the signature's order, which need not be the subgraph's.
    pub inputs: Vec<(String, usize)>,
    pub outputs: Vec<(String, usize)>,
}

#[derive(Debug, Clone)]
pub struct Tensor<'a> {
    pub name: String,
    pub element: ElementType,
    /// The shape that the file declares, with 1 for each dynamic extent.
    pub shape: Vec<usize>,
    /// The shape with -1 for each dynamic extent. Empty when the file gives none.
    pub shape_signature: Vec<i32>,
    pub quantization: Quantization,
    /// A constant's bytes as stored: little-endian, possibly packed or sparse. Empty for other tensors.
    pub data: &'a [u8],
    /// State that lasts between runs, such as an LSTM's cell.
    pub is_variable: bool,
    pub sparsity: Option<Sparsity>,
    /// What the file says of the tensor that is not understood, such as that its data is in another file.
    pub(super) unreadable: Option<String>,
}

/// `real = scale * (stored - zero_point)`. Both lists are empty for a tensor that is not quantized.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Quantization {
    /// One for the tensor, or one per index of `axis`.
    pub scales: Vec<f32>,
    pub zero_points: Vec<i64>,
    pub axis: usize,
    /// Set when scales cover blocks of the last axis and are tensors themselves.
    pub blocks: Option<BlockQuantization>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct BlockQuantization {
    pub scales_tensor: usize,
    pub zero_points_tensor: Option<usize>,
    pub block_size: usize,
}

/// How a sparse constant is stored. The numbers are the file's, and are checked when it is expanded.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Sparsity {
    pub traversal_order: Vec<i32>,
    pub block_map: Vec<i32>,
    pub dimensions: Vec<SparseDimension>,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum SparseDimension {
    Dense { size: i32 },
    Compressed { segments: Vec<i32>, indices: Vec<i32> },
}

#[derive(Debug, Clone)]
pub struct Operator<'a> {
    /// A built-in operator's name, such as `CONV_2D`, or a custom operator's own.
    pub name: String,
    pub is_custom: bool,
    /// Tensor indices. `None` is an optional operand that was left out.
    pub inputs: Vec<Option<usize>>,
    pub outputs: Vec<usize>,
    /// Tensors that only carry quantization for values inside the operator.
    pub intermediates: Vec<usize>,
    pub(super) options: OptionTable<'a>,
    pub(super) custom_options: &'a [u8],
    /// What the file says of the operator that is not understood, its options aside.
    pub(super) unreadable: Option<String>,
}

macro_rules! tensor_types {
    ($($variant:ident $name:literal $bits:expr;)*) => {
        /// The element type of a tensor, in the order of the file's codes.
        #[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
        pub enum ElementType {
            $($variant,)*
        }

        impl ElementType {
            pub(super) fn from_code(code: u8) -> Option<Self> {
                [$(Self::$variant,)*].get(usize::from(code)).copied()
            }

            /// The bits of one element, if elements have a fixed size.
            pub fn bits(self) -> Option<usize> {
                match self {
                    $(Self::$variant => $bits,)*
                }
            }
        }

        impl fmt::Display for ElementType {
            fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
                formatter.write_str(match self {
                    $(Self::$variant => $name,)*
                })
            }
        }
    };
}

tensor_types! {
    F32 "f32" Some(32);
    F16 "f16" Some(16);
    I32 "i32" Some(32);
    U8 "u8" Some(8);
    I64 "i64" Some(64);
    String "string" None;
    Bool "bool" Some(8);
    I16 "i16" Some(16);
    Complex64 "complex64" Some(64);
    I8 "i8" Some(8);
    F64 "f64" Some(64);
    Complex128 "complex128" Some(128);
    U64 "u64" Some(64);
    Resource "resource" None;
    Variant "variant" None;
    U32 "u32" Some(32);
    U16 "u16" Some(16);
    I4 "i4" Some(4);
    BF16 "bf16" Some(16);
    I2 "i2" Some(2);
    U4 "u4" Some(4);
    F8E4M3 "f8e4m3" Some(8);
    F8E5M2 "f8e5m2" Some(8);
}

impl Tensor<'_> {
    pub fn is_constant(&self) -> bool {
        !self.data.is_empty()
    }
}

impl fmt::Display for Tensor<'_> {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{:?} {}{:?}", self.name, self.element, self.shape)
    }
}
