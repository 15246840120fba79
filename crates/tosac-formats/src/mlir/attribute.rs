//! MLIR's attribute values, of which dense tensors are most of a file.

use tosac_ir::{DType, Result, Scalar, Tensor, TensorType, bail, ensure};

use super::cursor::{hex_byte, unfit};
use super::parser::{MAX_REPEATED_BYTES, Parser};
use super::types::element_type;
use crate::tosa::program::{Declared, narrow_length, widen};

pub type Dictionary = Vec<(String, Value)>;

#[derive(Debug)]
pub enum Value {
    Bool(bool),
    Number(Scalar),
    /// A string, a symbol, an enumerator or an element type.
    Text(String),
    List(Vec<Value>),
    Dictionary(Dictionary),
    Tensor(Tensor),
    /// A tensor whose data is at the end of the file.
    Resource(String, TensorType),
    /// The result types of a function.
    Function(Vec<Declared>),
    /// Something of another dialect, which was skipped.
    Other,
}

/// Reads a number of the given type. Integers without a sign may be written either way, as -1 or as 255.
fn scalar(text: &str, dtype: DType) -> Result<Scalar> {
    let unfit = || unfit(text, &format!("a number of type {dtype}"));
    let integer = match (text, text.strip_prefix("0x")) {
        ("true" | "false", _) if dtype == DType::Bool => i128::from(text == "true"),
        (_, Some(digits)) => u64::from_str_radix(digits, 16).map_err(|_| unfit())?.into(),
        _ if dtype.is_float() && text.contains(|c: char| c.is_ascii_digit()) => {
            return Ok(Scalar::Float(dtype.round(text.parse().map_err(|_| unfit())?)));
        }
        _ if dtype.is_float() => return Err(unfit()),
        _ => text.parse().map_err(|_| unfit())?,
    };
    let bits = dtype.bits();
    if !(-1 << (bits - 1)..1 << bits).contains(&integer) {
        return Err(unfit());
    }
    if dtype.is_float() {
        return Ok(
            Tensor::from_slice(TensorType::new(dtype, []), &integer.to_le_bytes()[..dtype.size()]).get(0)
        );
    }
    Ok(Scalar::Int(dtype.wrap(integer as i64)))
}

pub fn hex_bytes(text: &str) -> Result<Vec<u8>> {
    let bytes =
        text.strip_prefix("0x").and_then(|digits| digits.as_bytes().chunks(2).map(hex_byte).collect());
    bytes.ok_or_else(|| unfit(text, "hexadecimal data"))
}

impl<'a> Parser<'a> {
    pub fn dictionary(&mut self) -> Result<Dictionary> {
        self.enclosed("{", "}", |parser| {
            let key = parser.cursor.name()?;
            Ok((key, if parser.cursor.eat("=") { parser.value()? } else { Value::Bool(true) }))
        })
    }

    /// A dictionary, if one comes next.
    pub fn optional_dictionary(&mut self) -> Result<Dictionary> {
        if self.cursor.sees("{") { self.dictionary() } else { Ok(Vec::new()) }
    }

    pub fn value(&mut self) -> Result<Value> {
        match self.cursor.ahead().as_bytes().first() {
            Some(b'{') => return self.dictionary().map(Value::Dictionary),
            Some(b'[') => return self.enclosed("[", "]", Self::value).map(Value::List),
            Some(b'(') => return self.function_type().map(|[_, results]| Value::Function(results)),
            Some(b'"') => return self.cursor.string().map(Value::Text),
            Some(b'@') => return self.symbol().map(Value::Text),
            Some(b'-' | b'0'..=b'9') => return self.typed_number(),
            Some(&sign @ (b'#' | b'!')) => {
                self.cursor.prefixed(sign.into())?;
                let body = if self.cursor.sees("<") { self.cursor.skip_brackets()? } else { "" };
                // `#tosa.nan_mode<IGNORE>`, or `#tosa<nan_mode IGNORE>`.
                let enumerator =
                    body.trim_matches(['<', '>', ' ']).rsplit([' ', '<']).next().unwrap_or_default();
                return Ok(Value::Text(enumerator.into()));
            }
            _ => {}
        }
        match self.cursor.word() {
            "" => Err(self.cursor.unexpected("an attribute")),
            word @ ("true" | "false") => Ok(Value::Bool(word == "true")),
            "dense" => self.dense().map(Value::Tensor),
            "dense_resource" => {
                self.cursor.expect("<")?;
                let name = self.cursor.name()?;
                Ok(Value::Resource(name, self.closing_type()?))
            }
            "array" => {
                self.cursor.expect("<")?;
                self.cursor.word();
                let values = if self.cursor.eat(":") { self.separated(Self::value)? } else { Vec::new() };
                self.cursor.expect(">")?;
                Ok(Value::List(values))
            }
            _ if self.cursor.sees("<") || self.cursor.sees("(") => {
                self.cursor.skip_brackets().map(|_| Value::Other)
            }
            word => Ok(Value::Text(word.into())),
        }
    }

