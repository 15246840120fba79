//! Shuffles and tables.

use super::X86;
use super::opcodes::*;
use crate::code::{Access, Address, Home, Reg};

/// Four choices out of four, as an immediate.
fn two_bits_each(choices: impl IntoIterator<Item = usize>) -> usize {
    choices.into_iter().take(4).enumerate().map(|(at, choice)| (choice % 4) << (2 * at)).sum()
}

impl X86 {
    /// Writing a narrow register clears the rest of it. This says that the rest counts, and must survive a spill.
    pub(super) fn widen_register(&mut self, reg: Reg, bytes: usize) {
        let register = &mut self.code.registers[reg.at()];
        if matches!(register.home, Home::Stack) {
            register.bytes = register.bytes.max(bytes as u8);
        }
    }

    pub(super) fn upper_half(&mut self, vector: Reg, bytes: usize) -> Reg {
        match bytes {
            16 => self.with(SHUFFLE, 16, &[vector], 0b11_10_11_10),
            32 => self.block(vector, 1),
            _ => self.with(EXTRACT_HALF, 64, &[vector], 1),
        }
    }

    /// Takes the lanes whose bits are set from `b`.
    pub(super) fn blend(&mut self, a: Reg, b: Reg, bytes: usize, bits: usize) -> Reg {
        if !self.evex {
            return self.with(BLEND, bytes, &[a, b], bits & 0xff);
        }
        // This truth table is `c ? b : a`, which leaves the mask where it is.
        let mask = self.code.table((0..bytes / 4).map(|lane| -((bits >> lane & 1) as i32)));
        self.with(LOGIC, bytes, &[a, b, mask], 0xd8)
    }

    pub(super) fn pick(&mut self, a: Reg, b: Reg, picks: &[usize]) -> Reg {
        let (lanes, bytes) = (picks.len(), 4 * picks.len());
        let all = |holds: &dyn Fn(usize, usize) -> bool| {
            picks.iter().enumerate().all(|(lane, &pick)| holds(lane, pick))
        };
        let source = |lane: usize| [a, b][picks[lane] / lanes];
        let is_single = all(&|_, pick| pick / lanes == picks[0] / lanes);
        let from_second = picks.iter().enumerate().map(|(lane, pick)| (pick / lanes) << lane).sum();
        if all(&|lane, pick| pick % lanes == lane) {
            return if is_single { source(0) } else { self.blend(a, b, bytes, from_second) };
        }
        // Whether every block of four lanes does the same within itself.
        if all(&|lane, pick| picks[lane % 4] % lanes < 4 && pick == picks[lane % 4] + lane / 4 * 4) {
            let choices = two_bits_each(picks.iter().copied());
            if is_single {
                return self.with(SHUFFLE, bytes, &[source(0)], choices);
            }
            if source(0) == source(1) && source(2) == source(3) {
                return self.with(SHUFFLE_TWO, bytes, &[source(0), source(2)], choices);
            }
            if let Some(part) =
                (0..2).find(|part| picks[..4] == [0, lanes, 1, lanes + 1].map(|at| at + 2 * part))
            {
                return self.emit(INTERLEAVE[2][part], bytes, &[a, b]);
            }
        }
        if lanes > 4 && all(&|lane, pick| pick % 4 == lane % 4 && pick == picks[lane & !3] + lane % 4) {
            let block = |number: usize| picks[4 * number] % lanes / 4;
            match lanes {
                8 if block(0) == 0 && block(1) == 0 => {
                    return self.with(INSERT_BLOCK, 32, &[source(0), source(4)], 1);
                }
                8 => return self.join_halves([(source(0), block(0)), (source(4), block(1))]),
                _ if source(0) == source(4) && source(8) == source(12) => {
                    return self.with(
                        PERMUTE_BLOCKS,
                        64,
                        &[source(0), source(8)],
                        two_bits_each((0..4).map(block)),
                    );
                }
                _ => {}
            }
        }
        if is_single {
            let indices = self.code.table(picks.iter().map(|pick| (pick % lanes) as i32));
            return self.emit(PERMUTE, bytes, &[indices, source(0)]);
        }
        if self.evex {
            let indices = self.code.table(picks.iter().map(|&pick| pick as i32));
            return self.emit(PERMUTE_TWO, bytes, &[a, indices, b]);
        }
        let within: Vec<usize> = picks.iter().map(|pick| pick % lanes).collect();
        let [a, b] = [a, b].map(|vector| self.pick(vector, vector, &within));
        self.blend(a, b, bytes, from_second)
    }

