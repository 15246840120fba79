//! The numbers by which .tosa files name tables' fields, types, operators and modes.

use tosac_ir::{DType, Result, Tensor, TensorType, bail, ensure};

use super::program::{narrow, narrow_length, widen};

pub const IDENTIFIER: &str = "TOSA";

pub mod graph {
    pub const VERSION: usize = 0;
    pub const REGIONS: usize = 1;
}

pub mod version {
    pub const MAJOR: usize = 0;
    pub const MINOR: usize = 1;
    pub const PATCH: usize = 2;
    pub const DRAFT: usize = 3;
}

/// The first field of a region, a block, a tensor and a shape.
pub const NAME: usize = 0;
pub const REGION_BLOCKS: usize = 1;

pub mod block {
    pub const OPERATORS: usize = 1;
    pub const TENSORS: usize = 2;
    pub const INPUTS: usize = 3;
    pub const OUTPUTS: usize = 4;
    pub const SHAPES: usize = 5;
}

pub mod operator {
    pub const CODE: usize = 0;
    pub const ATTRIBUTE_CODE: usize = 1;
    pub const ATTRIBUTE: usize = 2;
    pub const INPUTS: usize = 3;
    pub const OUTPUTS: usize = 4;
}

pub mod tensor {
    pub const SHAPE: usize = 1;
    pub const TYPE: usize = 2;
    pub const DATA: usize = 3;
    pub const VARIABLE: usize = 4;
    pub const UNRANKED: usize = 5;
    pub const VARIABLE_NAME: usize = 6;
    /// Where data that follows the flatbuffer starts in the file, if above 1.
    pub const OFFSET: usize = 7;
    pub const SIZE: usize = 8;
}

pub mod shape {
    pub const RANK: usize = 1;
    pub const DATA: usize = 2;
}

/// The operators of TOSA 1.0. The first has the code 1, as has its table of attributes.
#[rustfmt::skip]
pub const OPERATORS: [&str; 75] = [
    "argmax", "avg_pool2d", "conv2d", "conv3d", "depthwise_conv2d", "fft2d", "matmul", "max_pool2d", "rfft2d",
    "transpose_conv2d", "clamp", "erf", "sigmoid", "tanh", "add", "arithmetic_right_shift", "bitwise_and",
    "bitwise_or", "bitwise_xor", "intdiv", "logical_and", "logical_left_shift", "logical_right_shift",
    "logical_or", "logical_xor", "maximum", "minimum", "mul", "pow", "sub", "table", "abs", "bitwise_not",
    "ceil", "clz", "cos", "exp", "floor", "log", "logical_not", "negate", "reciprocal", "rsqrt", "sin", "select",
    "equal", "greater", "greater_equal", "reduce_all", "reduce_any", "reduce_max", "reduce_min",
    "reduce_product", "reduce_sum", "concat", "pad", "reshape", "reverse", "slice", "tile", "transpose", "gather",
    "scatter", "resize", "cast", "rescale", "const", "identity", "custom", "cond_if", "while_loop", "variable",
    "variable_write", "variable_read", "const_shape",
];

/// The operators that the draft of TOSA 1.1 adds, for naming them in an error.
#[rustfmt::skip]
pub const LATER_OPERATORS: [&str; 26] = [
    "matmul_t_block_scaled", "cast_from_block_scaled", "cast_to_block_scaled", "dim", "concat_shape", "add_shape",
    "sub_shape", "mul_shape", "slice_shape", "exp2_shape", "log2_ceil_shape", "log2_floor_shape", "max_shape",
    "min_shape", "mod_shape", "div_ceil_shape", "div_floor_shape", "assert_equal_shape", "conv2d_block_scaled",
    "max_pool2d_adaptive", "avg_pool2d_adaptive", "reshape_block_scaled", "row_gather_block_scaled", "row_gather",
    "matmul_t", "argmin",
];

