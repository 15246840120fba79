//! Builds a function statement by statement, sharing equal values within a scope.
//!
//! A load is shared only within its own block, and only until the next store to its argument.

use std::hash::BuildHasher;

use foldhash::fast::FixedState;
use foldhash::{HashMap, HashMapExt};
use smallvec::smallvec;
use tosac_ir::DType;
use tosac_opt::expr::Op;
use tosac_opt::index::{Counter, Index};

use super::{Expr, Format, Function, MatrixStep, Operands, Place, SCRATCH, Statement, Type, Var};

#[derive(Default)]
struct Scope {
    statements: Vec<Statement>,
    /// By the hash of its definition, each with the number of stores that its argument had seen, if it reads memory.
    values: HashMap<u64, (Var, usize)>,
}

/// The memory that a function has asked for.
#[derive(Clone, Default)]
pub struct Reserved {
    /// Its first argument: constants that were worked out for it.
    pub tables: Vec<u8>,
    /// What each thread needs for itself.
    pub scratch_bytes: usize,
    /// What it needs in the arena while it runs. Such a function has one task.
    pub workspace_bytes: usize,
}

pub struct Builder {
    types: Vec<Type>,
    /// By [`Var`]: whether it is an accumulator, whose uses cannot be shared.
    changes: Vec<bool>,
    /// By [`Var`]: what it was first set to.
    definitions: Vec<Expr>,
    scopes: Vec<Scope>,
    /// Counters of the loops that are open. Sibling loops reuse their numbers.
    depth: u32,
    tasks: usize,
    /// By argument, the stores so far.
    stores: HashMap<usize, usize>,
    pub reserved: Reserved,
    shared_tables: HashMap<(usize, [usize; 3]), Place>,
}

impl Default for Builder {
    fn default() -> Self {
        Self {
            types: Vec::new(),
            changes: Vec::new(),
            definitions: Vec::new(),
            scopes: vec![Scope::default()],
            depth: 0,
            tasks: 1,
            stores: HashMap::new(),
            reserved: Reserved::default(),
            shared_tables: HashMap::new(),
        }
    }
}

impl Builder {
    pub fn finish(mut self, arguments: usize) -> Function {
        let mut body = self.close();
        remove_unused(&mut body, &mut vec![false; self.types.len()]);
        Function { arguments, types: self.types, body, tasks: self.tasks, ..Function::default() }
    }

    pub fn ty(&self, var: Var) -> Type {
        self.types[var.0 as usize]
    }

    pub fn definition(&self, var: Var) -> &Expr {
        &self.definitions[var.0 as usize]
    }

    /// Adds bytes to the function's tables.
    pub fn table(&mut self, storage: DType, alignment: usize, bytes: &[u8]) -> Place {
        let tables = &mut self.reserved.tables;
        let start = tables.len().next_multiple_of(alignment);
        tables.resize(start, 0);
        tables.extend_from_slice(bytes);
        Place { argument: 0, storage, bytes: start.into(), offset: None }
    }

    /// The table that `make` adds, once for each `form` of the data at `address`.
    pub fn shared_table(
        &mut self,
        address: usize,
        form: [usize; 3],
        make: impl FnOnce(&mut Self) -> Place,
    ) -> Place {
        if !self.shared_tables.contains_key(&(address, form)) {
            let place = make(self);
            self.shared_tables.insert((address, form), place);
        }
        self.shared_tables[&(address, form)].clone()
    }

    pub fn scratch(&mut self, storage: DType, bytes: usize) -> Place {
        let start = self.reserved.scratch_bytes;
        self.reserved.scratch_bytes += bytes;
        Place { argument: SCRATCH, storage, bytes: start.into(), offset: None }
    }

    pub fn workspace(&mut self, argument: usize, storage: DType, bytes: usize) -> Place {
        let start = self.reserved.workspace_bytes;
        self.reserved.workspace_bytes += bytes;
        Place { argument, storage, bytes: start.into(), offset: None }
    }

    pub fn push(&mut self, statement: Statement) {
        if let Statement::Store { place, .. } | Statement::Matrix(MatrixStep::Store { place, .. }) =
            &statement
        {
            *self.stores.entry(place.argument).or_default() += 1;
        }
        self.scope().statements.push(statement);
    }

