//! Looking back at how a value was made.

use tosac_ir::Op;
use tosac_legalize::Value;

/// Products inside a product that are followed.
const MAX_DEPTH: usize = 3;

/// The operands of `x`, if `op` makes it.
pub fn made_by<'g>(x: Value<'g>, op: &Op) -> Option<Vec<Value<'g>>> {
    x.producer()
        .filter(|node| node.op == *op)
        .map(|node| node.inputs.iter().map(|&id| x.graph.value(id)).collect())
}

pub fn unreshaped(x: Value) -> Value {
    made_by(x, &Op::Reshape).map_or(x, |operands| unreshaped(operands[0]))
}

/// The one number that a constant holds.
pub fn number(x: Value) -> Option<f64> {
    x.data()?.as_splat().map(|value| value.as_float())
}

/// Floats as a product of values and a number, in whatever order and with whatever divisions it was written.
pub fn factors(x: Value) -> (Vec<Value>, f64) {
    fn collect<'g>(x: Value<'g>, depth: usize, found: &mut (Vec<Value<'g>>, f64)) {
        if let Some(number) = number(x).filter(|_| x.elements() == 1) {
            found.1 *= number;
        } else if let Some(both) = made_by(x, &Op::Mul).filter(|_| depth < MAX_DEPTH) {
            both[..2].iter().for_each(|&factor| collect(factor, depth + 1, found));
        } else if let Some(both) =
            made_by(x, &Op::Div).filter(|it| depth < MAX_DEPTH && it[1].elements() == 1)
            && let Some(divisor) = number(both[1])
        {
            found.1 /= divisor;
            collect(both[0], depth + 1, found);
        } else {
            found.0.push(x);
        }
    }
    let mut found = (Vec::new(), 1.0);
    collect(x, 0, &mut found);
    found
}
