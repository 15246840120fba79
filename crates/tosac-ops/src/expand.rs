//! TOSA's transcendental operators, in terms of primitive ones.

use tosac_ir::{Builder, DType, Op, Result, ValueId, ensure};

use crate::{Expr, Scope, math};

/// Takes f32 operands and the type that they were widened from.
type Rule = for<'s> fn(&[Expr<'s>], DType) -> Expr<'s>;

fn rule(op: &Op) -> Option<Rule> {
    Some(match op {
        Op::Cos => |x, source| math::cos(x[0], source),
        Op::Erf => |x, _| math::erf(x[0]),
        Op::Exp => |x, _| math::exp(x[0]),
        Op::Log => |x, _| math::log(x[0]),
        Op::Pow => |x, _| math::pow(x[0], x[1]),
        Op::Reciprocal => |x, _| 1.0 / x[0],
        Op::Rsqrt => |x, _| 1.0 / x[0].sqrt(),
        Op::Sigmoid => |x, _| math::sigmoid(x[0]),
        Op::Sin => |x, source| math::sin(x[0], source),
        Op::Tanh => |x, _| math::tanh(x[0]),
        _ => return None,
    })
}

/// Whether [`expand`] rewrites this operator.
pub fn is_expanded(op: &Op) -> bool {
    rule(op).is_some()
}

/// Adds primitive element-wise operators that compute `op` of `operands`, or returns `None` and adds
/// nothing if `op` is not one of TOSA's transcendental operators.
pub fn expand(builder: &mut Builder, op: &Op, operands: &[ValueId]) -> Result<Option<ValueId>> {
    let Some(rule) = rule(op) else { return Ok(None) };
    let (given, expected) = (operands.len(), op.operand_names().len());
    ensure!(given == expected, "{} has {given} operands; expected {expected}", op.name());
    let dtype = builder.ty(operands[0]).dtype;
    let result = Scope::build(builder, |scope| {
        let widened: Vec<Expr> = operands.iter().map(|&value| scope.value(value).to_f32()).collect();
        rule(&widened, dtype).cast(dtype)
    });
    result.map(Some)
}
