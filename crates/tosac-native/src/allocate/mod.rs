//! Gives out registers in one pass over the instructions, and encodes each as it goes.
//!
//! When none is free, the value whose next use is farthest leaves. Before a loop, what it takes from outside
//! competes for the registers that its own values leave over, so that spills happen around inner loops.

mod control;
mod liveness;

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use liveness::{Liveness, needs};
use tosac_ir::DType;

use crate::code::{Access, Action, Address, Class, Code, Constant, Home, Inst, MOST_BYTES, Reg, Register};
use crate::machine::{Base, Encoder, Location, Operands};

const CLASSES: [Class; 2] = [Class::General, Class::Vector];
/// The first sixteen registers.
const LOW: u32 = 0xffff;

/// The registers of one class at some point. A live value that none holds is at home.
#[derive(Clone, Copy)]
struct File {
    holders: [Reg; 32],
    taken: u32,
    /// Those whose value is not also at home.
    dirty: u32,
}

type State = [File; 2];

fn bits(mut mask: u32) -> impl Iterator<Item = u8> {
    std::iter::from_fn(move || {
        let bit = (mask != 0).then(|| mask.trailing_zeros() as u8)?;
        mask &= mask - 1;
        Some(bit)
    })
}

struct Allocator<'a, E: Encoder> {
    encoder: &'a mut E,
    insts: &'a [Inst<E::Opcode>],
    registers: &'a [Register],
    constants: &'a [Constant],
    liveness: Liveness,
    now: u32,
    state: State,
    /// By value: the register that holds it.
    held: Vec<Option<u8>>,
    /// By class: the registers that the present instruction needs.
    locked: [u32; 2],
    /// By value: where it is in the stack frame, or among the constants.
    offsets: Vec<Option<i32>>,
    /// By the logarithm of their size: the frame's slots, each with the end of its value's life.
    slots: [BinaryHeap<Reverse<(u32, i32)>>; 7],
    frame: usize,
    control: control::Control,
}

/// Writes a kernel's constants and then its code, and returns where the code starts.
pub fn allocate<E: Encoder>(code: &mut Code<E::Opcode>, encoder: &mut E) -> usize {
    let mut insts = code.close();
    liveness::prune(&mut insts, &mut code.registers);
    let (registers, count) = (&code.registers[..], code.registers.len());
    let mut allocator = Allocator {
        encoder,
        insts: &insts,
        registers,
        constants: &code.constants,
        liveness: Liveness::of(&insts, registers),
        now: 0,
        state: [File { holders: [Reg::NONE; 32], taken: 0, dirty: 0 }; 2],
        held: vec![None; count],
        locked: [0; 2],
        offsets: vec![None; count],
        slots: Default::default(),
        frame: 0,
        control: control::Control::new(count),
    };
    let entry = allocator.write_constants();
    allocator.encoder.enter();
    for (reg, number) in Reg::PARAMETERS.into_iter().zip(E::PARAMETERS) {
        allocator.bind(reg, number, true);
    }
    allocator.drop_dead();
    for inst in &insts {
        allocator.now += 1;
        allocator.locked = [0; 2];
        match inst.action {
            action if action.is_control() => allocator.follow(action),
            Action::Copy => allocator.copy(inst),
            _ => allocator.compute(*inst),
        }
    }
    allocator.encoder.leave(allocator.frame.next_multiple_of(MOST_BYTES));
    entry
}

