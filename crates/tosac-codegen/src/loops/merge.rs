//! Joins narrow loads, and narrow stores, that are neighbours in memory, so that they fill a whole vector.
//!
//! A kernel never reads what it has stored, so a store may wait for the last of its group, and a load may
//! go with the first of its own.

use std::collections::BTreeMap;

use tosac_opt::index::Index;

use super::{Expr, Format, Function, Place, Statement, Type, Var};

impl Function {
    pub fn merge_accesses(&mut self) {
        merge(&mut self.body, &mut self.types);
    }
}

/// Whether `next` continues the store `first`, and both fit one vector. If so, it takes `first` in.
fn absorb(first: &Statement, next: &mut Statement, types: &[Type]) -> bool {
    let (
        Statement::Store { place, values, count, clamp },
        Statement::Store { place: after, values: more, count: further, clamp: same },
    ) = (first, next)
    else {
        return false;
    };
    let ty = types[values[0].0 as usize];
    let joins = ty.lanes > 1
        && ty == types[more[0].0 as usize]
        && *count == values.len() * ty.lanes
        && (values.len() + more.len()) * place.storage.size() <= 4
        && place.plus(*count) == *after
        && clamp == same;
    if joins {
        (*after, *more, *further) = (place.clone(), [&values[..], &more[..]].concat(), count + *further);
    }
    joins
}

/// The place of a statement that loads a whole vector of narrow elements, and the vector's type.
fn narrow_load(statement: &Statement, types: &[Type]) -> Option<(Var, Place, Type)> {
    let Statement::Let(var, Expr::Load { place, format: Format::Element, count }) = statement else {
        return None;
    };
    let ty = types[var.0 as usize];
    (ty.lanes > 1 && *count == ty.lanes && place.storage.size() < 4 && place.offset.is_none())
        .then(|| (*var, place.clone(), ty))
}

fn merge_loads(statements: &mut Vec<Statement>, types: &mut Vec<Type>) {
    // Loads whose places differ only by a constant, in the order of that constant.
    let mut families: BTreeMap<(usize, Index, i64), usize> = BTreeMap::new();
    for (at, statement) in statements.iter().enumerate() {
        if let Some((_, Place { argument, bytes, .. }, _)) = narrow_load(statement, types) {
            families.insert((argument, bytes.clone() - bytes.offset(), bytes.offset()), at);
        }
    }
    let loads: Vec<_> =
        families.into_values().filter_map(|at| Some((at, narrow_load(&statements[at], types)?))).collect();
    let mut whole_loads = Vec::new();
    for run in loads
        .chunk_by(|(_, (_, first, ty)), (_, (_, next, same))| ty == same && first.plus(ty.lanes) == *next)
    {
        let storage = run[0].1.1.storage;
        for group in run.chunks(4 / storage.size()).filter(|group| group.len() > 1) {
            let ((_, place, ty), words) = (group[0].1.clone(), Var(types.len() as u32));
            types.push(ty);
            let load = Expr::Load {
                place,
                format: Format::Word,
                count: group.len() * ty.lanes * storage.size() / 4,
            };
            whole_loads.extend(
                group.iter().map(|(at, _)| *at).min().map(|first| (first, Statement::Let(words, load))),
            );
            for (part, (at, (var, ..))) in group.iter().enumerate() {
                statements[*at] = Statement::Let(*var, Expr::Extend { storage, part, words });
            }
        }
    }
    whole_loads.sort_by_key(|(at, _)| std::cmp::Reverse(*at));
    whole_loads.into_iter().for_each(|(at, load)| statements.insert(at, load));
}

fn merge(statements: &mut Vec<Statement>, types: &mut Vec<Type>) {
    merge_loads(statements, types);
    let mut merged: Vec<Option<Statement>> = Vec::new();
    // The positions of the stores that a later one may still continue.
    let mut open: Vec<usize> = Vec::new();
    for mut statement in std::mem::take(statements) {
        match &mut statement {
            Statement::Store { .. } => {
                let mut continued = |at: &usize| {
                    merged[*at].as_ref().is_some_and(|first| absorb(first, &mut statement, types))
                };
                if let Some(found) = open.iter().position(&mut continued) {
                    merged[open.remove(found)] = None;
                }
                open.push(merged.len());
            }
            Statement::For { body, .. } | Statement::Tasks { body, .. } => {
                merge(body, types);
                open.clear();
            }
            Statement::If { then, otherwise, .. } => {
                merge(then, types);
                merge(otherwise, types);
                open.clear();
            }
            _ => {}
        }
        merged.push(Some(statement));
    }
    statements.extend(merged.into_iter().flatten());
}
