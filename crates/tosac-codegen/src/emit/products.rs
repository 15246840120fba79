//! Multiplying by packed weights.

use tosac_ir::DType;
use tosac_opt::expr::{Kind, Op};
use tosac_opt::index::Index;
use tosac_target::Dot;

use crate::loops::{Builder, Expr, Format, Level, Place, Statement, Var};

pub const CACHE_LINE: usize = 64;

pub fn accumulator_storage(kind: Kind) -> DType {
    if kind == Kind::F32 { DType::F32 } else { DType::I32 }
}

/// `accumulator += activation · weight`, as the convolution's instruction does it.
pub fn multiply_add(b: &mut Builder, dot: Option<Dot>, accumulator: Var, activation: Var, weight: Var) {
    let ty = b.ty(accumulator);
    let operands = [accumulator, b.splat(activation, ty.lanes), b.splat(weight, ty.lanes)];
    b.push(Statement::Set(accumulator, dot.map_or(Expr::MulAdd(operands), |dot| Expr::Dot(dot, operands))));
    if ty.lanes > 1 && ty.kind != Kind::F32 {
        b.push(Statement::Pin(accumulator));
    }
}

/// Vector `number` of the packed data at `place`.
pub fn packed(b: &mut Builder, place: &Place, number: usize, lanes: usize, dot: Option<Dot>) -> Var {
    let format = match dot {
        None if place.storage == DType::F16 => Format::Half,
        None => Format::Element,
        Some(Dot::I16) if place.storage == DType::I8 => Format::BytePair,
        Some(_) => Format::Word,
    };
    b.load(place.plus(number * lanes * dot.map_or(1, Dot::group)), format, lanes, lanes)
}

/// Asks for `count` of the `shares` of the `bytes` at `next`, from number `first` on. Weights that come from memory
/// arrive this way while the block before them is in use.
pub fn ask_for_share(
    b: &mut Builder,
    next: &Place,
    bytes: usize,
    (first, count): (Index, usize),
    shares: usize,
) {
    let (each, next) = (bytes.div_ceil(shares), Place { storage: DType::U8, ..next.clone() });
    for line in (0..count * each).step_by(CACHE_LINE) {
        b.push(Statement::Prefetch(next.plus(first.clone() * each + line), Level::Second));
    }
}

/// Adds up the lanes of each of `sums`, which are integers. The totals lie in order, in as few vectors as hold them.
pub fn totals(b: &mut Builder, sums: &[Var]) -> Vec<Var> {
    let lanes = b.ty(sums[0]).lanes;
    let mut halve = |both: &[Var]| {
        let mut side =
            |odd| b.shuffle(both[0], both[both.len() - 1], (0..lanes).map(|it| 2 * it + odd).collect());
        let sides = [side(0), side(1)];
        b.apply(Op::Add, &sides)
    };
    (0..lanes.ilog2()).fold(sums.to_vec(), |sums, _| sums.chunks(2).map(&mut halve).collect())
}
