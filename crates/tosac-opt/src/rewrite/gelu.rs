//! Finds GELU where it is written out with `erf`. As one function it is shorter, and more accurate below zero.

use std::f64::consts::FRAC_1_SQRT_2;

use tosac_ir::{DType, Op};
use tosac_legalize::Value;

use super::pattern::{factors, made_by, number};
use super::{Replacement, Site};

/// The `x` of `1 + erf(x / sqrt(2))`.
fn gated(gate: Value) -> Option<Value> {
    let terms = made_by(gate, &Op::Add)?;
    let error =
        (0..2).find_map(|at| made_by(terms[at], &Op::Erf).filter(|_| number(terms[1 - at]) == Some(1.0)))?;
    let (inner, factor) = factors(error[0]);
    let [x] = inner[..] else { return None };
    ((factor - FRAC_1_SQRT_2).abs() <= f64::from(f32::EPSILON)).then_some(x)
}

pub fn recognise(site: &mut Site) -> Replacement {
    if *site.op != Op::Mul || site.results[0].dtype != DType::F32 {
        return Ok(None);
    }
    let ty = site.results[0].clone();
    site.fluently(|operands| {
        let [(left, by_left), (right, by_right)] = [0, 1].map(|at| factors(operands[at]));
        let (&[first, second], 0.5) = (&[left, right].concat()[..], by_left * by_right) else {
            return Ok(None);
        };
        let is_gated =
            |&(x, gate): &(Value, Value)| x.ty() == ty && gated(gate).is_some_and(|it| it.id == x.id);
        [(first, second), (second, first)]
            .into_iter()
            .find(is_gated)
            .map(|(x, _)| tosac_ops::plain_gelu(x))
            .transpose()
    })
}
