//! Loads and stores of every format. Neither touches a byte that the loop IR does not name.

use tosac_codegen::loops::{Format, Type};
use tosac_ir::DType;
use tosac_opt::expr::{Kind, Op, Range};

use super::{Lowering, Value, words};
use crate::code::{Access, Address, Reg};
use crate::machine::Selector;

/// How far ahead a kernel that streams asks for its operands, so that fetching them overlaps its arithmetic.
const PREFETCH_BYTES: usize = 1024;

fn whole(count: usize) -> Option<Access> {
    (count >= 4 && count.is_power_of_two()).then_some(Access::Vector(count as u8))
}

impl<S: Selector> Lowering<'_, S> {
    fn load_bytes(&mut self, address: Address, count: usize, bytes: usize) -> Reg {
        match whole(count) {
            Some(access) => self.code().load(access, address, bytes),
            None if count == 0 => self.code().pattern(0, bytes.max(16)),
            None => self.isa.load_part(address, count, bytes.max(16)),
        }
    }

    fn store_bytes(&mut self, address: Address, value: Reg, count: usize) {
        if count == 0
            || self.function.streams
                && count.is_multiple_of(16)
                && self.isa.stream(address, value, count).is_some()
        {
            return;
        }
        match whole(count) {
            Some(access) => self.code().store(access, address, value),
            None => self.isa.store_part(address, value, count),
        }
    }

    pub(super) fn load(
        &mut self,
        address: Address,
        storage: DType,
        format: Format,
        lanes: usize,
        count: usize,
    ) -> Value {
        let (ty, each, bytes) =
            (Type { kind: format.kind(storage), lanes }, format.bytes(storage), 4 * lanes);
        if self.function.streams && lanes > 1 {
            self.isa.prefetch(address.plus(PREFETCH_BYTES), 1);
        }
        let reg = match format {
            Format::Columns => {
                let row = |row: usize| (row * lanes, (4 * count).saturating_sub(row * lanes).min(lanes));
                let rows = [0, 1, 2, 3].map(row).map(|(first, count)| match count {
                    0 => self.literal(ty, 0),
                    _ => self.load(address.plus(first), DType::U8, Format::Element, lanes, count),
                });
                return self.join(&rows);
            }
            Format::Element | Format::Word if lanes == 1 && ty.kind != Kind::F32 => {
                let storage = if format == Format::Word { DType::I32 } else { storage };
                self.code().load(Access::Scalar(storage), address, 8)
            }
            _ if ty.kind == Kind::I64 => {
                let lower = (8 * count).min(bytes);
                let halves = [(0, lower), (bytes, 8 * count - lower)];
                return Value::halves(
                    lanes,
                    halves.map(|(first, count)| self.load_bytes(address.plus(first), count, bytes)),
                );
            }
            _ if each == 4 => self.load_bytes(address, 4 * count, bytes),
            _ => {
                let narrow = self.load_bytes(address, each * count, each * lanes);
                let wide = self.isa.widen(storage, format, narrow, bytes.max(16));
                if lanes == 1 { self.isa.lane(ty.kind, wide, 0, 16) } else { wide }
            }
        };
        Value::new(ty, reg)
    }

    fn clamp(&mut self, value: Value, clamp: Option<Range>) -> Value {
        let Some(Range(low, high)) = clamp else { return value };
        let raised = self.with(Op::Max, value, low);
        self.with(Op::Min, raised, high)
    }

    pub(super) fn store(
        &mut self,
        address: Address,
        storage: DType,
        values: &[Value],
        count: usize,
        clamp: Option<Range>,
    ) {
        let (value, size) = (values[0], storage.size());
        let Type { kind, lanes } = value.ty;
        if kind != Kind::F32 && (kind == Kind::I64) != (size == 8) && lanes > 1
            || lanes == 1 && size == 8 && kind == Kind::I32
        {
            let convert = |&value: &Value| {
                let clamped = self.clamp(value, clamp);
                self.apply(Op::Convert(if size == 8 { Kind::I64 } else { Kind::I32 }), &[clamped])
            };
            let converted: Vec<Value> = values.iter().map(convert).collect();
            return self.store(address, storage, &converted, count, None);
        }
        match values {
            [_] if lanes == 1 && (kind != Kind::F32 || size == 2) => {
                let value = if kind == Kind::F32 {
                    self.apply(Op::ToF16, &[value])
                } else {
                    self.clamp(value, clamp)
                };
                self.code().store(Access::Scalar(storage), address, value.reg);
            }
            [_] if size >= 4 => {
                let (value, lower) = (self.clamp(value, clamp), (size * count).min(value.bytes()));
                self.store_bytes(address, value.reg, lower);
                self.store_bytes(address.plus(lower), value.upper, size * count - lower);
            }
            _ if lanes > 1
                && size < 4
                && let regs = values.iter().map(|value| value.reg).collect::<Vec<_>>()
                && let Some(narrow) = self.isa.narrow(storage, kind, &regs, clamp, value.bytes()) =>
            {
                self.store_bytes(address, narrow, size * count);
            }
            _ => {
                for (part, lane) in
                    (0..values.len()).flat_map(|part| (0..lanes).map(move |lane| (part, lane)))
                {
                    let run = lanes.min(4);
                    let element = (lane / run * values.len() + part) * run + lane % run;
                    if element < count {
                        let scalar = self.lane(values[part], lane);
                        self.store(address.plus(size * element), storage, &[scalar], 1, clamp);
                    }
                }
            }
        }
    }

    pub(super) fn gather(&mut self, address: Address, storage: DType, offsets: Value) -> Value {
        let ty = Type { kind: Kind::stored(storage), lanes: offsets.ty.lanes };
        if ty.lanes > 1
            && ty.kind != Kind::I64
            && offsets.ty.kind == Kind::I32
            && let Some(found) = self.isa.gather(storage, address, offsets.reg, offsets.bytes())
        {
            return match storage.size() {
                4 => Value::new(ty, found),
                _ => self.field(Value::new(words(ty.lanes), found), storage, 0),
            };
        }
        self.gather_by_lanes(address, storage, offsets)
    }

    /// Unlike an instruction that gathers, it reads nothing past an element.
    pub(super) fn gather_by_lanes(&mut self, address: Address, storage: DType, offsets: Value) -> Value {
        let element = |lane| {
            let offset = self.lane(offsets, lane);
            let address = self.indexed(address, storage, offset);
            self.load(address, storage, Format::Element, 1, 1)
        };
        let elements: Vec<Value> = (0..offsets.ty.lanes).map(element).collect();
        self.assemble(Type { kind: Kind::stored(storage), lanes: elements.len() }, &elements)
    }
}
