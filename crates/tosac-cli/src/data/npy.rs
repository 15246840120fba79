//! NumPy's .npy files: plain arrays, in either element order and either byte order.
//!
//! The `npyz` crate is not used, because a damaged header can overflow its product of the extents.

use std::io::Read;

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

/// NumPy's own limit is 10,000.
const LONGEST_HEADER: u32 = 1 << 20;

/// What a file says of its array. It is read first, so a file that does not fit is refused at any size.
pub struct Header {
    pub shape: Vec<usize>,
    pub column_major: bool,
    code: String,
    big_endian: bool,
}

impl Header {
    /// Leaves `file` at the first element.
    pub fn read(file: &mut impl Read) -> Result<Self> {
        const CUT: &str = "the .npy header is cut short";
        ensure!(next(file, MAGIC.len())? == MAGIC, "it is not a .npy file");
        let width = match next(file, 2)?[..] {
            [1, _] => 2,
            [2 | 3, _] => 4,
            _ => bail!("{CUT}, or of a version after 3"),
        };
        let mut length = [0; 4];
        file.read_exact(&mut length[..width]).context(CUT)?;
        let length = u32::from_le_bytes(length);
        ensure!(length <= LONGEST_HEADER, "the .npy header is longer than {LONGEST_HEADER} bytes");
        let header = next(file, length as usize)?;
        ensure!(header.len() == length as usize, CUT);
        let header = str::from_utf8(&header).context("the .npy header is not text")?;

        let descr = field(header, "descr")?.strip_prefix(QUOTES).context("the array holds records")?;
        let descr = descr.split(QUOTES).next().unwrap_or_default();
        let tuple = field(header, "shape")?.strip_prefix('(').and_then(|rest| rest.split_once(')'));
        let extents = tuple.context("the .npy header's shape is not a tuple")?.0.split(',').map(str::trim);
        let extent = |text: &str| text.parse().with_context(|| format!("the shape has the extent {text:?}"));
        Ok(Self {
            shape: extents.filter(|text| !text.is_empty()).map(extent).collect::<Result<_>>()?,
            code: descr.trim_start_matches(['<', '>', '|', '=']).to_owned(),
            big_endian: descr.starts_with('>'),
            column_major: field(header, "fortran_order")?.starts_with("True"),
        })
    }

    /// Whether the elements are stored as those of `dtype` are.
    pub fn holds(&self, dtype: DType) -> bool {
        self.code == type_code(dtype)
    }

    /// Nothing is ever converted.
    pub fn require(&self, dtype: DType) -> Result<()> {
        let (found, wanted) = (type_name(&self.code), type_name(&type_code(dtype)));
        ensure!(self.holds(dtype), "the array is {found}, not {wanted}");
        Ok(())
    }

    /// The rest of the file, in row-major order.
    pub fn read_all(&self, file: &mut impl Read, dtype: DType) -> Result<Tensor> {
        self.require(dtype)?;
        let ty = TensorType::new(dtype, self.shape.clone());
        ty.check()?;
        let (bytes, data) = (ty.bytes(), next(file, ty.bytes() + 1)?);
        ensure!(data.len() >= bytes, "{ty} takes {bytes} bytes, but the file holds {}", data.len());
        ensure!(data.len() == bytes, "{ty} takes {bytes} bytes, but the file holds more");
        self.decode(ty, if self.column_major { self.transposed(&data, dtype.size()) } else { data })
    }

    /// From row-major elements in the file's byte order.
    pub fn decode(&self, ty: TensorType, mut data: Vec<u8>) -> Result<Tensor> {
        let dtype = ty.dtype;
        if self.big_endian {
            data.chunks_exact_mut(dtype.size()).for_each(<[u8]>::reverse);
        }
        let tensor = Tensor::from_bytes(ty, &data)?;
        ensure!(dtype == DType::Bool || tensor.bytes() == data, "the array has values outside {dtype}");
        Ok(tensor)
    }

    fn transposed(&self, data: &[u8], size: usize) -> Vec<u8> {
        let element = |mut position: usize| {
            let mut stored = 0;
            for extent in self.shape.iter().rev() {
                stored = stored * extent + position % extent;
                position /= extent;
            }
            &data[stored * size..][..size]
        };
        (0..data.len() / size).flat_map(element).copied().collect()
    }
}

/// Up to `count` more bytes. Memory grows with what is there, and not with what a header claims.
pub fn next(file: &mut impl Read, count: usize) -> Result<Vec<u8>> {
    let mut bytes = Vec::new();
    file.take(count as u64).read_to_end(&mut bytes)?;
    Ok(bytes)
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

/// The shape of the array in a file, if it is one.
pub fn shape_of(path: &std::path::Path) -> Option<Vec<usize>> {
    let mut file = path.is_file().then(|| std::fs::File::open(path))?.ok()?;
    Some(Header::read(&mut file).ok()?.shape)
}

/// The shapes that one sample in such an array may have: it may be a stack of them, or lack a batch axis.
pub fn sample_shapes(shape: &[usize]) -> [Vec<usize>; 3] {
    [shape.to_vec(), shape.iter().copied().skip(1).collect(), [&[1], shape].concat()]
}
