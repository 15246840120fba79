//! Packing: constant weights in the order and the type that an inner loop reads them in.
//!
//! It knows a constant and a [`Recipe`], and never the shape of an activation.

mod filters;
mod store;
mod table;

pub use filters::{Filters, Summary, narrowest};
pub use store::{Constants, Piece, Pieces};
pub use table::TableRecipe;
use tosac_ir::DType;

/// Panel after panel. In each, for every `group` slots in turn, that many weights for each of the panel's lanes.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Recipe {
    /// The output channel in each lane of each panel. A lane without one holds zeros.
    pub panels: Vec<Vec<Option<usize>>>,
    /// Which of a channel's weights is in each slot.
    pub slots: Vec<Run>,
    pub group: usize,
    /// `i4` is two to a byte, the first in the low half.
    pub storage: DType,
    pub form: Form,
}

/// Slots that hold consecutive weights from `first` on, or zeros.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Run {
    pub first: Option<usize>,
    pub count: usize,
}

/// What a channel's weights become before they go to their slots. Integers have lost their zero point.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Form {
    /// Integers plus this number, or `f32`.
    Shifted(i32),
    /// The `f16` or the unscaled integers that the model holds for float weights.
    Narrow,
    /// The 16 positions of Winograd's transform, for each input channel. Integers are four times as large.
    Winograd,
    /// All the weights, this many times over, in bytes that add up to them.
    Bytes(usize),
}

impl Run {
    /// The runs of a list of slots.
    pub fn all(slots: impl IntoIterator<Item = Option<usize>>) -> Vec<Self> {
        let mut runs: Vec<Self> = Vec::new();
        for first in slots {
            match runs.last_mut() {
                Some(last) if last.first.map(|it| it + last.count) == first => last.count += 1,
                _ => runs.push(Self { first, count: 1 }),
            }
        }
        runs
    }

    /// `taps` runs of `run` weights, each filled up to a multiple of `group`.
    pub fn padded(taps: usize, run: usize, group: usize) -> Vec<Self> {
        let spare = Self { first: None, count: run.next_multiple_of(group) - run };
        match spare.count {
            0 => vec![Self { first: Some(0), count: taps * run }],
            _ => (0..taps).flat_map(|tap| [Self { first: Some(tap * run), count: run }, spare]).collect(),
        }
    }
}

impl Recipe {
    /// Panels of `size` consecutive channels. The last is filled up to a multiple of `unit`.
    pub fn panels_in_order(channels: usize, size: usize, unit: usize) -> Vec<Vec<Option<usize>>> {
        let lanes: Vec<_> =
            (0..channels.next_multiple_of(unit)).map(|it| (it < channels).then_some(it)).collect();
        lanes.chunks(size).map(<[_]>::to_vec).collect()
    }

    /// The bytes of one lane's group.
    fn unit(&self) -> usize {
        if self.storage == DType::I4 { self.group / 2 } else { self.group * self.storage.size() }
    }

    fn depth(&self) -> usize {
        self.slots.iter().map(|run| run.count).sum()
    }

    pub fn bytes(&self) -> usize {
        self.panels.iter().map(Vec::len).sum::<usize>() * (self.depth() / self.group) * self.unit()
    }

    /// Packs `filters` into zeroed memory of [`Self::bytes`].
    pub fn pack(&self, filters: &Filters, into: &mut [u8]) {
        let mut reader = filters.reader();
        self.lay_out(into, |channel, weights| {
            reader.read(channel, self.form == Form::Narrow, weights).release();
            match self.form {
                Form::Shifted(0) | Form::Narrow => {}
                Form::Shifted(shift) => weights.iter_mut().for_each(|weight| *weight += shift),
                Form::Winograd => *weights = winograd(weights, filters.is_float()),
                Form::Bytes(count) => *weights = in_bytes(weights, count),
            }
        });
    }