    fn scope(&mut self) -> &mut Scope {
        self.scopes.last_mut().expect("the function's own scope is open")
    }

    fn define(&mut self, ty: Type, expr: Expr, changes: bool) -> Var {
        let var = Var(self.types.len() as u32);
        self.types.push(ty);
        self.changes.push(changes);
        self.definitions.push(expr.clone());
        self.push(Statement::Let(var, expr));
        var
    }

    /// The value of `expr`, computed here unless it is known already.
    pub fn value(&mut self, ty: Type, expr: Expr) -> Var {
        if expr.operands().iter().any(|operand| self.changes[operand.0 as usize]) {
            return self.define(ty, expr, false);
        }
        let (stores, reach) = match &expr {
            Expr::Load { place, .. } | Expr::Gather { place, .. } => {
                (self.stores.get(&place.argument).copied().unwrap_or(0), 1)
            }
            _ => (0, self.scopes.len()),
        };
        let key = FixedState::default().hash_one((&expr, ty));
        if let Some(&(known, seen)) =
            self.scopes.iter().rev().take(reach).find_map(|scope| scope.values.get(&key))
            && (seen, self.ty(known), self.definition(known)) == (stores, ty, &expr)
        {
            return known;
        }
        let var = self.define(ty, expr, false);
        self.scope().values.insert(key, (var, stores));
        var
    }

    /// Stops sharing the values of this scope, so that they need not stay in registers.
    pub fn forget(&mut self) {
        self.scope().values.clear();
    }

    pub fn accumulator(&mut self, initial: Var) -> Var {
        self.define(self.ty(initial), Expr::Copy(initial), true)
    }

    /// What an accumulator holds now.
    pub fn current(&mut self, accumulator: Var) -> Var {
        self.value(self.ty(accumulator), Expr::Copy(accumulator))
    }

    /// Sets an accumulator to `op` of `value` and itself.
    pub fn update(&mut self, accumulator: Var, op: Op, value: Var) {
        let operands = vec![self.splat(value, self.ty(accumulator).lanes), accumulator];
        self.push(Statement::Set(accumulator, Expr::Apply(op, operands)));
    }

    /// Writes every lane of `value`.
    pub fn store(&mut self, place: Place, value: Var) {
        self.push(Statement::Store { place, values: vec![value], count: self.ty(value).lanes, clamp: None });
    }

    pub fn literal(&mut self, ty: Type, bits: i64) -> Var {
        self.value(ty, Expr::Literal(bits))
    }

    pub fn load(&mut self, place: Place, format: Format, lanes: usize, count: usize) -> Var {
        self.value(Type { kind: format.kind(place.storage), lanes }, Expr::Load { place, format, count })
    }

    /// `var` with `lanes` lanes: a scalar is repeated.
    pub fn splat(&mut self, var: Var, lanes: usize) -> Var {
        let ty = self.ty(var);
        if ty.lanes == lanes { var } else { self.value(Type { lanes, ..ty }, Expr::Splat(var)) }
    }

    /// `op` on operands of which any may be scalars.
    pub fn apply(&mut self, op: Op, operands: &[Var]) -> Var {
        if let (Op::FromF16, Expr::Load { place, format: Format::Element, count }) =
            (op, self.definition(operands[0]))
            && place.storage.size() == 2
        {
            return self.load(place.clone(), Format::Half, self.ty(operands[0]).lanes, *count);
        }
        let lanes = operands.iter().map(|&operand| self.ty(operand).lanes).max().unwrap_or(1);
        let operands: Vec<Var> = operands.iter().map(|&operand| self.splat(operand, lanes)).collect();
        let kind = op.result(self.ty(operands[operands.len() - 1]).kind);
        self.value(Type { kind, lanes }, Expr::Apply(op, operands))
    }

    /// `op` with an integer.
    pub fn with(&mut self, op: Op, a: Var, b: i64) -> Var {
        let b = self.literal(self.ty(a), b);
        self.apply(op, &[a, b])
    }

    pub fn lane(&mut self, vector: Var, lane: usize) -> Var {
        let ty = self.ty(vector);
        if ty.lanes == 1 { vector } else { self.value(Type { lanes: 1, ..ty }, Expr::Lane(vector, lane)) }
    }

