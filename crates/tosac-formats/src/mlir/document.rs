//! Parses MLIR text into a tree of operations that is the same for the generic and the custom forms.

use std::collections::HashMap;

use tosac_ir::{DType, Result, Tensor, TensorType, bail, ensure, limits};

use super::attribute::{Dictionary, Value};
use super::parser::Parser;
use super::types::spell;
use crate::tosa::program::{Declared, Named};

#[derive(Default)]
pub struct Item<'a> {
    /// With its dialect, such as `tosa.add`.
    pub name: String,
    pub line: usize,
    pub results: Vec<Named>,
    pub operands: Vec<String>,
    pub attributes: Dictionary,
    pub regions: Vec<Region<'a>>,
    /// The text in the brackets of `loc(..)`.
    pub location: &'a str,
}

/// TOSA's regions have one block.
#[derive(Default)]
pub struct Region<'a> {
    pub arguments: Vec<Named>,
    pub items: Vec<Item<'a>>,
}

#[derive(Default)]
pub struct Document<'a> {
    pub items: Vec<Item<'a>>,
    pub locations: HashMap<&'a str, &'a str>,
    /// The hexadecimal text of each `dense_resource`.
    pub resources: HashMap<String, &'a str>,
}

pub fn parse(text: &str) -> Result<Document<'_>> {
    let mut parser = Parser::new(text);
    parser.document().map_err(|error| error.context(format!("line {}", parser.cursor.line())))
}

