//! Steps on the eight matrix registers of Intel's AMX. Each is 16 rows of 64 bytes.

use super::Place;

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum MatrixStep {
    /// Takes the registers into use. The place holds [`MatrixStep::shapes`].
    Begin(Place),
    /// Rows are `stride` bytes apart.
    Load {
        register: u8,
        place: Place,
        stride: usize,
    },
    Store {
        register: u8,
        place: Place,
        stride: usize,
    },
    /// Sums of `i32`, activations of `u8` and weights of `i8`. Row `k` of the weights has four of each column's.
    Multiply([u8; 3]),
    End,
}

impl MatrixStep {
    pub const ROWS: usize = 16;
    pub const ROW_BYTES: usize = 64;

    /// The configuration in which every register has its full size.
    pub fn shapes() -> [u8; 64] {
        std::array::from_fn(|at| match at {
            0 => 1,
            16..32 if at % 2 == 0 => Self::ROW_BYTES as u8,
            48..56 => Self::ROWS as u8,
            _ => 0,
        })
    }

    /// Its address and its stride.
    pub fn memory(&self) -> Option<(&Place, usize)> {
        match self {
            Self::Begin(place) => Some((place, 0)),
            Self::Load { place, stride, .. } | Self::Store { place, stride, .. } => Some((place, *stride)),
            Self::Multiply(_) | Self::End => None,
        }
    }

    /// The instruction, with the address in `rax` and the stride in `rdx`. Not every assembler knows its name.
    pub fn machine_code(&self) -> [u8; 6] {
        const NOP: u8 = 0x90;
        let [prefix, opcode, operands, last] = match *self {
            Self::Begin(_) => [0x78, 0x49, 0, NOP],
            Self::Load { register, .. } => [0x7b, 0x4b, register << 3 | 4, 0x10],
            Self::Store { register, .. } => [0x7a, 0x4b, register << 3 | 4, 0x10],
            Self::Multiply([sums, activations, weights]) => {
                [(!weights & 15) << 3 | 1, 0x5e, 0xc0 | sums << 3 | activations, NOP]
            }
            Self::End => [0x78, 0x49, 0xc0, NOP],
        };
        [0xc4, 0xe2, prefix, opcode, operands, last]
    }
}