    /// Thirty-two bytes, from one block each of two such vectors.
    fn join_halves(&mut self, [(a, first), (b, second)]: [(Reg, usize); 2]) -> Reg {
        match self.evex {
            true => self.with(PERMUTE_BLOCKS, 32, &[a, b], first | second << 1),
            false => self.with(PERMUTE_HALVES, 32, &[a, b], first | (2 + second) << 4),
        }
    }

    /// Packs a vector into half its width, in order.
    pub(super) fn fold(&mut self, pack: Opcode, vector: Reg, bytes: usize) -> Reg {
        let upper = if bytes == 32 { self.block(vector, 1) } else { vector };
        self.emit(pack, 16, &[vector, upper])
    }

    /// The even and the odd bytes each fetch the pair of entries that holds theirs, from both halves of the table.
    pub(super) fn permuted_table(&mut self, table: Address, indices: Reg) -> Reg {
        let quarters = [0, 64, 128, 192].map(|at| self.code.load(Access::Vector(64), table.plus(at), 64));
        let (ones, even_bytes) = (self.code.repeated(1, 1, 64), self.code.repeated(255, 2, 64));
        let starts = self.code.table((0..16).map(|lane| 0x0202_0000 + 0x0404_0404 * (lane % 4)));
        let parities = self.emit(AND, 64, &[indices, ones]);
        let picks = self.emit(OR, 64, &[parities, starts]);
        let [even, odd] = [0, 8].map(|low| {
            let (at, sign) =
                (self.with(SHR_UNSIGNED[0], 64, &[indices], low + 1), self.code.repeated(0x80 << low, 2, 64));
            let halves =
                [0, 2].map(|it| self.emit(PERMUTE_TWO_NARROW, 64, &[at, quarters[it], quarters[it + 1]]));
            self.code.push(self.inst(TEST_NARROW, 64, &[indices, sign], 0));
            let pairs = self.emit(BLEND_NARROW_BY_MASK, 64, &halves);
            self.emit(SHUFFLE_BYTES, 64, &[pairs, picks])
        });
        // This truth table is `c ? b : a`.
        self.with(LOGIC, 64, &[odd, even, even_bytes], 0xd8)
    }

    /// Each half of a register gets all 16 indices, and looks them up in its own half of the table. A shuffle gives
    /// zero for a negative index, so an index collects the rows up to its own, and nothing from the other half.
    pub(super) fn shuffled_table(&mut self, table: Address, indices: [Reg; 2]) -> Reg {
        let halves = self.emit(PACK_WORDS, 32, &indices);
        let swapped = self.join_halves([(halves, 1), (halves, 0)]);
        let signs = self.code.table((0..8).map(|lane| if lane < 4 { 0x8080_8080_u32 as i32 } else { 0 }));
        let (mut at, step) = (self.emit(PACK_HALVES, 32, &[halves, swapped]), self.code.repeated(16, 1, 32));
        at = self.emit(XOR, 32, &[at, signs]);
        let mut found = Reg::NONE;
        for row in 0..8 {
            let entries = self.code.load(Access::Vector(32), table.plus(32 * row), 32);
            let more = self.emit(SHUFFLE_BYTES, 32, &[entries, at]);
            found = if row == 0 { more } else { self.emit(XOR, 32, &[found, more]) };
            at = self.emit(SUB_BYTES_SATURATED, 32, &[at, step]);
        }
        let zero = self.code.pattern(0, 32);
        let [own, other] = INTERLEAVE[0].map(|interleave| self.emit(interleave, 32, &[found, zero]));
        let other = self.join_halves([(other, 1), (other, 0)]);
        self.emit(XOR, 32, &[own, other])
    }
}
