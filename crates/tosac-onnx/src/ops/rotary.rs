//! Rotary position embeddings.

use tosac_ir::{DType, Op};
use tosac_legalize::{Value, checked_indices};

use crate::context::Context;
use crate::layout::{self, permute};
use crate::{Result, ensure, unsupported};

/// The cosines and the sines by which each token's pairs turn, as `[batch or 1, tokens, pairs]`.
#[derive(Clone, Copy)]
pub struct Angles<'g> {
    both: [Value<'g>; 2],
    /// Whether the two parts of a pair are neighbours, rather than half the length apart.
    interleaved: bool,
}

impl<'g> Angles<'g> {
    /// From the inputs at `first` and after it: their rows at `positions`, or else as they are.
    pub fn read(
        cx: Context<'g>,
        first: usize,
        positions: Option<Value<'g>>,
        interleaved: bool,
    ) -> Result<Self> {
        let rows = cx.shape(first)?.first().copied().unwrap_or(0);
        let positions = positions.map(|positions| checked_indices(positions, &[rows])).transpose()?;
        let angles = |position: usize| {
            let table = cx.input(position)?;
            let angles = positions.map_or(Ok(table), |positions| table.take(0, positions))?;
            angles.extents::<3>("a cache").map(|_| angles)
        };
        Ok(Self { both: [angles(first)?, angles(first + 1)?], interleaved })
    }

    /// Turns the first `turned` elements of each head of `[batch, tokens, heads, size]`, or as many as have angles.
    pub fn turn(self, x: Value<'g>, turned: Option<usize>) -> Result<Value<'g>> {
        let [batch, tokens, heads, size] = x.extents("the input")?;
        let turned = turned.unwrap_or(2 * self.both[0].shape()[2]);
        ensure!(turned <= size && turned.is_multiple_of(2), "it turns {turned} of {size} elements");
        let (pair, axis) = if self.interleaved { ([turned / 2, 2], 4) } else { ([2, turned / 2], 3) };
        let [cos, sin] = self.both.map(|angles| {
            let mut shape = [&angles.shape()[..2], &[1, pair[0], pair[1]]].concat();
            shape[axis] = 1;
            angles.slice_axis(2, 0, turned / 2)?.reshape(&shape)
        });
        let pairs = x.slice_axis(3, 0, turned)?.reshape(&[batch, tokens, heads, pair[0], pair[1]])?;
        let signed = sin?.times(x.graph.list(DType::F32, &[-1.0, 1.0])?.along(axis, 5)?)?;
        let pairs = pairs.times(cos?)?.plus(pairs.unary(Op::Reverse { axis })?.times(signed)?)?;
        x.graph.concat(
            &[pairs.reshape(&[batch, tokens, heads, turned])?, x.slice_axis(3, turned, size - turned)?],
            3,
        )
    }
}

/// The standard operator, and ONNX Runtime's, which has its positions first and may give only the first of them.
pub fn embedding(cx: Context) -> Result<Value> {
    let (given, is_standard) = (cx.input(0)?, cx.node.operator == "RotaryEmbedding");
    let turned = usize::try_from(cx.int("rotary_embedding_dim", 0)?).ok().filter(|&it| it > 0);
    let (heads, interleaved) =
        (usize::try_from(cx.int("num_heads", 0)?).unwrap_or(0), cx.flag("interleaved", false)?);
    let tokens = given.shape()[given.axis(-2)?];
    let angles = if is_standard {
        Angles::read(cx, 1, cx.optional(3)?, interleaved)?
    } else {
        if cx.flag("is_packed_batching", false)? || cx.float("scale", 1.0)? != 1.0 {
            unsupported!("packed batches, or a scale");
        }
        let mut positions = cx.input(1)?.saturate(DType::I32)?;
        if positions.rank() < 2 {
            positions = cx.scalar(1)?.saturate(DType::I32)?.plus(cx.graph.iota(tokens, 1, 2)?)?;
        }
        Angles::read(cx, 2, Some(positions), interleaved)?
    };
    let x = match given.shape()[..] {
        [batch, tokens, width] => {
            let size = width.checked_div(heads).unwrap_or(2 * angles.both[0].shape()[2]).max(1);
            layout::reshape(given, &[batch, tokens, width / size, size])?
        }
        _ => permute(given, &[0, 2, 1, 3])?,
    };
    let result = angles.turn(x, turned)?;
    if given.rank() == 3 { result.reshape(&given.shape()) } else { permute(result, &[0, 2, 1, 3]) }
}
