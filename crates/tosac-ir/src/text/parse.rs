use std::collections::HashMap;
use std::str::FromStr;
use std::sync::Arc;

use crate::infer::same_types;
use crate::{
    Attribute, Builder, DType, Error, Graph, Module, Op, Result, Scalar, Tensor, TensorType, ValueId,
    Variable, bail, ensure, limits,
};

struct Parser<'a> {
    rest: &'a str,
    depth: usize,
}

/// A graph while it is read.
#[derive(Default)]
struct Scope<'a> {
    builder: Builder,
    values: HashMap<&'a str, ValueId>,
}

/// Reads all of `text`, naming the line in an error.
fn parse<'a, T>(text: &'a str, read: impl FnOnce(&mut Parser<'a>) -> Result<T>) -> Result<T> {
    let mut parser = Parser { rest: text, depth: 0 };
    let result = read(&mut parser).and_then(|value| {
        ensure!(parser.ahead().is_empty(), "expected the end of the text");
        Ok(value)
    });
    let line = text[..text.len() - parser.rest.len()].matches('\n').count() + 1;
    result.map_err(|error| error.context(format!("line {line}")))
}

impl FromStr for Graph {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        parse(text, Parser::graph)
    }
}

impl FromStr for Module {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        parse(text, Parser::module)
    }
}

impl FromStr for Tensor {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        parse(text, Parser::tensor)
    }
}

impl FromStr for TensorType {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        parse(text, Parser::ty)
    }
}

