//! Multiply-adds in the instructions that a processor has.

use tosac_opt::expr::{Kind, Op};

use super::{Expr, Function, Statement, Type, Var};

impl Function {
    /// Leaves no [`Expr::MulAdd`]. Those of floats round once if `fma`.
    pub fn resolve_multiply_adds(&mut self, fma: bool) {
        resolve(&mut self.body, &mut self.types, fma);
    }
}

fn resolve(statements: &mut Vec<Statement>, types: &mut Vec<Type>, fma: bool) {
    let room = Vec::with_capacity(statements.len());
    for mut statement in std::mem::replace(statements, room) {
        if let Statement::Let(var, expr) | Statement::Set(var, expr) = &mut statement
            && let Expr::MulAdd([sum, a, b]) = *expr
        {
            let ty = types[var.0 as usize];
            *expr = if fma && ty.kind == Kind::F32 {
                Expr::Apply(Op::Fma, vec![a, b, sum])
            } else {
                let product = Var(types.len() as u32);
                types.push(ty);
                statements.push(Statement::Let(product, Expr::Apply(Op::Mul, vec![a, b])));
                Expr::Apply(Op::Add, vec![sum, product])
            };
        }
        statement.blocks_mut().into_iter().for_each(|block| resolve(block, types, fma));
        statements.push(statement);
    }
}
