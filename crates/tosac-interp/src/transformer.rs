//! Attention, and products of rounded rows.

use tosac_ir::{Op, Tensor, TensorType};

pub fn attention(op: &Op, inputs: &[&Tensor], ty: TensorType) -> Tensor {
    let Op::Attention { scale, cap, causal, window, limited, zero_nans } = *op else { unreachable!() };
    let extents = |at: usize| -> [usize; 4] { std::array::from_fn(|axis| inputs[at].shape()[axis]) };
    let ([batch, heads, tokens, _], [_, shared, count, width]) = (extents(0), extents(2));
    let row = |operand: usize, [image, head, token]: [usize; 3]| {
        let [_, heads, tokens, size] = extents(operand);
        &inputs[operand].as_slice::<f32>()[((image * heads + head) * tokens + token) * size..][..size]
    };
    let bias = |at: [usize; 4]| {
        inputs.get(6).map_or(0.0, |bias| {
            let position =
                at.iter().zip(bias.shape()).fold(0, |all, (at, extent)| all * extent + at % extent);
            bias.get(position).as_float()
        })
    };
    let mut results = Vec::with_capacity(ty.elements());
    for at in 0..batch * tokens * heads {
        let (image, token, head) = (at / heads / tokens, at / heads % tokens, at % heads);
        let past = inputs[5].get(image).as_int().clamp(0, extents(3)[2] as i64) as usize;
        let seen = |new: usize, key: usize| match key.checked_sub(past) {
            Some(key) => row(new, [image, head / (heads / shared), key]),
            None => row(new + 2, [image, head / (heads / shared), key]),
        };
        let score = |key: usize| {
            let mut score = dot(row(0, [image, head, token]), seen(1, key)) * scale.as_float();
            if cap.as_float() > 0.0 {
                score = (score / cap.as_float()).tanh() * cap.as_float();
            }
            let score = (score + bias([image, head, key, token])) as f32;
            f64::from(if limited { score.clamp(f32::MIN, f32::MAX) } else { score })
        };
        let first = if window > 0 { (past + token + 1).saturating_sub(window) } else { 0 };
        let keys = first..past + if causal { count.min(token + 1) } else { count };
        let scores: Vec<f64> = keys.clone().map(score).collect();
        let largest = scores.iter().copied().fold(f64::NEG_INFINITY, f64::max);
        let weights: Vec<f64> = scores.iter().map(|score| (score - largest).exp()).collect();
        let (total, mut sums) = (weights.iter().sum::<f64>(), vec![0.0; width]);
        for (key, weight) in keys.zip(weights) {
            sums.iter_mut().zip(seen(2, key)).for_each(|(sum, &value)| *sum += weight * f64::from(value));
        }
        let is_zero = zero_nans && (total.is_nan() || total == 0.0);
        results.extend(sums.into_iter().map(|sum| if is_zero { 0.0 } else { sum / total }));
    }
    Tensor::from_floats(ty, results)
}

fn dot(left: &[f32], right: &[f32]) -> f64 {
    left.iter().zip(right).map(|(&left, &right)| f64::from(left) * f64::from(right)).sum()
}

pub fn rounded_dense(input: &Tensor, weights: &Tensor, block: usize, ty: TensorType) -> Tensor {
    let round = |block: &[f32]| {
        let largest = f32::from_bits(block.iter().map(|it| it.abs().to_bits()).max().unwrap_or(0));
        let factor = 127.0 / largest.max(Op::LEAST_ROUNDED);
        block.iter().map(|value| (value * factor).round_ties_even() * (largest / 127.0)).collect::<Vec<_>>()
    };
    let rounded: Vec<f32> = input.as_slice().chunks(block).flat_map(round).collect();
    let (depth, units) = (input.shape()[1], ty.shape[1]);
    let mut results = vec![0.0; ty.elements()];
    for unit in 0..units {
        let weights = weights.part(unit * depth..(unit + 1) * depth);
        for (number, row) in rounded.chunks(depth).enumerate() {
            results[number * units + unit] = dot(row, weights.as_slice());
        }
    }
    Tensor::from_floats(ty, results)
}
