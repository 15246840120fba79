//! Attributes as plain values, so that printers, parsers and file formats need no code for each operator.

use std::sync::Arc;

use crate::{Combine, DType, Graph, NanMode, ResizeMode, Result, Rounding, Scalar, Tensor, TensorType, bail};

/// The value of one field of an [`Op`](crate::Op).
#[derive(Clone, Debug, PartialEq)]
pub enum Attribute {
    Bool(bool),
    Number(Scalar),
    Ints(Vec<i64>),
    /// An element type or a mode, in lower case.
    Word(String),
    Text(String),
    Type(TensorType),
    Tensor(Tensor),
    Graph(Arc<Graph>),
}

impl Attribute {
    /// Whether a field has this value when nothing is said about it.
    pub fn is_default(&self, name: &str) -> bool {
        *self == Self::Bool(false) || (name == "nan_mode" && *self == NanMode::default().to_attribute())
    }
}

/// A type that fields of operators have.
pub(crate) trait Field: Sized {
    /// The value of a field that is left out, if it may be.
    const DEFAULT: Option<Self> = None;

    fn expected() -> String;
    fn to_attribute(&self) -> Attribute;
    fn from_attribute(attribute: &Attribute) -> Option<Self>;
}

/// Removes the attribute `name` from the list and converts it.
pub(crate) fn take<T: Field>(attributes: &mut Vec<(String, Attribute)>, name: &str) -> Result<T> {
    let Some(position) = attributes.iter().position(|(key, _)| key == name) else {
        let Some(default) = T::DEFAULT else { bail!("the attribute {name} is missing") };
        return Ok(default);
    };
    let (_, attribute) = attributes.remove(position);
    let Some(field) = T::from_attribute(&attribute) else {
        bail!("{name} is {attribute}; expected {}", T::expected())
    };
    Ok(field)
}

macro_rules! held_as_is {
    ($($type:ty: $variant:ident $expected:literal $default:expr;)*) => {$(
        impl Field for $type {
            const DEFAULT: Option<Self> = $default;

            fn expected() -> String {
                $expected.into()
            }

            fn to_attribute(&self) -> Attribute {
                Attribute::$variant(self.to_owned())
            }

            fn from_attribute(attribute: &Attribute) -> Option<Self> {
                if let Attribute::$variant(value) = attribute { Some(value.to_owned()) } else { None }
            }
        }
    )*};
}

held_as_is! {
    bool: Bool "true or false" Some(false);
    Scalar: Number "a number" None;
    String: Text "a string" None;
    TensorType: Type "a tensor type" None;
    Tensor: Tensor "a tensor" None;
    Arc<Graph>: Graph "a graph" None;
}

macro_rules! held_as_word {
    ($($type:ty: $words:expr, $default:expr;)*) => {$(
        impl Field for $type {
            const DEFAULT: Option<Self> = $default;

            fn expected() -> String {
                format!("one of {}", $words.map(|(_, word)| word).join(", "))
            }

            fn to_attribute(&self) -> Attribute {
                let (_, word) = $words.into_iter().find(|(value, _)| value == self).expect("each value has a word");
                Attribute::Word(word.into())
            }

            fn from_attribute(attribute: &Attribute) -> Option<Self> {
                let Attribute::Word(found) = attribute else { return None };
                $words.into_iter().find(|(_, word)| word == found).map(|(value, _)| value)
            }
        }
    )*};
}

held_as_word! {
    Combine: [(Self::Sum, "sum"), (Self::Product, "product"), (Self::Max, "max"), (Self::Min, "min")], None;
    DType: DType::ALL.map(|dtype| (dtype, dtype.name())), None;
    NanMode: [(Self::Propagate, "propagate"), (Self::Ignore, "ignore")], Some(Self::Propagate);
    ResizeMode: [(Self::Nearest, "nearest"), (Self::Bilinear, "bilinear")], None;
    Rounding: [(Self::Single, "single"), (Self::Double, "double")], None;
}

impl Field for usize {
    fn expected() -> String {
        "an integer that is not negative".into()
    }

    fn to_attribute(&self) -> Attribute {
        Attribute::Number(Scalar::Int(*self as i64))
    }

    fn from_attribute(attribute: &Attribute) -> Option<Self> {
        if let Attribute::Number(Scalar::Int(value)) = *attribute { value.try_into().ok() } else { None }
    }
}

impl Field for Vec<usize> {
    fn expected() -> String {
        "integers that are not negative".into()
    }

    fn to_attribute(&self) -> Attribute {
        Attribute::Ints(self.iter().map(|&value| value as i64).collect())
    }

    fn from_attribute(attribute: &Attribute) -> Option<Self> {
        let Attribute::Ints(values) = attribute else { return None };
        values.iter().map(|&value| value.try_into().ok()).collect()
    }
}

impl<const COUNT: usize> Field for [usize; COUNT] {
    fn expected() -> String {
        format!("{COUNT} {}", Vec::<usize>::expected())
    }

    fn to_attribute(&self) -> Attribute {
        self.to_vec().to_attribute()
    }

    fn from_attribute(attribute: &Attribute) -> Option<Self> {
        Vec::from_attribute(attribute)?.try_into().ok()
    }
}

impl<const COUNT: usize> Field for [i64; COUNT] {
    fn expected() -> String {
        format!("{COUNT} integers")
    }

    fn to_attribute(&self) -> Attribute {
        Attribute::Ints(self.to_vec())
    }

    fn from_attribute(attribute: &Attribute) -> Option<Self> {
        if let Attribute::Ints(values) = attribute { values[..].try_into().ok() } else { None }
    }
}
