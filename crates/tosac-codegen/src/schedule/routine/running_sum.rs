//! Running sums, with the lanes across the columns.

use tosac_opt::expr::Kind;

use super::Operand;
use super::notation::{Array, Term, Writer};

/// Sums that run side by side, to hide the latency of adding and to use whole cache lines.
const CHAINS: usize = 4;

pub fn sum<'w>(w: &'w Writer, input: Operand<'w>, exclusive: bool, reverse: bool, result: Array<'w>) {
    let (length, columns) = (input.shape[1], input.shape[2]);
    let lanes = w.lanes(result.storage, columns);
    let width = lanes * CHAINS.min(columns / lanes);
    w.tasks(input.shape[0], |block| {
        w.each(columns.div_ceil(width), |strip| {
            // The last strip overlaps the one before it.
            let first = block * (length * columns) + (strip * width).min(columns - width);
            let zero = 0.value(w, Kind::stored(result.storage)).splat(lanes);
            let sums: Vec<_> = (0..width).step_by(lanes).map(|column| (column, w.variable(zero))).collect();
            w.each(length, |step| {
                let row = first + if reverse { w.int(length - 1) - step } else { step } * columns;
                for (column, sum) in sums {
                    let before = sum.get();
                    let after = before + input.elements.vector(row + column, lanes);
                    result.put(row + column, if exclusive { before } else { after });
                    sum.set(after);
                }
            });
        });
    });
}