impl<'a> Parser<'a> {
    fn document(&mut self) -> Result<Document<'a>> {
        let mut document = Document::default();
        while !self.cursor.ahead().is_empty() {
            if self.cursor.eat("{-#") {
                self.separated(|parser| parser.resource(&mut document.resources))?;
                self.cursor.expect("#-}")?;
            } else if self.cursor.sees("#") {
                let name = self.cursor.prefixed('#')?;
                self.cursor.expect("=")?;
                match self.location()? {
                    "" => drop(self.value()?),
                    location => drop(document.locations.insert(name, location)),
                }
            } else if self.cursor.sees("!") {
                let name = self.cursor.prefixed('!')?;
                self.cursor.expect("=")?;
                let ty = self.ty()?;
                self.type_aliases.insert(name, ty);
            } else {
                document.items.push(self.item()?);
            }
        }
        Ok(document)
    }

    /// One `key: value` of the file's metadata, where the strings in nested groups are resources.
    fn resource(&mut self, resources: &mut HashMap<String, &'a str>) -> Result<()> {
        let name = self.cursor.name()?;
        self.cursor.expect(":")?;
        if self.cursor.sees("{") {
            self.enclosed("{", "}", |parser| parser.resource(resources))?;
        } else if self.cursor.word().is_empty() {
            resources.insert(name, self.cursor.raw_string()?);
        }
        Ok(())
    }

    fn location(&mut self) -> Result<&'a str> {
        if self.cursor.eat_word("loc") { self.cursor.skip_brackets() } else { Ok("") }
    }

    /// A value's name. The first result of an operation has the same with or without `#0`.
    fn operand(&mut self) -> Result<String> {
        let name = self.cursor.prefixed('%')?;
        Ok(result_name(name, if self.cursor.eat("#") { self.cursor.integer()? } else { 0 }))
    }

    fn operands(&mut self) -> Result<Vec<String>> {
        if self.cursor.sees("%") { self.separated(Self::operand) } else { Ok(Vec::new()) }
    }

    /// `%name: type`, and its attributes.
    fn argument(&mut self) -> Result<(Named, Value)> {
        let name = self.operand()?;
        self.cursor.expect(":")?;
        let (argument, attributes) = (Named { name, ty: self.ty()? }, self.optional_dictionary()?);
        self.location()?;
        Ok((argument, Value::Dictionary(attributes)))
    }

    /// `arguments` are those that stand before the region, and count unless it lists its own.
    fn region(&mut self, arguments: Vec<Named>) -> Result<Region<'a>> {
        self.cursor.expect("{")?;
        self.cursor.descend()?;
        let mut region = Region { arguments, items: Vec::new() };
        if self.cursor.sees("^") {
            self.cursor.prefixed('^')?;
            if self.cursor.sees("(") {
                region.arguments = self.enclosed("(", ")", |parser| Ok(parser.argument()?.0))?;
            }
            self.cursor.expect(":")?;
        }
        while !self.cursor.eat("}") {
            ensure!(!self.cursor.sees("^"), "a region has several blocks; TOSA's have one");
            region.items.push(self.item()?);
        }
        self.cursor.ascend();
        Ok(region)
    }

    fn item(&mut self) -> Result<Item<'a>> {
        self.operations += 1;
        ensure!(
            self.operations <= limits::MAX_NODES,
            "the file has more than {} operations",
            limits::MAX_NODES
        );
        let mut groups: Vec<(&str, usize)> = Vec::new();
        if self.cursor.sees("%") {
            groups = self.separated(|parser| {
                Ok((
                    parser.cursor.prefixed('%')?,
                    if parser.cursor.eat(":") { parser.cursor.integer()? } else { 1 },
                ))
            })?;
            self.cursor.expect("=")?;
        }
        let is_generic = self.cursor.sees("\"");
        let mut item = Item { line: self.cursor.line(), ..Item::default() };
        item.name = self.cursor.name().map_err(|_| self.cursor.unexpected("an operation"))?;
        let types = if is_generic { self.generic(&mut item)? } else { self.custom(&mut item)? };
        item.location = self.location()?;

        let count = groups.iter().fold(0_usize, |sum, (_, count)| sum.saturating_add(*count));
        ensure!(count == types.len() || groups.is_empty(), "{count} results have {} types", types.len());
        let unnamed = format!("unnamed {}", self.operations);
        if groups.is_empty() {
            groups.push((&unnamed, types.len()));
        }
        let names =
            groups.iter().flat_map(|&(name, count)| (0..count).map(move |index| result_name(name, index)));
        item.results = names.zip(types).map(|(name, ty)| Named { name, ty }).collect();
        Ok(item)
    }

    /// The `: (..) -> ..` that ends most operations. Returns the result types.
    fn signature(&mut self, item: &Item) -> Result<Vec<Declared>> {
        self.cursor.expect(":")?;
        let [operands, results] = self.function_type()?;
        ensure!(
            operands.len() == item.operands.len(),
            "{} operands have {} types",
            item.operands.len(),
            operands.len()
        );
        Ok(results)
    }

    fn generic(&mut self, item: &mut Item<'a>) -> Result<Vec<Declared>> {
        item.operands = self.enclosed("(", ")", Self::operand)?;
        if self.cursor.eat("<") {
            item.attributes = self.dictionary()?;
            self.cursor.expect(">")?;
        }
        if self.cursor.sees("(") {
            item.regions = self.enclosed("(", ")", |parser| parser.region(Vec::new()))?;
        }
        item.attributes.extend(self.optional_dictionary()?);
        self.signature(item)
    }

    fn custom(&mut self, item: &mut Item<'a>) -> Result<Vec<Declared>> {
        match item.name.as_str() {
            "module" | "builtin.module" => {
                item.name = "builtin.module".into();
                if self.cursor.sees("@") {
                    self.symbol()?;
                }
                self.keyed_attributes(item)?;
                item.regions.push(self.region(Vec::new())?);
            }
            "func.func" => self.function(item)?,
            "return" | "func.return" | "tosa.yield" => {
                item.operands = self.operands()?;
                self.optional_dictionary()?;
                if self.cursor.eat(":") {
                    self.separated(Self::ty)?;
                }
            }
            "tosa.variable" => self.variable(item)?,
            "tosa.variable_read" | "tosa.variable_write" => {
                item.attributes.push(("name".into(), Value::Text(self.symbol()?)));
                if self.cursor.eat(",") {
                    item.operands.push(self.operand()?);
                }
                self.optional_dictionary()?;
                self.cursor.expect(":")?;
                let ty = self.ty()?;
                return Ok(if item.operands.is_empty() { vec![ty] } else { Vec::new() });
            }
            "tosa.cond_if" | "tosa.while_loop" => return self.control_flow(item),
            "call" | "func.call" => {
                item.name = "func.call".into();
                self.symbol()?;
                item.operands = self.enclosed("(", ")", Self::operand)?;
                self.optional_dictionary()?;
                return self.signature(item);
            }
            name if name.starts_with("tosa.") => {
                item.operands = self.operands()?;
                self.inline_attributes(item)?;
                return self.signature(item);
            }
            name => bail!("{name} is not an operation of the TOSA dialect"),
        }
        Ok(Vec::new())
    }

    fn keyed_attributes(&mut self, item: &mut Item) -> Result<()> {
        if self.cursor.eat_word("attributes") {
            item.attributes.extend(self.dictionary()?);
        }
        Ok(())
    }

    /// A dictionary, as Arm's converter writes, or `name(value)` and `name<WORD>`, as `tosa-opt` does.
    fn inline_attributes(&mut self, item: &mut Item) -> Result<()> {
        loop {
            item.attributes.extend(self.optional_dictionary()?);
            let name = self.cursor.word();
            if name.is_empty() {
                return Ok(());
            }
            let (open, close) = if self.cursor.sees("<") { ("<", ">") } else { ("(", ")") };
            self.cursor.expect(open)?;
            item.attributes.push((name.into(), self.value()?));
            self.cursor.expect(close)?;
        }
    }

    fn function(&mut self, item: &mut Item<'a>) -> Result<()> {
        let visibility = self.cursor.word();
        let name = self.symbol()?;
        let (arguments, argument_attributes) = self.enclosed("(", ")", Self::argument)?.into_iter().unzip();
        let (results, result_attributes) = match self.cursor.eat("->") {
            true if self.cursor.sees("(") => {
                let result =
                    |parser: &mut Self| Ok((parser.ty()?, Value::Dictionary(parser.optional_dictionary()?)));
                self.enclosed("(", ")", result)?.into_iter().unzip()
            }
            true => (vec![self.ty()?], Vec::new()),
            false => Default::default(),
        };
        item.attributes = vec![
            ("sym_name".into(), Value::Text(name)),
            ("sym_visibility".into(), Value::Text(visibility.into())),
            ("function_type".into(), Value::Function(results)),
            ("arg_attrs".into(), Value::List(argument_attributes)),
            ("res_attrs".into(), Value::List(result_attributes)),
        ];
        self.keyed_attributes(item)?;
        item.regions.push(self.region(arguments)?);
        Ok(())
    }

    fn variable(&mut self, item: &mut Item) -> Result<()> {
        item.attributes.push(("sym_name".into(), Value::Text(self.symbol()?)));
        item.attributes.extend(self.optional_dictionary()?);
        let ty = if self.cursor.eat("=") {
            let value = self.value()?;
            let ty = match &value {
                Value::Tensor(tensor) => tensor.ty().clone(),
                Value::Resource(_, ty) => ty.clone(),
                _ => bail!("the initial value is not a tensor"),
            };
            item.attributes.push(("initial_value".into(), value));
            ty
        } else {
            self.cursor.expect(":")?;
            self.ty()?.to_static()?
        };
        let extents = ty.shape.iter().map(|&extent| extent as i64);
        let shape = Tensor::from_ints(TensorType::new(DType::Shape, [ty.rank()]), extents);
        item.attributes.push(("var_shape".into(), Value::Tensor(shape)));
        item.attributes.push(("type".into(), Value::Text(spell(ty.dtype).into())));
        Ok(())
    }

    /// `cond_if %c (%a = %x) : type (types) -> types {..} else {..}`, where all but the regions may be left out,
    /// and `while_loop (%a = %x) : (types) -> types {..} do {..}`.
    fn control_flow(&mut self, item: &mut Item<'a>) -> Result<Vec<Declared>> {
        let is_loop = item.name == "tosa.while_loop";
        if !is_loop {
            item.operands.push(self.operand()?);
        }
        let mut names = Vec::new();
        if self.cursor.sees("(") {
            names = self.enclosed("(", ")", |parser| {
                let name = parser.operand()?;
                parser.cursor.expect("=")?;
                item.operands.push(parser.operand()?);
                Ok(name)
            })?;
        }
        if self.cursor.eat(":") && !is_loop {
            self.ty()?;
        }
        let types = if self.cursor.sees("(") { self.types()? } else { Vec::new() };
        ensure!(types.len() == names.len(), "{} arguments have {} types", names.len(), types.len());
        let arguments: Vec<Named> =
            names.into_iter().zip(types).map(|(name, ty)| Named { name, ty }).collect();
        let results = if self.cursor.eat("->") { self.types()? } else { Vec::new() };
        item.regions.push(self.region(arguments.clone())?);
        self.cursor.expect(if is_loop { "do" } else { "else" })?;
        item.regions.push(self.region(arguments)?);
        self.keyed_attributes(item)?;
        self.optional_dictionary()?;
        Ok(results)
    }
}

fn result_name(name: &str, index: usize) -> String {
    if index == 0 { name.into() } else { format!("{name}#{index}") }
}
