//! Joins narrow stores that are neighbours in memory, so that they fill a whole vector.
//!
//! A kernel never reads what it has stored, so a store may wait for the last of its group.

use super::{Function, Statement, Type};

impl Function {
    pub fn merge_stores(&mut self) {
        merge(&mut self.body, &self.types);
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

fn merge(statements: &mut Vec<Statement>, types: &[Type]) {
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