    pub fn symbol(&mut self) -> Result<String> {
        self.cursor.expect("@")?;
        self.cursor.name()
    }

    fn typed_number(&mut self) -> Result<Value> {
        let text = self.cursor.number();
        let dtype = match self.cursor.eat(":").then(|| self.cursor.word()) {
            Some("f64") => DType::F32,
            Some(name) => match element_type(name) {
                Some(dtype) => dtype,
                None => return Ok(Value::Other),
            },
            None if text.contains('.') => DType::F32,
            None => DType::I64,
        };
        scalar(text, dtype).map(Value::Number)
    }

    /// The `> : type` that ends a tensor.
    fn closing_type(&mut self) -> Result<TensorType> {
        self.cursor.expect(">")?;
        self.cursor.expect(":")?;
        self.ty()?.to_static()
    }

    fn dense(&mut self) -> Result<Tensor> {
        self.cursor.expect("<")?;
        if self.cursor.sees("\"") {
            let bytes = hex_bytes(self.cursor.raw_string()?)?;
            let ty = self.closing_type()?;
            return self.decode(ty, &bytes);
        }
        let (mut elements, mut shape) = (Vec::new(), Vec::new());
        if !self.cursor.sees(">") {
            shape = self.nested(&mut elements)?;
        }
        let ty = self.closing_type()?;
        let values = elements.iter().map(|text| scalar(text, ty.dtype)).collect::<Result<Vec<_>>>()?;
        if let ([value], []) = (&values[..], &shape[..]) {
            return self.repeated(ty, *value);
        }
        let fits = values.len() == ty.elements() && (shape == ty.shape || values.is_empty());
        ensure!(fits, "the elements have the shape {shape:?}, but their type is {ty}");
        Ok(match ty.dtype.is_float() {
            true => Tensor::from_floats(ty, values.into_iter().map(Scalar::as_float)),
            false => Tensor::from_ints(ty, values.into_iter().map(Scalar::as_int)),
        })
    }

    /// Gathers an element or nested lists of them, and returns their shape.
    fn nested(&mut self, elements: &mut Vec<&'a str>) -> Result<Vec<usize>> {
        if !self.cursor.sees("[") {
            let text = self.cursor.number();
            elements.push(text);
            return if text.is_empty() { Err(self.cursor.unexpected("a number")) } else { Ok(Vec::new()) };
        }
        let mut inner: Option<Vec<usize>> = None;
        let rows = self.enclosed("[", "]", |parser| {
            let shape = parser.nested(elements)?;
            let first = inner.get_or_insert_with(|| shape.clone());
            ensure!(*first == shape, "rows of the shapes {first:?} and {shape:?} are in one list");
            Ok(())
        })?;
        Ok([vec![rows.len()], inner.unwrap_or_default()].concat())
    }

    fn repeated(&mut self, ty: TensorType, value: Scalar) -> Result<Tensor> {
        let Some(left) = self.repeated_bytes_left.checked_sub(ty.bytes()) else {
            bail!(
                "with {ty}, tensors of one repeated element exceed the limit of {MAX_REPEATED_BYTES} bytes"
            );
        };
        self.repeated_bytes_left = left;
        let element = Tensor::splat(TensorType::new(ty.dtype, []), value);
        let bytes = element.bytes().repeat(ty.elements());
        let mut tensor = Tensor::zeros(ty);
        tensor.bytes_mut().copy_from_slice(&bytes);
        Ok(tensor)
    }

    /// A tensor from raw data: all its elements, one for all, or booleans packed eight to a byte as before LLVM 23.
    fn decode(&mut self, ty: TensorType, bytes: &[u8]) -> Result<Tensor> {
        let element = TensorType::new(ty.dtype, []);
        if bytes.len() == narrow_length(&ty) {
            widen(ty, bytes)
        } else if ty.dtype == DType::Bool && bytes.len() == ty.elements().div_ceil(8) {
            let bits = (0..ty.elements()).map(|at| i64::from(bytes[at / 8] >> (at % 8) & 1));
            Ok(Tensor::from_ints(ty, bits))
        } else if bytes.len() == narrow_length(&element) {
            self.repeated(ty, widen(element, bytes)?.get(0))
        } else {
            widen(ty, bytes)
        }
    }
}