impl<'a> Parser<'a> {
    /// The text after any spaces and comments.
    fn ahead(&self) -> &'a str {
        let mut rest = self.rest.trim_start();
        while rest.starts_with("//") {
            rest = rest.trim_start_matches(|c| c != '\n').trim_start();
        }
        rest
    }

    fn eat(&mut self, token: &str) -> bool {
        self.ahead().strip_prefix(token).map(|rest| self.rest = rest).is_some()
    }

    fn expect(&mut self, token: &str) -> Result<()> {
        ensure!(self.eat(token), "expected `{token}`, found `{}`", self.ahead().lines().next().unwrap_or(""));
        Ok(())
    }

    /// The name or number that comes next, which may be empty.
    fn peek_word(&self) -> &'a str {
        let mut words = self.ahead().split(|c: char| !c.is_ascii_alphanumeric() && !"_%.+-".contains(c));
        words.next().unwrap_or("")
    }

    fn word(&mut self) -> &'a str {
        let word = self.peek_word();
        self.eat(word);
        word
    }

    fn peek_dtype(&self) -> Option<DType> {
        DType::ALL.into_iter().find(|dtype| dtype.name() == self.peek_word())
    }

    /// One or more items with commas between them.
    fn separated<T>(&mut self, mut item: impl FnMut(&mut Self) -> Result<T>) -> Result<Vec<T>> {
        let mut items = vec![item(self)?];
        while self.eat(",") {
            items.push(item(self)?);
        }
        Ok(items)
    }

    fn enclosed<T>(
        &mut self,
        open: &str,
        close: &str,
        item: impl FnMut(&mut Self) -> Result<T>,
    ) -> Result<Vec<T>> {
        self.expect(open)?;
        let items = if self.ahead().starts_with(close) { Vec::new() } else { self.separated(item)? };
        self.expect(close)?;
        Ok(items)
    }

    fn number<T: FromStr>(&mut self) -> Result<T> {
        let word = self.word();
        word.parse().map_err(|_| Error::new(format!("`{word}` is not a number that fits here")))
    }

    fn string(&mut self) -> Result<String> {
        self.expect("\"")?;
        let (mut text, mut chars) = (String::new(), self.rest.chars());
        loop {
            match chars.next() {
                Some('"') => break,
                Some('\\') => text.extend(chars.next().map(|c| if c == 'n' { '\n' } else { c })),
                Some(c) => text.push(c),
                None => bail!("a string has no end"),
            }
        }
        self.rest = chars.as_str();
        Ok(text)
    }

    fn ty(&mut self) -> Result<TensorType> {
        let Some(dtype) = self.peek_dtype() else { bail!("`{}` is not an element type", self.peek_word()) };
        self.word();
        let ty = TensorType::new(dtype, self.enclosed("[", "]", Self::number)?);
        ty.check()?;
        Ok(ty)
    }

    fn elements<T: FromStr + Copy>(&mut self, ty: &TensorType) -> Result<Vec<T>> {
        let values = self.enclosed("(", ")", Self::number)?;
        if let [value] = values[..] {
            return Ok(vec![value; ty.elements()]);
        }
        ensure!(values.len() == ty.elements(), "{ty} has {} elements, not {}", ty.elements(), values.len());
        Ok(values)
    }

    fn data(&mut self, ty: TensorType) -> Result<Tensor> {
        if ty.dtype.is_float() {
            let values = self.elements::<f32>(&ty)?;
            return Ok(Tensor::from_floats(ty, values.into_iter().map(f64::from)));
        }
        let values = self.elements(&ty)?;
        if let Some(value) = values.iter().find(|&&value| ty.dtype.wrap(value) != value) {
            bail!("{value} does not fit {}", ty.dtype);
        }
        Ok(Tensor::from_ints(ty, values))
    }

    fn tensor(&mut self) -> Result<Tensor> {
        let ty = self.ty()?;
        self.data(ty)
    }

    /// A type, with its data if that follows.
    fn typed(&mut self) -> Result<(TensorType, Option<Tensor>)> {
        let ty = self.ty()?;
        let data = self.ahead().starts_with('(').then(|| self.data(ty.clone())).transpose()?;
        Ok((ty, data))
    }

    fn attribute(&mut self) -> Result<(String, Attribute)> {
        let name = self.word().to_owned();
        self.expect("=")?;
        let word = self.peek_word();
        let value = match word {
            "graph" => Attribute::Graph(Arc::new(self.graph()?)),
            "true" | "false" => Attribute::Bool(self.word() == "true"),
            "" if self.ahead().starts_with('"') => Attribute::Text(self.string()?),
            "" => Attribute::Ints(self.enclosed("[", "]", Self::number)?),
            _ if self.ahead()[word.len()..].starts_with('[') => match self.typed()? {
                (_, Some(data)) => Attribute::Tensor(data),
                (ty, None) => Attribute::Type(ty),
            },
            _ if word.parse::<i64>().is_ok() => Attribute::Number(Scalar::Int(self.number()?)),
            _ if word.parse::<f32>().is_ok() => Attribute::Number(self.number::<f32>()?.into()),
            _ => Attribute::Word(self.word().to_owned()),
        };
        Ok((name, value))
    }

    fn operands(&mut self, scope: &mut Scope<'a>) -> Result<Vec<ValueId>> {
        if !self.ahead().starts_with('%') && self.peek_dtype().is_none() {
            return Ok(Vec::new());
        }
        self.separated(|parser| {
            if parser.peek_dtype().is_some() {
                return Ok(scope.builder.constant(parser.tensor()?));
            }
            let name = parser.word();
            scope.values.get(name).copied().ok_or_else(|| Error::new(format!("`{name}` is not defined")))
        })
    }

    fn statement(&mut self, scope: &mut Scope<'a>) -> Result<()> {
        let mut names = Vec::new();
        if self.ahead().starts_with('%') {
            names = self.separated(|parser| Ok(parser.word()))?;
            self.expect("=")?;
        }
        let name = self.word();
        let operands = self.operands(scope)?;
        let has_attributes = self.ahead().starts_with('{');
        let attributes = if has_attributes { self.enclosed("{", "}", Self::attribute)? } else { Vec::new() };
        let results = scope.builder.push(Op::from_attributes(name, attributes)?, &operands)?;
        ensure!(results.len() == names.len(), "{name} has {} results, not {}", results.len(), names.len());
        if self.eat(":") {
            same_types(
                "the stated results",
                &self.separated(Self::ty)?,
                &scope.builder.graph().types(&results),
            )?;
        }
        scope.values.extend(names.into_iter().zip(results));
        Ok(())
    }

    fn graph(&mut self) -> Result<Graph> {
        ensure!(
            self.depth <= limits::MAX_NESTING,
            "regions nest deeper than the limit of {}",
            limits::MAX_NESTING
        );
        self.depth += 1;
        self.expect("graph")?;
        let mut scope = Scope::default();
        self.enclosed("(", ")", |parser| {
            let name = parser.word();
            parser.expect(":")?;
            Ok(scope.values.insert(name, scope.builder.input(parser.ty()?)?))
        })?;
        self.expect("{")?;
        while !self.eat("return") {
            self.statement(&mut scope)?;
        }
        let outputs = self.operands(&mut scope)?;
        self.expect("}")?;
        self.depth -= 1;
        Ok(scope.builder.finish(&outputs))
    }

    fn module(&mut self) -> Result<Module> {
        let mut variables = Vec::new();
        while self.eat("variable") {
            let (shared, name) = (self.eat("shared"), self.string()?);
            let (ty, initial) = self.typed()?;
            variables.push(Variable { name, ty, initial, shared });
        }
        let module = Module { variables, ..Module::new(self.graph()?) };
        module.verify()?;
        Ok(module)
    }
}