    pub fn shuffle(&mut self, a: Var, b: Var, picks: Vec<usize>) -> Var {
        let ty = self.ty(a);
        match [0, ty.lanes].map(|first| picks.iter().copied().eq(first..first + ty.lanes)) {
            [true, _] => a,
            [_, true] => b,
            _ => self.value(ty, Expr::Shuffle(a, b, picks)),
        }
    }

    /// Starts a block, which [`Self::close`] ends.
    pub fn open(&mut self) {
        self.scopes.push(Scope::default());
    }

    pub fn close(&mut self) -> Vec<Statement> {
        self.scopes.pop().map(|scope| scope.statements).unwrap_or_default()
    }

    /// Adds independent blocks with their statements in turn. A processor looks ahead over only a few dozen waiting
    /// instructions, so it cannot overlap long chains that follow each other.
    pub fn interleave(&mut self, blocks: Vec<Vec<Statement>>) {
        let longest = blocks.iter().map(Vec::len).max().unwrap_or(0);
        let mut blocks: Vec<_> = blocks.into_iter().map(Vec::into_iter).collect();
        for _ in 0..longest {
            self.scope().statements.extend(blocks.iter_mut().filter_map(Iterator::next));
        }
    }

    /// Starts the body of a loop whose counter stays under `extent`.
    pub fn open_loop(&mut self, extent: usize) -> (Counter, Index) {
        self.open();
        self.depth += 1;
        (Counter { id: self.depth - 1, extent }, Index::counter(self.depth as usize - 1, extent))
    }

    pub fn close_loop(&mut self, counter: Counter, start: Index, end: Index) {
        self.depth -= 1;
        let body = self.close();
        self.push(Statement::For { counter, start, end, body });
    }

    /// Runs `body` with the value of a scalar, which is below `extent`, as an index.
    pub fn given(&mut self, value: Var, extent: usize, body: impl FnOnce(&mut Self, Index)) {
        let (counter, index) = self.open_loop(extent);
        body(self, index);
        self.depth -= 1;
        let body = self.close();
        self.push(Statement::Given { counter, value, body });
    }

    pub fn close_tasks(&mut self, counter: Counter) {
        self.depth -= 1;
        self.tasks = counter.extent;
        let body = self.close();
        self.push(Statement::Tasks { counter, body });
    }

    pub fn close_threads(&mut self, counter: Counter) {
        self.depth -= 1;
        let body = self.close();
        self.push(Statement::Threads { counter, body });
    }

    /// What was loaded from the scratch before a barrier is stale after it.
    pub fn barrier(&mut self) {
        *self.stores.entry(SCRATCH).or_default() += 1;
        self.push(Statement::Barrier);
    }

    pub fn is_accumulator(&self, var: Var) -> bool {
        self.changes[var.0 as usize]
    }
}

/// Drops the values that nothing reads. `used` is indexed by [`Var`].
fn remove_unused(statements: &mut Vec<Statement>, used: &mut [bool]) {
    let mut kept = vec![false; statements.len()];
    for (statement, kept) in statements.iter_mut().zip(&mut kept).rev() {
        let reads = match statement {
            Statement::Let(var, _) if !used[var.0 as usize] => continue,
            Statement::Let(_, expr) => expr.operands(),
            Statement::Set(var, expr) => expr.operands().into_iter().chain([*var]).collect(),
            Statement::Pin(var) => smallvec![*var],
            Statement::Store { place, values, .. } => values.iter().copied().chain(place.offset).collect(),
            Statement::Prefetch(place, _) => place.offset.into_iter().collect(),
            Statement::Barrier | Statement::Matrix(_) => Operands::new(),
            Statement::For { body, .. } | Statement::Tasks { body, .. } | Statement::Threads { body, .. } => {
                remove_unused(body, used);
                Operands::new()
            }
            Statement::IfAny { mask, body }
            | Statement::While { condition: mask, body }
            | Statement::Given { value: mask, body, .. } => {
                remove_unused(body, used);
                smallvec![*mask]
            }
            Statement::If { then, otherwise, .. } => {
                remove_unused(otherwise, used);
                remove_unused(then, used);
                Operands::new()
            }
        };
        reads.into_iter().for_each(|var| used[var.0 as usize] = true);
        *kept = true;
    }
    let mut kept = kept.into_iter();
    statements.retain(|_| kept.next() == Some(true));
}
