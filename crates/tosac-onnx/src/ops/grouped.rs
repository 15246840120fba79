//! ONNX Runtime's `GroupQueryAttention`, whose caches may have room to spare: the run says how much of them counts.

use tosac_ir::{DType, Op};
use tosac_legalize::{Attending, Value, append_rows};

use super::rotary::Angles;
use super::slice::cut;
use crate::context::Context;
use crate::layout::permute;
use crate::{Result, ensure, unsupported};

/// The result, and the caches with the new keys and values in them.
pub fn attention<'g>(cx: Context<'g>) -> Result<Vec<Value<'g>>> {
    refuse_the_rest(cx)?;
    let (heads, shared) = (cx.count("num_heads", None)?, cx.count("kv_num_heads", None)?);
    let [batch, tokens, width] = cx.input(0)?.extents("the queries")?;
    let size = width / if cx.has(1) { heads } else { heads + 2 * shared };
    let flat = match cx.has(1) {
        true => vec![cx.input(0)?, cx.input(1)?, cx.input(2)?],
        false => cut(cx.input(0)?, 2, &[heads * size, shared * size, shared * size])?,
    };
    let [queries, keys, values] = [(0, heads), (1, shared), (2, shared)]
        .map(|(at, heads)| flat[at].reshape(&[batch, tokens, heads, size]));
    let mut turned = [queries?, keys?];

    let (total, lengths) = (cx.known_size(6, "the total length")?, cx.input(5)?.reshape(&[batch])?);
    let empty = || super::zeros(cx.graph, DType::F32, &[batch, shared, 0, size]);
    let caches = [cx.optional(3)?.map_or_else(empty, Ok)?, cx.optional(4)?.map_or_else(empty, Ok)?];
    let capacity = caches[0].extents::<4>("the past keys")?[2];
    if cx.flag("sliding_window_cache", false)? && total > capacity {
        unsupported!("a cache of {capacity} that drops some of {total} tokens");
    }
    // A first prompt may be shorter than its padding.
    let past = lengths.cast(DType::I32)?.minus(tokens as i64 - 1)?.max(0)?;
    let most = capacity.min(total.max(capacity).saturating_sub(tokens));
    ensure!(total >= tokens, "its total length is {total}, but it has {tokens} new tokens");
    past.less(most as i64 + 1)?.assert(format!("a sequence has more than {most} past tokens"))?;

    let (interleaved, given) = (cx.flag("rotary_interleaved", false)?, cx.optional(9)?);
    if cx.flag("do_rotary", false)? {
        let counted = |first: Value<'g>| first.along(0, 2)?.plus(cx.graph.iota(tokens, 1, 2)?);
        let positions = match given.map(|it| it.saturate(DType::I32)).transpose()? {
            // Of a first prompt's positions, only the very first counts.
            Some(given) if total == tokens => counted(given.along(0, 1)?.slice_axis(0, 0, 1)?)?,
            Some(given) => given,
            None => counted(past)?,
        };
        let angles = Angles::read(cx, 7, Some(positions), interleaved)?;
        turned = [angles.turn(turned[0], None)?, angles.turn(turned[1], None)?];
    } else {
        cx.optional(7).and(cx.optional(8))?;
    }

    let [queries, keys, values] = [turned[0], turned[1], values?].map(|x| permute(x, &[0, 2, 1, 3]));
    let (queries, keys, values, length) = (queries?, keys?, values?, capacity + tokens);
    let fitted = |bias: Value<'g>| {
        let given = bias.extents::<4>("the bias")?[3].min(length);
        bias.slice_axis(3, 0, given)?.pad_axis(3, [0, length - given], 0)
    };
    let op = Op::Attention {
        scale: cx
            .optional_float("scale")?
            .filter(|&it| it != 0.0)
            .unwrap_or(1.0 / (size as f64).sqrt())
            .into(),
        cap: cx.float("softcap", 0.0)?.into(),
        causal: cx.flag("causal", true)?,
        window: cx.int("local_window_size", -1)?.clamp(0, length as i64) as usize % length.max(1),
        limited: false,
        zero_nans: false,
    };
    let bias = cx.optional(10)?.map(fitted).transpose()?;
    let result =
        Attending { past: Some(caches), count: Some(past), bias }.attend(op, [queries, keys, values])?;
    let present = |cache: Value<'g>, new| {
        append_rows(cache.pad_axis(2, [0, total.saturating_sub(capacity)], 0)?, new, past)
    };
    Ok(vec![
        result.reshape(&[batch, tokens, heads * size])?,
        present(caches[0], keys)?,
        present(caches[1], values)?,
    ])
}

fn refuse_the_rest(cx: Context) -> Result<()> {
    // They concern inputs that are refused.
    cx.ignore(&["qk_norm_epsilon", "q_norm_epsilon", "k_norm_epsilon"]);
    for name in ["k_quant_type", "v_quant_type"] {
        cx.choice(name, &["NONE"])?;
    }
    for name in ["kv_cache_bit_width", "qk_output", "smooth_softmax"] {
        if cx.int(name, 0)? > 0 {
            unsupported!("the attribute {name:?}");
        }
    }
    if cx.int("local_window_size", -1)? == 0 {
        unsupported!("a window of no keys");
    }
    Ok(())
}
