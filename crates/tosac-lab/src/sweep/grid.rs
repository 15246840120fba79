//! Grids: operators by types by shapes, written in TOML.

use std::collections::HashSet;
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use serde::Deserialize;
use tosac_ir::{DType, TensorType};

use super::spec::{Case, Recipe};
use crate::trace::coverage::Test;

const MOST_CASES: usize = 100_000;

/// A product of its own, a list of further ones, or both.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Product {
    #[serde(default)]
    operators: Vec<String>,
    types: Option<Vec<String>>,
    #[serde(default)]
    shapes: Vec<Shapes>,
    #[serde(default)]
    grid: Vec<Product>,
}

#[derive(Deserialize)]
#[serde(
    untagged,
    expecting = "a shape such as \"32x32\" or [32, 32], or a list of texts, one for each operand"
)]
enum Shapes {
    Text(String),
    Extents(Vec<usize>),
    PerOperand(Vec<String>),
}

impl Shapes {
    fn parse(&self) -> Result<Vec<Vec<usize>>> {
        match self {
            Self::Text(text) => Ok(vec![parse_shape(text)?]),
            Self::Extents(extents) => Ok(vec![checked(extents.clone())?]),
            Self::PerOperand(texts) => texts.iter().map(|text| parse_shape(text)).collect(),
        }
    }
}

/// Reads `1x32x32`, `1,32,32` or `(1, 32, 32)`.
pub fn parse_shape(text: &str) -> Result<Vec<usize>> {
    let inner = text.trim().trim_matches(['(', ')', '[', ']']).trim_end_matches(',');
    let extents: Option<Vec<usize>> =
        inner.split([',', 'x', 'X', '×']).map(|part| part.trim().parse().ok()).collect();
    checked(extents.with_context(|| format!("{text:?} is not a shape such as 1,1,32,32 or 32x32"))?)
}

fn checked(shape: Vec<usize>) -> Result<Vec<usize>> {
    ensure!(!shape.contains(&0), "the shape {shape:?} has no elements");
    TensorType::new(DType::I8, shape.clone()).check()?;
    Ok(shape)
}

/// The cases of a grid.
#[derive(Clone, Debug, Default)]
pub struct Grid {
    pub cases: Vec<Case>,
    /// The pairs of an operator and a type that it does not have.
    pub left_out: Vec<String>,
}

impl Grid {
    /// The name of the grid that covers the whole element-wise library.
    pub const READY_MADE: &str = "elementwise";

    /// Reads a TOML file, or the ready-made grid `elementwise`.
    pub fn read(path: &Path) -> Result<Grid> {
        if path == Path::new(Self::READY_MADE) && !path.is_file() {
            return Grid::parse(include_str!("elementwise.toml"));
        }
        let read = || Grid::parse(&tosac_track::text::read(path)?);
        read().with_context(|| format!("cannot read the grid {}", path.display()))
    }

    fn parse(text: &str) -> Result<Grid> {
        let mut grid = Grid::default();
        grid.add(&toml::from_str(text)?)?;
        let mut seen = HashSet::new();
        grid.cases.retain(|case| seen.insert(case.id.clone()));
        ensure!(!grid.cases.is_empty(), "it has no cases: none of its operators has any of its types");
        Ok(grid)
    }

    fn add(&mut self, product: &Product) -> Result<()> {
        product.grid.iter().try_for_each(|inner| self.add(inner))?;
        if product.operators.is_empty() && product.shapes.is_empty() && !product.grid.is_empty() {
            ensure!(product.types.is_none(), "`types` belongs inside each [[grid]]");
            return Ok(());
        }
        ensure!(!product.operators.is_empty(), "`operators` is missing; [\"*\"] stands for all");
        ensure!(!product.shapes.is_empty(), "`shapes` is missing");
        let shapes: Vec<_> = product.shapes.iter().map(Shapes::parse).collect::<Result<_>>()?;
        let parse_types =
            |names: &Vec<String>| names.iter().map(|name| tosac_ops::parse_dtype(name)).collect();
        let types: Option<Vec<DType>> = product.types.as_ref().map(parse_types).transpose()?;
        for function in product.operators.iter().flat_map(|name| expand(name)) {
            let offered = tosac_ops::find(function.split(',').next().unwrap_or_default().trim())?.dtypes;
            for &dtype in types.as_deref().unwrap_or(offered) {
                if !offered.contains(&dtype) {
                    self.left_out.push(format!("{function} {dtype}"));
                    continue;
                }
                if self.cases.len() + shapes.len() > MOST_CASES {
                    bail!("it has more than {MOST_CASES} cases");
                }
                for shapes in &shapes {
                    let case = Case::new(Recipe::Library {
                        function: function.clone(),
                        dtype,
                        shapes: shapes.clone(),
                    });
                    case.module().with_context(|| format!("in the case {}", case.name))?;
                    self.cases.push(case);
                }
            }
        }
        Ok(())
    }

    /// The configurations that the cases would run, found without running them.
    pub fn tests(&self) -> Result<Vec<Test>> {
        let mut tests = Vec::new();
        for case in &self.cases {
            tests.extend(Test::in_module(&case.name, &case.module()?)?);
        }
        Ok(tests)
    }
}

fn expand(name: &str) -> Vec<String> {
    match name.trim() {
        "*" => tosac_ops::functions().map(|function| function.name.to_owned()).collect(),
        name => vec![name.to_lowercase()],
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn products_leave_out_types_that_an_operator_lacks() {
        let text = r#"
            [[grid]]
            operators = ["add", "exp"]
            types = ["float32", "i8"]
            shapes = ["2x3"]
            [[grid]]
            operators = ["add"]
            types = ["f32"]
            shapes = [[2, 3], ["4x8", "8"]]
        "#;
        let grid = Grid::parse(text).unwrap();
        let names: Vec<&str> = grid.cases.iter().map(|case| case.name.as_str()).collect();
        assert_eq!(names, ["add f32 2x3", "add i8 2x3", "exp f32 2x3", "add f32 4x8 8"]);
        assert_eq!(grid.left_out, ["exp i8"]);
    }

    #[test]
    fn the_ready_made_grid_has_every_function() {
        let grid = Grid::read(Path::new(Grid::READY_MADE)).unwrap();
        let operators: HashSet<&str> = grid.cases.iter().map(Case::operator).collect();
        assert_eq!(operators.len(), tosac_ops::functions().count());
    }

    #[test]
    fn faults_are_named() {
        let error = |text: &str| format!("{:#}", Grid::parse(text).unwrap_err());
        assert!(error("operator = ['add']").contains("unknown field `operator`"));
        assert!(error("operators = ['nope']\nshapes = ['4']").contains("nope"));
        assert!(error("operators = ['add']\nshapes = ['4y4']").contains("4y4"));
        assert!(error("operators = ['add']\nshapes = [['4', '5']]").contains("add f32 4 5"));
        assert!(error("operators = ['add']\nshapes = ['99999x99999']").contains("too large"));
    }
}
