//! A convolution's constant weights, one output channel at a time.

use tosac_ir::{DType, Tensor};
use tosac_opt::expr::{Kind, Range};
use tosac_opt::kernel::{Anchor, Convolution, Kernel, Weights};

#[derive(Clone, Debug)]
pub struct Filters {
    pub(super) tensor: Tensor,
    pub(super) reading: Reading,
}

/// How a tensor's elements become weights.
#[derive(Clone, Debug, Hash)]
pub(super) struct Reading {
    channels: usize,
    /// Whether the channels take turns, as they do in a depthwise convolution.
    interleaved: bool,
    zero_point: i32,
    float: bool,
    /// See [`Convolution::weight_scales`].
    scales: Vec<i64>,
}

/// What a plan may know of integer weights, less their zero point.
#[derive(Clone, Debug)]
pub struct Summary {
    pub range: Range,
    /// For each output channel. They wrap.
    pub sums: Vec<i32>,
}

/// Reads channels, best in rising order.
pub struct Reader<'a> {
    filters: &'a Filters,
}

impl Filters {
    pub fn of(kernel: &Kernel) -> Option<Self> {
        let (Anchor::Contraction(it) | Anchor::Window(it)) = &kernel.anchor else { return None };
        let Convolution { weights: Weights::Constant(tensor), .. } = it else { return None };
        let reading = Reading {
            channels: kernel.shape[3],
            interleaved: matches!(kernel.anchor, Anchor::Window(_)),
            zero_point: it.weight_zero_point as i32,
            float: it.kind == Kind::F32,
            scales: it.weight_scales.clone(),
        };
        Some(Self { tensor: tensor.clone(), reading })
    }

    pub fn bytes(&self) -> usize {
        self.tensor.ty().bytes()
    }

    pub fn is_float(&self) -> bool {
        self.reading.float
    }

    pub fn reader(&self) -> Reader<'_> {
        Reader { filters: self }
    }

    /// What `measure` makes of each channel's weights. Floats are their bits.
    pub fn map<T>(&self, mut measure: impl FnMut(&[i32]) -> T) -> Vec<T> {
        let (mut reader, mut weights) = (self.reader(), Vec::new());
        let each = |channel| {
            reader.read(channel, false, &mut weights);
            measure(&weights)
        };
        (0..self.reading.channels).map(each).collect()
    }
}

impl Reader<'_> {
    /// A channel's weights. Floats are the bits of an `f32` or, if `narrow`, what the tensor holds before any scale.
    /// Gives the part of the tensor that no other channel needs.
    pub fn read(&mut self, channel: usize, narrow: bool, weights: &mut Vec<i32>) -> Tensor {
        let Filters { tensor: all, reading } = self.filters;
        let depth = if reading.interleaved { 0 } else { all.elements() / reading.channels };
        let own = all.part(channel * depth..(channel + 1) * depth);
        let tensor = if reading.interleaved { all } else { &own };
        weights.clear();
        match tensor.dtype() {
            DType::I4 | DType::I8 => reading.gather(tensor.as_slice::<i8>(), channel, weights),
            DType::U8 => reading.gather(tensor.as_slice::<u8>(), channel, weights),
            DType::I16 => reading.gather(tensor.as_slice::<i16>(), channel, weights),
            DType::U16 | DType::F16 => reading.gather(tensor.as_slice::<u16>(), channel, weights),
            _ => reading.gather(tensor.as_slice::<i32>(), channel, weights),
        }
        let mut widen =
            |value: &dyn Fn(i32) -> f32| weights.iter_mut().for_each(|it| *it = value(*it).to_bits() as i32);
        match reading.scales.get(channel) {
            _ if narrow => {}
            Some(&scale) => widen(&|weight| weight as f32 * f32::from_bits(scale as u32)),
            None if tensor.dtype() == DType::F16 => widen(&|bits| half::f16::from_bits(bits as u16).to_f32()),
            None => {}
        }
        own
    }
}

impl Reading {
    fn gather<T: Copy + Into<i32>>(&self, all: &[T], channel: usize, weights: &mut Vec<i32>) {
        let centred = |&weight: &T| weight.into().wrapping_sub(self.zero_point);
        match self.interleaved {
            true => weights.extend(all[channel..].iter().step_by(self.channels).map(centred)),
            false => weights.extend(all.iter().map(centred)),
        }
    }
}

impl Summary {
    /// Nothing is known, and nothing is read, unless the weights are constant integers.
    pub fn of(filters: Option<&Filters>) -> Self {
        match filters.filter(|it| !it.is_float()) {
            Some(filters) => filters.tensor.remember(&filters.reading, || Self::measure(filters)),
            None => Self { range: Range(0, 0), sums: Vec::new() },
        }
    }

    fn measure(filters: &Filters) -> Self {
        let (mut least, mut most) = (0, 0);
        let measure = |weights: &[i32]| {
            let join = |(least, most, sum): (i32, i32, i32), &it: &i32| {
                (least.min(it), most.max(it), sum.wrapping_add(it))
            };
            let sum;
            (least, most, sum) = weights.iter().fold((least, most, 0), join);
            sum
        };
        let sums = filters.map(measure);
        Self { range: Range(least.into(), most.into()), sums }
    }

    /// The type that holds the weights for a plain multiply.
    pub fn storage(&self, kind: Kind) -> DType {
        if kind == Kind::F32 { DType::F32 } else { narrowest(self.range) }
    }

    /// What to add to every weight so that all fit `i8`. The sum of the activations then undoes it.
    pub fn shift_into_bytes(&self) -> i32 {
        ((-128 - self.range.0).max(0) + (127 - self.range.1).min(0)) as i32
    }

    /// A channel's bias for activations that keep `zero_point`, which adds `zero point · Σ weights` to its sum.
    pub fn bias(&self, it: &Convolution, channel: usize, zero_point: i64) -> i64 {
        let added = self.sums.get(channel).map_or(0, |sum| sum.wrapping_mul(zero_point as i32));
        it.bias[channel] - i64::from(added)
    }
}

/// The smallest signed type that holds a range of 32-bit values.
pub fn narrowest(range: Range) -> DType {
    [DType::I8, DType::I16]
        .into_iter()
        .find(|&dtype| range.within(Range::stored(dtype)))
        .unwrap_or(DType::I32)
}
