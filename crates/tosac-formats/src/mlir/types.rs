//! MLIR's types.

use tosac_ir::{DType, Quantization, Result, TensorType, bail, ensure, limits};

use super::parser::Parser;
use crate::tosa::program::Declared;

/// MLIR's name for an element type.
pub fn spell(dtype: DType) -> &'static str {
    match dtype {
        DType::Bool => "i1",
        DType::U8 => "ui8",
        DType::U16 => "ui16",
        DType::U32 => "ui32",
        DType::Shape => "index",
        other => other.name(),
    }
}

pub fn element_type(name: &str) -> Option<DType> {
    let name = name.strip_prefix('s').filter(|rest| rest.starts_with('i')).unwrap_or(name);
    DType::ALL.into_iter().find(|&dtype| spell(dtype) == name || (dtype.is_integer() && dtype.name() == name))
}

impl Parser<'_> {
    /// A tensor or shape type.
    pub fn ty(&mut self) -> Result<Declared> {
        if self.cursor.sees("!") {
            let name = self.cursor.prefixed('!')?;
            if name != "!tosa.shape" {
                let Some(ty) = self.type_aliases.get(name) else {
                    bail!("the type {name} is not one of TOSA's")
                };
                return Ok(ty.clone());
            }
            self.cursor.expect("<")?;
            let rank = self.cursor.integer()?;
            self.cursor.expect(">")?;
            return Ok(Declared::of(&TensorType::new(DType::Shape, [rank])));
        }
        if !self.cursor.eat_word("tensor") {
            return Err(self.cursor.unexpected("a tensor type"));
        }
        self.cursor.expect("<")?;
        let shape = self.extents()?;
        let (dtype, quantization) = self.element()?;
        self.cursor.expect(">")?;
        Ok(Declared { quantization, ..Declared::new(dtype, shape)? })
    }

    fn extents(&mut self) -> Result<Option<Vec<Option<usize>>>> {
        if self.cursor.eat("*") {
            return self.cursor.expect("x").map(|()| None);
        }
        let mut extents = Vec::new();
        loop {
            match self.cursor.take_while(|byte| byte.is_ascii_digit()) {
                "" if self.cursor.eat("?") => extents.push(None),
                "" => return Ok(Some(extents)),
                digits => {
                    extents.push(Some(digits.parse().map_err(|_| super::cursor::unfit(digits, "an extent"))?))
                }
            }
            ensure!(
                extents.len() <= limits::MAX_RANK,
                "a tensor's rank is past the limit of {}",
                limits::MAX_RANK
            );
            self.cursor.expect("x")?;
        }
    }

    /// A plain element type, or the storage type of a quantized one. Scales along an axis are not kept.
    pub fn element(&mut self) -> Result<(DType, Option<Quantization>)> {
        let mut quantization = None;
        let mut name = self.cursor.word();
        if name.is_empty() && self.cursor.eat("!quant.uniform") {
            let inside = self.cursor.skip_brackets()?.trim_start_matches('<').trim_end_matches('>');
            name = inside.split([':', '<']).next().unwrap_or_default().trim();
            let parameters = inside.rsplit(',').next().unwrap_or_default().trim();
            let (scale, zero_point) = parameters.split_once(':').unwrap_or((parameters, "0"));
            if let (Ok(scale), Ok(zero_point)) = (scale.parse(), zero_point.parse()) {
                quantization =
                    Some(Quantization { scales: vec![scale], zero_points: vec![zero_point], axis: 0 });
            }
        }
        match element_type(name) {
            Some(dtype) => Ok((dtype, quantization)),
            None if name.is_empty() => Err(self.cursor.unexpected("an element type")),
            None => bail!("the element type {name} is not supported"),
        }
    }

    /// One type, or any number in brackets.
    pub fn types(&mut self) -> Result<Vec<Declared>> {
        if self.cursor.sees("(") { self.enclosed("(", ")", Self::ty) } else { Ok(vec![self.ty()?]) }
    }

    /// The operand and result types of `(..) -> ..`.
    pub fn function_type(&mut self) -> Result<[Vec<Declared>; 2]> {
        let operands = self.enclosed("(", ")", Self::ty)?;
        self.cursor.expect("->")?;
        Ok([operands, self.types()?])
    }
}
