//! Loads and stores of four words at once, for the arguments whose every access allows it.

use std::collections::{HashMap, HashSet};

use tosac_ir::DType;
use tosac_opt::expr::Kind;

use super::words::starts_group;
use crate::loops::{Expr, Format, Function, Place, SCRATCH, Statement, Type, Var};

const QUAD: Type = Type { kind: Kind::I32, lanes: 4 };

/// For a function that has been through `words`.
pub fn join(function: &mut Function) {
    let mut unsuited = HashSet::from([SCRATCH]);
    find_unsuited(&function.body, &mut unsuited);
    join_block(&mut function.body, &mut function.types, &unsuited, HashMap::new());
}

/// The four words that hold a place, and which of them it is.
fn quad_of(place: &Place) -> Option<(Place, usize)> {
    let within = place.bytes.div_rem(16).1.as_constant().filter(|_| place.offset.is_none())?;
    Some((Place { bytes: place.bytes.clone() - within, ..place.clone() }, within as usize / 4))
}

fn starts_quad(statements: &[Statement]) -> bool {
    let words = statements.iter().map_while(|statement| match statement {
        Statement::Store { place, .. } if place.storage == DType::I32 => Some(place),
        _ => None,
    });
    starts_group(words, 16)
}

fn find_unsuited(mut statements: &[Statement], unsuited: &mut HashSet<usize>) {
    while let Some(statement) = statements.first() {
        let mut taken = 1;
        match statement {
            Statement::Store { .. } if starts_quad(statements) => taken = 4,
            Statement::Let(_, Expr::Load { place, .. }) if quad_of(place).is_some() => {}
            _ => unsuited.extend(statement.place().map(|place| place.argument)),
        }
        statement.blocks().into_iter().for_each(|block| find_unsuited(block, unsuited));
        statements = &statements[taken..];
    }
}

/// `loaded` has the quads of the enclosing blocks.
fn join_block(
    statements: &mut Vec<Statement>,
    types: &mut Vec<Type>,
    unsuited: &HashSet<usize>,
    mut loaded: HashMap<Place, Var>,
) {
    let mut old = std::mem::take(statements).into_iter();
    while let Some(mut statement) = old.next() {
        let suited = statement.place().filter(|place| !unsuited.contains(&place.argument)).and_then(quad_of);
        let mut define = |expr: Expr| {
            let quad = Var(types.len() as u32);
            types.push(QUAD);
            statements.push(Statement::Let(quad, expr));
            quad
        };
        match (&mut statement, suited) {
            (Statement::Let(_, expr), Some((place, lane))) => {
                let load = |place: &Place| {
                    define(Expr::Load { place: place.clone(), format: Format::Element, count: 4 })
                };
                *expr = Expr::Lane(*loaded.entry(place).or_insert_with_key(load), lane);
            }
            (Statement::Store { values, count, .. }, Some(_)) => {
                for next in old.by_ref().take(3) {
                    if let Statement::Store { values: more, .. } = next {
                        values.extend(more);
                    }
                }
                (*values, *count) = (vec![define(Expr::Assemble(values.clone()))], 4);
            }
            (nest, _) => nest
                .blocks_mut()
                .into_iter()
                .for_each(|block| join_block(block, types, unsuited, loaded.clone())),
        }
        statements.push(statement);
    }
}