    /// Writes the weights that `read` gives for each channel. Floats are their bits.
    pub fn lay_out(&self, mut into: &mut [u8], mut read: impl FnMut(usize, &mut Vec<i32>)) {
        let (unit, depth) = (self.unit(), self.depth());
        let (mut weights, mut stored) = (Vec::new(), vec![0; depth * self.storage.size()]);
        for lanes in &self.panels {
            let panel =
                into.split_off_mut(..lanes.len() * (depth / self.group) * unit).expect("it has the size");
            for (lane, channel) in lanes.iter().enumerate().filter(|_| depth > 0) {
                let Some(channel) = *channel else { continue };
                read(channel, &mut weights);
                self.fill_slots(&weights, &mut stored);
                let (to, pitch) = (&mut panel[lane * unit..], lanes.len() * unit);
                match unit {
                    _ if self.storage == DType::I4 => spread_nibbles(&stored, to, pitch),
                    1 => spread(&stored, to, pitch, 1),
                    2 => spread(&stored, to, pitch, 2),
                    4 => spread(&stored, to, pitch, 4),
                    _ => spread(&stored, to, pitch, unit),
                }
            }
        }
    }

    fn fill_slots(&self, weights: &[i32], mut stored: &mut [u8]) {
        fn truncate<const SIZE: usize>(weights: &[i32], stored: &mut [u8]) {
            for (to, weight) in stored.as_chunks_mut::<SIZE>().0.iter_mut().zip(weights) {
                to.copy_from_slice(&weight.to_le_bytes()[..SIZE]);
            }
        }
        for Run { first, count } in &self.slots {
            let to =
                stored.split_off_mut(..count * self.storage.size()).expect("there is room for each slot");
            match (first, self.storage.size()) {
                (None, _) => {}
                (Some(first), 1) => truncate::<1>(&weights[*first..], to),
                (Some(first), 2) => truncate::<2>(&weights[*first..], to),
                (Some(first), _) => truncate::<4>(&weights[*first..], to),
            }
        }
    }
}

/// Inlined, so that a known `unit` is one move.
#[inline(always)]
fn spread(from: &[u8], to: &mut [u8], pitch: usize, unit: usize) {
    from.chunks_exact(unit).zip(to.chunks_mut(pitch)).for_each(|(from, to)| to[..unit].copy_from_slice(from));
}

fn spread_nibbles(from: &[u8], to: &mut [u8], pitch: usize) {
    let pairs = from.as_chunks().0.iter();
    pairs.zip(to.chunks_mut(pitch)).for_each(|([low, high], to)| to[0] = low & 15 | high << 4);
}

/// The transform of a channel's 3x3 filters, by position and input channel.
fn winograd(weights: &[i32], float: bool) -> Vec<i32> {
    let twice = |[a, b, c]: [f64; 3]| [2.0 * a, a + b + c, a - b + c, 2.0 * c];
    let value = |bits: i32| if float { f32::from_bits(bits as u32).into() } else { f64::from(bits) };
    let inputs = weights.len() / 9;
    let mut transformed = vec![0; 16 * inputs];
    for input in 0..inputs {
        let rows = [0, 1, 2].map(|y| twice([0, 1, 2].map(|x| value(weights[(3 * y + x) * inputs + input]))));
        for x in 0..4 {
            for (y, weight) in twice(rows.map(|row| row[x])).into_iter().enumerate() {
                transformed[(4 * y + x) * inputs + input] =
                    if float { ((weight / 4.0) as f32).to_bits() as i32 } else { weight as i32 };
            }
        }
    }
    transformed
}

fn in_bytes(weights: &[i32], count: usize) -> Vec<i32> {
    let within = |weight: i32, bytes: i32| weight.clamp(-128 * bytes, 127 * bytes);
    (0..count as i32)
        .flat_map(|byte| weights.iter().map(move |&it| within(it, byte + 1) - within(it, byte)))
        .collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn laid_out(recipe: &Recipe) -> Vec<u8> {
        let mut bytes = vec![0; recipe.bytes()];
        recipe.lay_out(&mut bytes, |channel, weights| {
            *weights = (1..4).map(|it| it + 4 * channel as i32).collect()
        });
        bytes
    }

    #[test]
    fn spare_lanes_and_slots_hold_zeros() {
        let (panels, slots) = (Recipe::panels_in_order(3, 2, 2), Run::padded(1, 3, 2));
        let recipe = Recipe { panels, slots, group: 2, storage: DType::I8, form: Form::Shifted(0) };
        assert_eq!(laid_out(&recipe), [1, 2, 5, 6, 3, 0, 7, 0, 9, 10, 0, 0, 11, 0, 0, 0]);
        assert_eq!(laid_out(&Recipe { storage: DType::I4, ..recipe }), [0x21, 0x65, 3, 7, 0xa9, 0, 11, 0]);
    }
}