/// The fields of an operator's table of attributes, in order, by the IR's names.
pub fn fields(operator: &str) -> &'static [&'static str] {
    match operator {
        "argmax" | "reduce_max" | "reduce_min" => &["axis", "nan_mode"],
        "reduce_all" | "reduce_any" | "reduce_product" | "reduce_sum" | "concat" | "reverse" => &["axis"],
        "avg_pool2d" => &["kernel", "stride", "pad", "acc_type"],
        "max_pool2d" => &["kernel", "stride", "pad", "nan_mode"],
        "conv2d" | "conv3d" | "depthwise_conv2d" => &["pad", "stride", "dilation", "local_bound", "acc_type"],
        "transpose_conv2d" => &["out_pad", "stride", "local_bound", "acc_type"],
        "fft2d" => &["inverse", "local_bound"],
        "rfft2d" => &["local_bound"],
        "clamp" => &["min", "max", "nan_mode"],
        "arithmetic_right_shift" => &["round"],
        "maximum" | "minimum" => &["nan_mode"],
        "transpose" => &["perms"],
        "resize" => &["mode"],
        "rescale" => &["scale32", "rounding", "per_channel", "input_unsigned", "output_unsigned"],
        "cond_if" => &["then_graph", "else_graph"],
        "while_loop" => &["cond_graph", "body_graph"],
        _ => &[],
    }
}

/// Element types from the code 1. The IR has those that it has a name for.
#[rustfmt::skip]
const TYPES: [&str; 18] = [
    "bool", "i4", "i8", "i16", "i32", "i48", "f32", "f16", "bf16", "shape",
    "fp8e4m3", "fp8e5m2", "fp6e2m3", "fp6e3m2", "fp4e2m1", "fp8ue8m0", "i64", "mxint8",
];

/// The values of a field that is an enumeration, from the code 1.
pub fn words(field: &str) -> &'static [&'static str] {
    match field {
        "acc_type" => &TYPES,
        "mode" => &["nearest", "bilinear"],
        "nan_mode" => &["propagate", "ignore"],
        // Single rounding is within what INEXACT_ROUND allows.
        "rounding" => &["single", "single", "double"],
        _ => &[],
    }
}

/// The entry with this code.
pub fn decode(list: &[&'static str], code: u32) -> Option<&'static str> {
    list.get((code as usize).checked_sub(1)?).copied()
}

/// The code of an entry, which must be there.
pub fn encode(list: &[&str], word: &str) -> u32 {
    list.iter().position(|entry| *entry == word).expect("only strict TOSA is written") as u32 + 1
}

pub fn decode_type(code: u32) -> Result<DType> {
    let Some(name) = decode(&TYPES, code) else { bail!("{code} is not the code of an element type") };
    let Some(dtype) = DType::ALL.into_iter().find(|dtype| dtype.name() == name) else {
        bail!("the element type {name} is not supported");
    };
    Ok(dtype)
}

pub fn encode_type(dtype: DType) -> u32 {
    encode(&TYPES, dtype.name())
}

/// Reads a tensor's data, which may be padded to a multiple of eight bytes. Two `i4` share a byte, low half first.
pub fn unpack(ty: TensorType, bytes: &[u8]) -> Result<Tensor> {
    let length = if ty.dtype == DType::I4 { ty.elements().div_ceil(2) } else { narrow_length(&ty) };
    ensure!(
        (length..=length + 8).contains(&bytes.len()),
        "{ty} needs {length} bytes of data, not {}",
        bytes.len()
    );
    if ty.dtype != DType::I4 {
        return widen(ty, &bytes[..length]);
    }
    let halves: Vec<u8> = bytes.iter().flat_map(|byte| [byte & 0xf, byte >> 4]).take(ty.elements()).collect();
    widen(ty, &halves)
}

pub fn pack(tensor: &Tensor) -> Vec<u8> {
    let bytes = narrow(tensor);
    if tensor.dtype() != DType::I4 {
        return bytes;
    }
    bytes.chunks(2).map(|pair| pair[0] | pair.get(1).unwrap_or(&0) << 4).collect()
}
