//! NumPy's .npy files: plain arrays, in either element order and either byte order.
//!
//! The `npyz` crate is not used, because a damaged header can overflow its product of the extents.

use anyhow::{Context, Result, bail, ensure};
use tosac::{DType, Tensor, TensorType};

pub const MAGIC: &[u8] = b"\x93NUMPY";

/// NumPy's code for the type that stores `dtype`. `ml_dtypes` saves bfloat16 as two opaque bytes.
fn type_code(dtype: DType) -> String {
    let kind = match dtype {
        DType::Bool => 'b',
        DType::BF16 => 'V',
        _ if dtype.is_float() => 'f',
        _ if dtype.is_signed() => 'i',
        _ => 'u',
    };
    format!("{kind}{}", dtype.size())
}

/// The name that a NumPy user knows a type code by.
fn type_name(code: &str) -> String {
    let bits = code.get(1..).and_then(|bytes| bytes.parse::<u8>().ok()).map(|bytes| 8 * u32::from(bytes));
    match (code.chars().next(), bits) {
        (Some('b'), Some(8)) => "bool".into(),
        (Some('V'), Some(16)) => "bfloat16".into(),
        (Some('f'), Some(bits)) => format!("float{bits}"),
        (Some('i'), Some(bits)) => format!("int{bits}"),
        (Some('u'), Some(bits)) => format!("uint{bits}"),
        _ => format!("{code:?}"),
    }
}

/// A parsed file whose elements have not been looked at yet.
pub struct Array<'a> {
    pub shape: Vec<usize>,
    code: &'a str,
    big_endian: bool,
    column_major: bool,
    data: &'a [u8],
}

impl<'a> Array<'a> {
    pub fn parse(file: &'a [u8]) -> Result<Self> {
        let (length, rest) = match file.strip_prefix(MAGIC).context("it is not a .npy file")? {
            [1, _, a, b, rest @ ..] => (u32::from_le_bytes([*a, *b, 0, 0]), rest),
            [2 | 3, _, a, b, c, d, rest @ ..] => (u32::from_le_bytes([*a, *b, *c, *d]), rest),
            _ => bail!("the .npy header is cut short, or of a version after 3"),
        };
        let (header, data) =
            rest.split_at_checked(length as usize).context("the .npy header is cut short")?;
        let header = str::from_utf8(header).context("the .npy header is not text")?;

        let descr = field(header, "descr")?.strip_prefix(QUOTES).context("the array holds records")?;
        let descr = descr.split(QUOTES).next().unwrap_or_default();
        let tuple = field(header, "shape")?.strip_prefix('(').and_then(|rest| rest.split_once(')'));
        let extents = tuple.context("the .npy header's shape is not a tuple")?.0.split(',').map(str::trim);
        let extent = |text: &str| text.parse().with_context(|| format!("the shape has the extent {text:?}"));
        Ok(Self {
            shape: extents.filter(|text| !text.is_empty()).map(extent).collect::<Result<_>>()?,
            code: descr.trim_start_matches(['<', '>', '|', '=']),
            big_endian: descr.starts_with('>'),
            column_major: field(header, "fortran_order")?.starts_with("True"),
            data,
        })
    }

    /// Whether the elements are stored as those of `dtype` are.
    pub fn holds(&self, dtype: DType) -> bool {
        self.code == type_code(dtype)
    }

    /// The elements in row-major order. Nothing is ever converted.
    pub fn to_tensor(&self, dtype: DType) -> Result<Tensor> {
        let (found, wanted) = (type_name(self.code), type_name(&type_code(dtype)));
        ensure!(self.holds(dtype), "the array is {found}, not {wanted}");
        let ty = TensorType::new(dtype, self.shape.clone());
        ty.check()?;
        let (bytes, size) = (ty.bytes(), dtype.size());
        ensure!(self.data.len() == bytes, "{ty} takes {bytes} bytes, but the file holds {}", self.data.len());
        let mut data = if self.column_major { self.transposed(size) } else { self.data.to_vec() };
        if self.big_endian {
            data.chunks_exact_mut(size).for_each(<[u8]>::reverse);
        }
        let tensor = Tensor::from_bytes(ty, &data)?;
        ensure!(dtype == DType::Bool || tensor.bytes() == data, "the array has values outside {dtype}");
        Ok(tensor)
    }

    fn transposed(&self, size: usize) -> Vec<u8> {
        let element = |mut position: usize| {
            let mut stored = 0;
            for extent in self.shape.iter().rev() {
                stored = stored * extent + position % extent;
                position /= extent;
            }
            &self.data[stored * size..][..size]
        };
        (0..self.data.len() / size).flat_map(element).copied().collect()
    }
}

const QUOTES: [char; 2] = ['\'', '"'];

/// The header's text from the value of `key` on.
fn field<'a>(header: &'a str, key: &str) -> Result<&'a str> {
    let after_key = header.split_once(key).and_then(|(_, rest)| rest.split_once(':'));
    Ok(after_key.with_context(|| format!("the .npy header has no {key}"))?.1.trim_start())
}

/// A whole file.
pub fn encode(ty: &TensorType, data: &[u8]) -> Vec<u8> {
    const PREAMBLE_BYTES: usize = MAGIC.len() + 4;
    let order = if ty.dtype.size() == 1 { '|' } else { '<' };
    let extents: Vec<String> = ty.shape.iter().map(usize::to_string).collect();
    let shape = extents.join(", ") + if ty.rank() == 1 { "," } else { "" };
    let code = type_code(ty.dtype);
    let header = format!("{{'descr': '{order}{code}', 'fortran_order': False, 'shape': ({shape}), }}");
    let width = (PREAMBLE_BYTES + header.len() + 1).next_multiple_of(64) - PREAMBLE_BYTES - 1;
    let header = format!("{header:width$}\n");
    [MAGIC, &[1, 0], &(header.len() as u16).to_le_bytes(), header.as_bytes(), data].concat()
}
