//! Index arithmetic, each step of it in the outermost loop that it depends on, and pointers that follow loops.

use tosac_codegen::loops::{Place, SCRATCH};
use tosac_ir::DType;
use tosac_opt::expr::{Kind, Op};
use tosac_opt::index::{Atom, Counter, Index};

use super::{Loop, Lowering};
use crate::code::{Access, Action, Address, Class, Inst, Reg};
use crate::machine::Selector;

/// Leaves room in 32 bits for the offsets inside one access.
const FARTHEST: i64 = 1 << 30;
/// The argument that holds a kernel's weights and tables.
const CONSTANTS: usize = 0;

impl<S: Selector> Lowering<'_, S> {
    /// An operation on 64-bit indices, shared with every equal one.
    pub(super) fn compute(&mut self, op: Op, a: Reg, b: Reg) -> Reg {
        let code = self.isa.code();
        match (op, code.as_integer(a), code.as_integer(b)) {
            (_, Some(a), Some(b)) if let Some(known) = op.evaluate(Kind::I64, a, b) => {
                return code.integer(known);
            }
            (Op::Add | Op::Sub | Op::Shl | Op::Shr, _, Some(0)) => return a,
            (Op::Add, Some(0), _) => return b,
            _ => {}
        }
        if let Some(&known) = self.computed.get(&(op, a, b)).filter(|&&known| code.is_visible(known)) {
            return known;
        }
        let depth = code.depth_for([a, b]);
        let result = self.at_depth(depth, |this| this.code().scalar(op, Kind::I64, &[a, b]));
        self.computed.insert((op, a, b), result);
        result
    }

    fn compute_with(&mut self, op: Op, a: Reg, b: i64) -> Reg {
        let b = self.code().integer(b);
        self.compute(op, a, b)
    }

    fn scaled(&mut self, value: Reg, factor: i64) -> Reg {
        match factor > 0 && factor.count_ones() == 1 {
            true => self.compute_with(Op::Shl, value, factor.ilog2().into()),
            false => self.compute_with(Op::Mul, value, factor),
        }
    }

    fn loop_of(&mut self, counter: Counter) -> &mut Loop {
        self.loops.iter_mut().rfind(|open| open.id == counter.id).expect("a counter is inside its loop")
    }

    fn quotient(&mut self, dividend: &Index, divisor: i64) -> Reg {
        let (value, bits) = (self.index(dividend), dividend.range().1.max(1).ilog2() + 1);
        if divisor.count_ones() == 1 {
            return self.compute_with(Op::Shr, value, divisor.ilog2().into());
        }
        if bits > 31 || divisor > FARTHEST {
            return self.compute_with(Op::Div, value, divisor);
        }
        // The reciprocal, rounded up, has an error too small to reach the next whole number.
        let shift = bits.max(30) + divisor.ilog2() + 1;
        let product = self.compute_with(Op::Mul, value, (1u64 << shift).div_ceil(divisor as u64) as i64);
        self.compute_with(Op::Shr, product, shift.into())
    }

    fn atom(&mut self, atom: &Atom) -> Reg {
        match atom {
            Atom::Counter(counter) => {
                let open = self.loop_of(*counter);
                open.counted = true;
                open.counter
            }
            Atom::Div(dividend, divisor) => self.quotient(dividend, *divisor),
            Atom::Mod(dividend, modulus) => {
                let value = self.index(dividend);
                if modulus.count_ones() == 1 {
                    return self.compute_with(Op::And, value, modulus - 1);
                }
                let quotient = self.quotient(dividend, *modulus);
                let whole = self.scaled(quotient, *modulus);
                self.compute(Op::Sub, value, whole)
            }
            Atom::Clamp(index, low, high) => {
                let (value, (least, most)) = (self.index(index), index.range());
                let raised = if least < *low { self.compute_with(Op::Max, value, *low) } else { value };
                if most > *high { self.compute_with(Op::Min, raised, *high) } else { raised }
            }
        }
    }

    /// An index without its constant.
    pub(super) fn sum(&mut self, index: &Index) -> Reg {
        let mut sum = self.code().integer(0);
        for (atom, factor) in index.terms() {
            let value = self.atom(atom);
            let term = self.scaled(value, *factor);
            sum = self.compute(Op::Add, sum, term);
        }
        sum
    }

    pub(super) fn index(&mut self, index: &Index) -> Reg {
        let sum = self.sum(index);
        self.compute_with(Op::Add, sum, index.offset())
    }

    fn argument(&mut self, number: usize) -> Reg {
        if number == SCRATCH {
            return Reg::PARAMETERS[1];
        }
        self.arguments.get(&number).copied().unwrap_or_else(|| {
            let [base, index] = [Reg::PARAMETERS[0], Reg::NONE];
            let address = Address { base, index, shift: 0, offset: 8 * number as i32, constant: true };
            let pointer = self.at_depth(0, |this| this.code().load(Access::Scalar(DType::I64), address, 8));
            self.arguments.insert(number, pointer);
            pointer
        })
    }

    /// `base + stride · counter`, and then some bytes further: `wish`, if the pointer is new.
    fn following(&mut self, base: Reg, counter: Counter, stride: i64, wish: i64) -> (Reg, i64) {
        let Loop { depth, counter: key, start, .. } = *self.loop_of(counter);
        if let Some(&known) = self.pointers.get(&(base, key, stride)) {
            return known;
        }
        let skipped = self.scaled(start, stride);
        let (first, ahead) = (self.compute(Op::Add, base, skipped), self.code().integer(wish));
        let result = self.at_depth(depth, |this| this.code().register(Class::General, 8));
        let start = self.code().on_scalars(Action::Scalar(Op::Add), Kind::I64, &[first, ahead]);
        self.at_depth(depth - 1, |this| match wish {
            0 => this.code().assign(result, first),
            _ => this.code().push(Inst { result, ..start }),
        });
        self.loop_of(counter).pointers.push((result, stride));
        self.pointers.insert((base, key, stride), (result, wish));
        (result, wish)
    }

    pub(super) fn address(&mut self, place: &Place) -> Address {
        // The outermost terms come first, and a loop's own counter before what else changes in that loop.
        let mut terms: Vec<(usize, Result<Counter, Reg>, i64)> =
            Vec::with_capacity(place.bytes.terms().len());
        for (atom, factor) in place.bytes.terms() {
            terms.push(match atom {
                Atom::Counter(counter) => (2 * self.loop_of(*counter).depth, Ok(*counter), *factor),
                _ => {
                    let value = self.atom(atom);
                    (2 * self.code().registers[value.at()].block.0 + 1, Err(value), *factor)
                }
            });
        }
        terms.sort_by_key(|(order, ..)| *order);
        let (mut base, mut offset) = (self.argument(place.argument), place.bytes.offset());
        for (at, &(_, term, factor)) in terms.iter().enumerate() {
            match term {
                Ok(counter) => {
                    // Small offsets have shorter encodings.
                    let (pointer, ahead) =
                        self.following(base, counter, factor, if at + 1 == terms.len() { offset } else { 0 });
                    (base, offset) = (pointer, offset - ahead);
                }
                Err(value) => {
                    let bytes = self.scaled(value, factor);
                    base = self.compute(Op::Add, base, bytes);
                }
            }
        }
        if offset.abs() > FARTHEST {
            (base, offset) = (self.compute_with(Op::Add, base, offset), 0);
        }
        let constant = place.argument == CONSTANTS;
        let address = Address { base, index: Reg::NONE, shift: 0, offset: offset as i32, constant };
        place.offset.map_or(address, |offset| self.indexed(address, place.storage, self.value(offset)))
    }

    /// The address of the element that a scalar counts, from one that has no index.
    pub(super) fn indexed(&mut self, address: Address, storage: DType, offset: super::Value) -> Address {
        let index = self.apply(Op::Convert(Kind::I64), &[offset]).reg;
        Address { index, shift: storage.size().ilog2() as u8, ..address }
    }

    /// An address that has no index.
    pub(super) fn plain_address(&mut self, place: &Place) -> Address {
        let address = self.address(place);
        if !address.index.exists() {
            return address;
        }
        let code = self.code();
        let shift = code.integer(address.shift.into());
        let bytes = code.scalar(Op::Shl, Kind::I64, &[address.index, shift]);
        Address { base: code.scalar(Op::Add, Kind::I64, &[address.base, bytes]), index: Reg::NONE, ..address }
    }
}
