//! Which rule composes each operator from TOSA's.

use tosac_ir::{Op, TensorType};

use super::value::{Rules, Value};
use super::{convert, elementwise, layout, rescale, window};

pub const RULES: Rules = Rules { compose, narrow_i48: rescale::narrow_i48 };

fn compose<'a>(op: Op, operands: &[Value<'a>], ty: TensorType) -> Value<'a> {
    use Op::*;
    match op {
        Identity => operands[0],
        Concat { .. } | Pad | Reshape | Reverse { .. } | Slice | Tile | Transpose { .. } | Select => {
            layout::movement(op, operands, ty)
        }
        Gather | Scatter => layout::indexed(op, operands, ty),
        Lookup | Table => layout::table(op, operands, ty),
        ArgMax { axis, .. } => layout::argmax(op, operands[0], axis, ty),
        ReduceAll { axis } | ReduceAny { axis } | ReduceProduct { axis } | ReduceSum { axis } => {
            layout::reduce(op, operands[0], axis)
        }
        ReduceMax { axis, .. } | ReduceMin { axis, .. } => layout::reduce(op, operands[0], axis),
        Conv2d { .. } | Conv3d { .. } | DepthwiseConv2d { .. } | TransposeConv2d { .. } | MatMul { .. } => {
            window::contraction(op, operands, ty)
        }
        AvgPool2d { .. } | MaxPool2d { .. } => window::pool(op, operands, ty),
        Resize { mode } => window::resize(mode, operands, ty),
        Cast { to } => convert::cast(operands[0], to),
        Bitcast { to } => convert::bitcast(operands[0], to),
        Rescale { .. } => rescale::rescale(op, operands),
        _ => elementwise::lower(op, operands, ty),
    }
}
