//! Rules of the operators that transformers spend their time in.

use super::{Operand, Types, single};
use crate::DType::{F32, I32};
use crate::{Op, ensure};

pub fn attention(_: &Op, operands: &[Operand]) -> Types {
    let [batch, heads, tokens, size] = operands[0].extents("queries")?;
    let [_, shared, count, width] = operands[2].extents("values")?;
    let [_, _, capacity, _] = operands[3].extents("past_keys")?;
    operands[0].one_of("queries", &[F32])?;
    operands[1].exactly("keys", F32, &[batch, shared, count, size])?;
    operands[2].exactly("values", F32, &[batch, shared, count, width])?;
    operands[3].exactly("past_keys", F32, &[batch, shared, capacity, size])?;
    operands[4].exactly("past_values", F32, &[batch, shared, capacity, width])?;
    operands[5].exactly("past", I32, &[batch])?;
    ensure!(heads.checked_rem(shared) == Some(0), "{heads} heads cannot share {shared}");
    ensure!(count > 0 && size > 0, "there are no keys");
    ensure!(operands.len() <= 7, "there is more than one bias");
    if let Some(bias) = operands.get(6) {
        bias.one_of("bias", &[F32])?;
        let full = [batch, heads, capacity + count, tokens];
        let fits =
            bias.extents::<4>("bias")?.into_iter().zip(full).all(|(own, full)| own == 1 || own == full);
        ensure!(fits, "bias is {}, which does not broadcast to {full:?}", bias.ty);
    }
    single(F32, [batch, tokens, heads, width])
}

pub fn rounded_dense(op: &Op, operands: &[Operand]) -> Types {
    let Op::RoundedDense { block } = *op else { unreachable!() };
    let ([rows, depth], [units, _]) = (operands[0].extents("input")?, operands[1].extents("weight")?);
    operands[0].one_of("input", &[F32])?;
    operands[1].exactly("weight", F32, &[units, depth])?;
    ensure!(
        depth > 0 && depth.checked_rem(block) == Some(0),
        "rows of {depth} do not make blocks of {block}"
    );
    single(F32, [rows, units])
}