impl<E: Encoder> Allocator<'_, E> {
    fn write_constants(&mut self) -> usize {
        let bytes = self.encoder.bytes();
        for (at, register) in self.registers.iter().enumerate() {
            if let Home::Constant(number) = register.home
                && self.liveness.lives[at].end > 0
            {
                let size = usize::from(register.bytes);
                bytes.resize(bytes.len().next_multiple_of(size), 0);
                self.offsets[at] = Some(bytes.len() as i32);
                bytes.extend_from_slice(&self.constants[number].content[..size]);
            }
        }
        bytes.resize(bytes.len().next_multiple_of(MOST_BYTES), 0);
        bytes.len()
    }

    fn class(&self, reg: Reg) -> usize {
        self.registers[reg.at()].class as usize
    }

    fn ends(&self, reg: Reg) -> bool {
        self.liveness.lives[reg.at()].end <= self.now
    }

    fn free(&self, class: usize) -> u32 {
        self.encoder.registers(CLASSES[class]) & !self.state[class].taken & !self.locked[class]
    }

    fn bind(&mut self, reg: Reg, number: u8, dirty: bool) {
        let file = &mut self.state[self.registers[reg.at()].class as usize];
        file.holders[usize::from(number)] = reg;
        file.taken |= 1 << number;
        file.dirty = file.dirty & !(1 << number) | u32::from(dirty) << number;
        self.held[reg.at()] = Some(number);
    }

    /// Takes a value out of its register, if it is in one, and says whether it was dirty.
    fn release(&mut self, reg: Reg) -> bool {
        let Some(number) = self.held[reg.at()].take() else { return false };
        let file = &mut self.state[self.registers[reg.at()].class as usize];
        let dirty = file.dirty >> number & 1 == 1;
        file.holders[usize::from(number)] = Reg::NONE;
        file.taken &= !(1 << number);
        file.dirty &= !(1 << number);
        dirty
    }

    fn occupants(&self, class: usize) -> impl Iterator<Item = Reg> + use<E> {
        let file = self.state[class];
        bits(file.taken).map(move |number| file.holders[usize::from(number)])
    }

    fn drop_dead(&mut self) {
        for reg in self.occupants(0).chain(self.occupants(1)) {
            if self.ends(reg) {
                self.release(reg);
            }
        }
    }

    fn slot(&mut self, reg: Reg) -> Location {
        let size = usize::from(self.registers[reg.at()].bytes);
        let offset = *self.offsets[reg.at()].get_or_insert_with(|| {
            let slots = &mut self.slots[size.ilog2() as usize];
            let offset = match slots.peek() {
                Some(&Reverse((end, offset))) if end < self.now => slots.pop().map_or(offset, |_| offset),
                _ => {
                    self.frame = self.frame.next_multiple_of(size) + size;
                    (self.frame - size) as i32
                }
            };
            slots.push(Reverse((self.liveness.lives[reg.at()].end, offset)));
            offset
        });
        Location::new(Base::Stack, offset)
    }

    /// How a value is read from its home.
    fn access(&self, reg: Reg) -> Access {
        match self.registers[reg.at()] {
            Register { home: Home::Memory(access, _), .. } => access,
            Register { class: Class::General, .. } => Access::Scalar(DType::I64),
            Register { bytes, .. } => Access::Vector(bytes),
        }
    }

    fn evict(&mut self, reg: Reg) {
        if let Some(number) = self.held[reg.at()]
            && self.release(reg)
        {
            let slot = self.slot(reg);
            self.encoder.store(self.access(reg), slot, number);
        }
    }

    fn locate(&mut self, address: Address) -> Location {
        let index = address.index.exists().then(|| (self.fetch(address.index), address.shift));
        Location { index, ..Location::new(Base::Register(self.fetch(address.base)), address.offset) }
    }

    fn home(&mut self, reg: Reg) -> Location {
        match self.registers[reg.at()].home {
            Home::Memory(access, address) => {
                Location { repeated: access == Access::Repeated, ..self.locate(address) }
            }
            Home::Constant(_) => {
                Location::new(Base::Constants, self.offsets[reg.at()].expect("it is written"))
            }
            _ => self.slot(reg),
        }
    }

    /// Puts a value into a register that is locked, from wherever it is.
    fn bring(&mut self, reg: Reg, to: u8) {
        let Register { class, bytes, home, .. } = self.registers[reg.at()];
        match (self.held[reg.at()], home) {
            (Some(from), _) if from == to => {}
            (Some(from), _) => self.encoder.copy(class, bytes, to, from),
            (None, Home::Integer(value)) => self.encoder.integer(to, value),
            (None, Home::Constant(number)) if self.constants[number].pattern == Some(0) => {
                self.encoder.zero(to)
            }
            (None, _) => {
                let from = self.home(reg);
                self.encoder.load(self.access(reg), bytes, to, from);
            }
        }
    }

    /// The register that is missed least if its value leaves, and how little.
    fn victim(&mut self, class: usize) -> Option<(u32, Reg)> {
        let (file, locked) = (self.state[class], self.locked[class]);
        let rate = |number: u8| {
            let reg = file.holders[usize::from(number)];
            // A clean value leaves for nothing, and may come back as an operand.
            (self.distance(reg).saturating_mul(if file.dirty >> number & 1 == 1 { 1 } else { 4 }), reg)
        };
        bits(file.taken & !locked).map(rate).max_by_key(|(distance, _)| *distance)
    }

    /// Locks an empty register for a value, the `wished` one if it can.
    fn vacancy(&mut self, reg: Reg, wished: Option<u8>) -> u8 {
        let class = self.class(reg);
        let barred = if self.registers[reg.at()].low && LOW & !self.locked[class] != 0 { !LOW } else { 0 };
        let locked = self.locked[class];
        self.locked[class] |= barred;
        if self.free(class) == 0 {
            let (_, victim) = self.victim(class).expect("no instruction needs every register");
            self.evict(victim);
        }
        let (free, (own, others)) = (self.free(class), self.expected(reg));
        let choices =
            [free & own, wished.map_or(0, |number| free & !others & 1 << number), free & !others, free];
        let best = choices.into_iter().find(|&mask| mask != 0).unwrap_or(free);
        let descends = E::SPARES_LOW_VECTORS && CLASSES[class] == Class::Vector;
        let number = if descends { best.ilog2() } else { best.trailing_zeros() } as u8;
        self.locked[class] = locked | 1 << number;
        number
    }

    fn lock(&mut self, reg: Reg) -> Option<u8> {
        let number = self.held[reg.at()]?;
        self.locked[self.class(reg)] |= 1 << number;
        Some(number)
    }

    fn fetch(&mut self, reg: Reg) -> u8 {
        self.lock(reg).unwrap_or_else(|| {
            let number = self.vacancy(reg, None);
            self.bring(reg, number);
            self.bind(reg, number, false);
            number
        })
    }

    /// Whether a value at home is read again soon enough to deserve a register.
    fn deserves_register(&mut self, reg: Reg) -> bool {
        let (next, class) = (self.liveness.next_use(reg, self.now), self.class(reg));
        if next > self.block_end() {
            return false;
        }
        self.free(class) != 0
            || self.victim(class).is_some_and(|(distance, victim)| {
                let is_clean =
                    self.held[victim.at()].is_some_and(|number| self.state[class].dirty >> number & 1 == 0);
                is_clean && distance / 8 > next - self.now
            })
    }

    fn may_stay_home(&self, inst: &Inst<E::Opcode>, reg: Reg, bytes: u8) -> bool {
        let fits = match self.access(reg) {
            Access::Repeated => inst.rules.repeats,
            Access::Vector(size) => size >= bytes,
            Access::Scalar(storage) => storage.size() >= bytes.into(),
        };
        fits && self.held[reg.at()].is_none()
            && !matches!(self.registers[reg.at()].home, Home::Integer(_))
            && inst.sources.iter().filter(|&&source| source == reg).count() == 1
    }

    /// Orders the sources so that copies and loads are saved. Returns the one that stays in memory, and whether
    /// the instruction was turned.
    fn arrange(&mut self, inst: &mut Inst<E::Opcode>) -> (Option<usize>, bool) {
        let is_spare = |reg: Reg| reg == inst.result || self.ends(reg) && self.held[reg.at()].is_some();
        let [a, b, c] = inst.sources;
        let turned = inst.rules.turns && !is_spare(a) && (is_spare(b) || is_spare(c));
        if turned {
            inst.sources = if is_spare(b) { [b, c, a] } else { [c, b, a] };
        }
        let Some((at, bytes)) = inst.rules.memory.map(|(at, bytes)| (usize::from(at), bytes)) else {
            return (None, turned);
        };
        for from in (at - usize::from(inst.rules.commutes && !turned)..=at).rev() {
            let reg = inst.sources[from];
            if self.may_stay_home(inst, reg, bytes) && !self.deserves_register(reg) {
                inst.sources.swap(from, at);
                return (Some(at), turned);
            }
        }
        (None, turned)
    }

    /// Frees the registers of the values that the instruction was the last to need.
    fn retire(&mut self, inst: &Inst<E::Opcode>) {
        needs(inst, self.registers, |reg| {
            if self.held[reg.at()].is_some() && (self.ends(reg) || self.is_idle(reg)) && reg != inst.result {
                self.release(reg);
            }
        });
    }

    fn settle(&mut self, result: Reg, number: u8) {
        self.release(result);
        if !self.ends(result) {
            self.bind(result, number, true);
        }
    }

    fn copy(&mut self, inst: &Inst<E::Opcode>) {
        let (result, source) = (inst.result, inst.sources[0]);
        let own = self.lock(result);
        let is_literal = matches!(self.registers[source.at()].home, Home::Integer(_) | Home::Constant(_));
        if self.lock(source).is_none() && !is_literal && self.deserves_register(source) {
            self.fetch(source);
        }
        let inherited = self.held[source.at()].filter(|_| self.ends(source));
        let number = own.or(inherited).unwrap_or_else(|| {
            // The copy takes the place of a clean original if there is no other.
            let class = self.class(result);
            match self.held[source.at()] {
                Some(number) if self.free(class) == 0 && self.state[class].dirty >> number & 1 == 0 => number,
                _ => self.vacancy(result, None),
            }
        });
        self.bring(source, number);
        if self.held[source.at()] == Some(number) {
            self.release(source);
        }
        self.retire(inst);
        self.settle(result, number);
    }

    fn compute(&mut self, mut inst: Inst<E::Opcode>) {
        if inst.rules.low && self.held[inst.sources[2].at()].is_some_and(|number| LOW >> number & 1 == 0) {
            self.evict(inst.sources[2]);
        }
        needs(&inst, self.registers, |reg| {
            self.lock(reg);
        });
        let (stays, turned) = self.arrange(&mut inst);
        let (mut operands, result, first) =
            (Operands { turned, ..Operands::default() }, inst.result, inst.sources[0]);
        for at in usize::from(inst.rules.tied)..3 {
            if Some(at) != stays && inst.sources[at].exists() {
                operands.sources[at] = self.fetch(inst.sources[at]);
            }
        }
        operands.memory = match stays {
            Some(at) => Some(self.home(inst.sources[at])),
            None => inst.address.map(|address| self.locate(address)),
        };
        if inst.rules.tied {
            operands.result = match self.held[first.at()] {
                Some(number) if first == result || self.ends(first) => number,
                _ => self.vacancy(result, None),
            };
            operands.sources[0] = operands.result;
            self.bring(first, operands.result);
        }
        self.retire(&inst);
        if result.exists() && !inst.rules.tied {
            // Sources are read before the result is written, so even a live one may be stored and replaced.
            self.locked = [0; 2];
            let wished =
                (first.exists() && self.class(first) == self.class(result)).then_some(operands.sources[0]);
            operands.result = self.held[result.at()].unwrap_or_else(|| self.vacancy(result, wished));
        }
        match (inst.action, operands.memory) {
            (Action::Load(access), Some(from)) => {
                self.encoder.load(access, inst.bytes, operands.result, from)
            }
            (Action::Store(access), Some(to)) => self.encoder.store(access, to, operands.sources[0]),
            _ => self.encoder.encode(&inst, operands),
        }
        if result.exists() {
            self.settle(result, operands.result);
        }
    }
}
