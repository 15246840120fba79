//! Reads options that are a FlexBuffers map from names to numbers and strings.
//!
//! Offsets in this format point backwards, and a container states how many bytes each of its slots has.
//! The `flexbuffers` crate is not used, because it panics on offsets that leave the buffer.

use std::borrow::Cow;

use super::{Result, invalid};

const INT: u8 = 1;
const UINT: u8 = 2;
const FLOAT: u8 = 3;
const STRING: u8 = 5;
const MAP: u8 = 9;
const BOOL: u8 = 26;

pub struct NumberMap<'a> {
    bytes: &'a [u8],
    count: usize,
    keys: Slots,
    values: Slots,
}

#[derive(Clone, Copy)]
struct Slots {
    start: usize,
    width: usize,
}

impl Slots {
    /// The slot that lies `count` before the first.
    fn before(self, count: usize) -> Option<Self> {
        Some(Self { start: self.start.checked_sub(count * self.width)?, ..self })
    }

    fn at(self, index: usize) -> Self {
        Self { start: self.start + index * self.width, ..self }
    }

    fn unsigned(self, bytes: &[u8]) -> Option<u64> {
        let slot =
            bytes.get(self.start..)?.get(..self.width).filter(|slot| matches!(slot.len(), 1 | 2 | 4 | 8))?;
        Some(slot.iter().rev().fold(0, |value, &byte| value << 8 | u64::from(byte)))
    }

    fn size(self, bytes: &[u8]) -> Option<usize> {
        usize::try_from(self.unsigned(bytes)?).ok().filter(|&size| size <= bytes.len())
    }

    fn target(self, bytes: &[u8]) -> Option<usize> {
        self.start.checked_sub(self.size(bytes)?)
    }
}

impl<'a> NumberMap<'a> {
    pub fn read(bytes: &'a [u8]) -> Result<Self> {
        match Self::root(bytes) {
            Some(map) => Ok(map),
            None => invalid!("its options ({} bytes) are not a FlexBuffers map", bytes.len()),
        }
    }

    fn root(bytes: &'a [u8]) -> Option<Self> {
        let &[.., kind, width] = bytes else { return None };
        let root = Slots { start: bytes.len() - 2, width: width.into() }.before(1)?;
        let values = Slots { start: root.target(bytes)?, width: 1 << (kind & 3) };
        let key_width = values.before(2)?.size(bytes).filter(|&width| width <= 8)?;
        let keys = Slots { start: values.before(3)?.target(bytes)?, width: key_width };
        (kind >> 2 == MAP).then_some(Self { bytes, count: values.before(1)?.size(bytes)?, keys, values })
    }

    pub fn count(&self) -> usize {
        self.count
    }

    fn find(&self, name: &str) -> Option<usize> {
        let key = [name.as_bytes(), &[0]].concat();
        let has_key = |&index: &usize| {
            self.keys.at(index).target(self.bytes).is_some_and(|start| self.bytes[start..].starts_with(&key))
        };
        (0..self.count).find(has_key)
    }

    pub fn text(&self, name: &str) -> Result<Cow<'a, str>> {
        match self.find(name).and_then(|index| self.string(index)) {
            Some(bytes) => Ok(String::from_utf8_lossy(bytes)),
            None => invalid!("its option {name} is missing or is not a string"),
        }
    }

    fn string(&self, index: usize) -> Option<&'a [u8]> {
        let kind =
            self.bytes.get(self.values.at(self.count).start + index).filter(|&kind| kind >> 2 == STRING)?;
        let letters = Slots { start: self.values.at(index).target(self.bytes)?, width: 1 << (kind & 3) };
        self.bytes[letters.start..].get(..letters.before(1)?.size(self.bytes)?)
    }

    /// The number called `name`, which may be left out if it has a default.
    pub fn get(&self, name: &str, default: Option<f64>) -> Result<f64> {
        match self.find(name).map_or(default, |index| self.number(index)) {
            Some(number) => Ok(number),
            None => invalid!("its option {name} is missing or is not a number"),
        }
    }

    fn number(&self, index: usize) -> Option<f64> {
        let kind = self.bytes.get(self.values.at(self.count).start + index)? >> 2;
        let (bits, width) = (self.values.at(index).unsigned(self.bytes)?, self.values.width);
        match (kind, width) {
            (INT, _) => Some(((bits as i64) << (64 - 8 * width) >> (64 - 8 * width)) as f64),
            (UINT | BOOL, _) => Some(bits as f64),
            (FLOAT, 4) => Some(f32::from_bits(bits as u32).into()),
            (FLOAT, 8) => Some(f64::from_bits(bits)),
            _ => None,
        }
    }
}
