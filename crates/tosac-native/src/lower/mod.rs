//! From the loop IR to instructions on any number of registers.

mod address;
mod lanes;
mod memory;
mod operation;
mod portable;

use rustc_hash::FxHashMap;
use tosac_codegen::loops::{Expr, Format, Function, Operands, Statement, Type, Var};
use tosac_ir::DType;
use tosac_opt::expr::{Kind, Op};
use tosac_opt::index::{Counter, Index};
use tosac_target::{Dot, PairOrder};

use crate::code::{Access, Action, Class, Code, Condition, Inst, Reg};
use crate::machine::Selector;

/// How both instruction sets widen and narrow.
pub const PAIR_ORDER: PairOrder = PairOrder::Runs(4);

/// A value of the loop IR. A vector of `i64` takes two registers, each as wide as its vector of `i32`.
#[derive(Clone, Copy, Debug)]
struct Value {
    ty: Type,
    reg: Reg,
    upper: Reg,
}

impl Value {
    fn new(ty: Type, reg: Reg) -> Self {
        Self { ty, reg, upper: Reg::NONE }
    }

    fn halves(lanes: usize, [reg, upper]: [Reg; 2]) -> Self {
        Self { ty: Type { kind: Kind::I64, lanes }, reg, upper }
    }

    fn half(self, part: usize) -> Reg {
        [self.reg, self.upper][part]
    }

    fn regs(self) -> impl Iterator<Item = Reg> {
        [self.reg, self.upper].into_iter().filter(|reg| reg.exists())
    }

    /// Of each of its registers.
    fn bytes(self) -> usize {
        4 * self.ty.lanes
    }
}

fn words(lanes: usize) -> Type {
    Type { kind: Kind::I32, lanes }
}

/// What is known of a variable.
#[derive(Clone, Copy, Default)]
struct Variable<'a> {
    value: Option<Value>,
    definition: Option<&'a Expr>,
    changes: bool,
    /// The lanes of a vector that repeats it, and whether anything else reads it.
    splat_lanes: usize,
    read_otherwise: bool,
}

/// A loop that is being written.
struct Loop {
    id: u32,
    depth: usize,
    counter: Reg,
    start: Reg,
    /// Whether anything but pointers needs the counter.
    counted: bool,
    /// Each with the bytes by which a round moves it.
    pointers: Vec<(Reg, i64)>,
}

struct Lowering<'a, S> {
    isa: &'a mut S,
    function: &'a Function,
    variables: Vec<Variable<'a>>,
    loops: Vec<Loop>,
    arguments: FxHashMap<usize, Reg>,
    /// Index arithmetic so far.
    computed: FxHashMap<(Op, Reg, Reg), Reg>,
    /// By base, counter and stride: a pointer that follows a loop, and how far it is ahead.
    pointers: FxHashMap<(Reg, Reg, i64), (Reg, i64)>,
}

/// Leaves the function in the selector's [`Code`].
pub fn lower<S: Selector>(function: &Function, isa: &mut S) {
    let mut lowering = Lowering {
        isa,
        function,
        variables: vec![Variable::default(); function.types.len()],
        loops: Vec::new(),
        arguments: FxHashMap::default(),
        computed: FxHashMap::default(),
        pointers: FxHashMap::default(),
    };
    lowering.survey(&function.body);
    lowering.block(&function.body);
    if function.streams {
        lowering.isa.fence();
    }
}

impl<'a, S: Selector> Lowering<'a, S> {
    fn code(&mut self) -> &mut Code<S::Opcode> {
        self.isa.code()
    }

    fn variable(&mut self, var: Var) -> &mut Variable<'a> {
        &mut self.variables[var.0 as usize]
    }

    fn value(&self, var: Var) -> Value {
        self.variables[var.0 as usize].value.expect("a variable is defined before it is read")
    }

    /// Finds out how each variable is used.
    fn survey(&mut self, statements: &[Statement]) {
        for statement in statements {
            let reads = match statement {
                Statement::Let(var, Expr::Splat(scalar)) => {
                    let (lanes, scalar) = (self.function.ty(*var).lanes, self.variable(*scalar));
                    scalar.read_otherwise |= ![0, lanes].contains(&scalar.splat_lanes);
                    scalar.splat_lanes = lanes;
                    continue;
                }
                Statement::Let(_, expr) => expr.operands(),
                Statement::Set(var, expr) => {
                    self.variable(*var).changes = true;
                    expr.operands()
                }
                Statement::Store { place, values, .. } => {
                    values.iter().copied().chain(place.offset).collect()
                }
                Statement::Prefetch(place, _) => place.offset.into_iter().collect(),
                Statement::IfAny { mask, .. }
                | Statement::While { condition: mask, .. }
                | Statement::Given { value: mask, .. } => Operands::from_slice(&[*mask]),
                _ => Operands::new(),
            };
            reads.into_iter().for_each(|var| self.variable(var).read_otherwise = true);
            statement.blocks().into_iter().for_each(|block| self.survey(block));
        }
    }

    fn block(&mut self, statements: &'a [Statement]) {
        statements.iter().for_each(|statement| self.statement(statement));
    }

    fn nested(&mut self, statements: &'a [Statement]) -> Vec<Inst<S::Opcode>> {
        self.code().open(false);
        self.block(statements);
        self.code().close()
    }

    fn statement(&mut self, statement: &'a Statement) {
        match statement {
            Statement::Let(var, expr) => self.define(*var, expr),
            Statement::Set(var, expr) => self.set(self.value(*var), expr),
            Statement::Pin(_) => {}
            Statement::Prefetch(place, level) => {
                let address = self.address(place);
                self.isa.prefetch(address, *level as usize);
            }
            Statement::Matrix(step) => {
                let address = step.memory().map(|(place, _)| self.address(place));
                self.isa.matrix(step, address);
            }
            Statement::Store { place, values, count, clamp } => {
                let values: Vec<Value> = values.iter().map(|&var| self.value(var)).collect();
                let address = self.address(place);
                self.store(address, place.storage, &values, *count, *clamp);
            }
            Statement::For { counter, start, end, body } => {
                let rounds = end.clone() - start.clone();
                if rounds.range().1 > 0 {
                    let bounds = [start, end].map(|bound| self.index(bound));
                    self.repeat(*counter, bounds, rounds.range().0 > 0, body);
                }
            }
            Statement::Tasks { counter, body } => {
                self.repeat(*counter, [Reg::PARAMETERS[2], Reg::PARAMETERS[3]], false, body);
            }
            Statement::Given { counter, value, body } => {
                let (start, one) =
                    (self.apply(Op::Convert(Kind::I64), &[self.value(*value)]).reg, self.code().integer(1));
                let end = self.compute(Op::Add, start, one);
                self.repeat(*counter, [start, end], true, body);
            }
            Statement::IfAny { mask, body } => {
                let body = self.nested(body);
                self.test(*mask);
                self.branch(Condition::Unequal, &body, &[]);
            }
            Statement::While { condition, body } => {
                self.code().open(true);
                self.block(body);
                self.test(*condition);
                let body = self.code().close();
                self.test(*condition);
                self.rounds(Some(Condition::Unequal), &body, Condition::Unequal);
            }
            Statement::If { index, bound, then, otherwise } => self.choose(index, *bound, then, otherwise),
            Statement::Threads { .. } | Statement::Barrier => unreachable!("a task on a CPU has one thread"),
        }
    }

    fn define(&mut self, var: Var, expr: &'a Expr) {
        let (ty, Variable { changes, splat_lanes, read_otherwise, .. }) =
            (self.function.ty(var), *self.variable(var));
        let mut value = match expr {
            Expr::Load { place, format: format @ (Format::Element | Format::Word), .. }
                if ty.lanes == 1
                    && splat_lanes > 1
                    && !read_otherwise
                    && !changes
                    && format.bytes(place.storage) == 4 =>
            {
                let address = self.address(place);
                Value::new(
                    Type { lanes: splat_lanes, ..ty },
                    self.code().load(Access::Repeated, address, 4 * splat_lanes),
                )
            }
            Expr::Splat(_) | Expr::Apply(..) | Expr::Packed(..) | Expr::Assemble(_) | Expr::Lane(..) => {
                let (variables, code) = (&self.variables, self.isa.code());
                let operands = expr.operands().into_iter().filter_map(|var| variables[var.0 as usize].value);
                let depth = code.depth_for(operands.flat_map(Value::regs));
                self.at_depth(depth, |this| this.expression(expr, ty))
            }
            _ => self.expression(expr, ty),
        };
        for reg in [&mut value.reg, &mut value.upper].into_iter().filter(|reg| reg.exists()) {
            let code = self.code();
            if changes || code.registers[reg.at()].changes {
                let class = code.registers[reg.at()].class;
                let own = code.register(class, 4 * ty.lanes);
                code.assign(own, *reg);
                code.registers[own.at()].changes = changes;
                *reg = own;
            }
        }
        let variable = self.variable(var);
        (variable.value, variable.definition) = (Some(value), Some(expr).filter(|_| !changes));
    }

    fn at_depth<T>(&mut self, depth: usize, write: impl FnOnce(&mut Self) -> T) -> T {
        let before = std::mem::replace(&mut self.code().depth, depth);
        let result = write(self);
        self.code().depth = before;
        result
    }

    fn set(&mut self, accumulator: Value, expr: &Expr) {
        let first_new = self.code().registers.len();
        let mut value = self.expression(expr, accumulator.ty);
        let code = self.code();
        if accumulator.upper.exists() {
            // Either new half may be the other old one.
            value.upper = code.copy(value.upper);
            code.assign(accumulator.reg, value.reg);
            return code.assign(accumulator.upper, value.upper);
        }
        // Index arithmetic is shared, so it keeps its register.
        let is_own = value.reg.at() >= first_new && !matches!(expr, Expr::Position(_));
        match code.last_mut() {
            Some(last) if is_own && last.result == value.reg => last.result = accumulator.reg,
            _ => code.assign(accumulator.reg, value.reg),
        }
    }

    fn expression(&mut self, expr: &Expr, ty: Type) -> Value {
        let values = |this: &Self, vars: &[Var]| vars.iter().map(|&var| this.value(var)).collect::<Vec<_>>();
        match expr {
            Expr::Literal(bits) => self.literal(ty, *bits),
            Expr::Position(index) => Value::new(ty, self.index(index)),
            Expr::Copy(var) => self.value(*var),
            Expr::Splat(var) => self.splat(self.value(*var), ty.lanes),
            Expr::Assemble(vars) => {
                self.positions(vars, ty).unwrap_or_else(|| self.assemble(ty, &values(self, vars)))
            }
            Expr::Lane(var, lane) => self.lane(self.value(*var), *lane),
            Expr::Shuffle(a, b, picks) => self.shuffle(self.value(*a), self.value(*b), picks),
            Expr::Load { place, format, count } => {
                let address = self.address(place);
                self.load(address, place.storage, *format, ty.lanes, *count)
            }
            Expr::Gather { place, offsets } => {
                let address = self.plain_address(place);
                self.gather(address, place.storage, self.value(*offsets))
            }
            Expr::Table { place, indices } => {
                let address = self.plain_address(place);
                self.table(address, self.value(*indices))
            }
            Expr::PackedTable { place, indices } => {
                let address = self.plain_address(place);
                self.packed_table(address, self.value(*indices))
            }
            Expr::TablePair { place, indices } => {
                let address = self.plain_address(place);
                self.table_pair(address, indices.map(|var| self.value(var)))
            }
            Expr::Extend { storage, part, words } => self.extend(*storage, *part, self.value(*words)),
            Expr::Apply(op, vars) => {
                self.fused(*op, vars).unwrap_or_else(|| self.apply(*op, &values(self, vars)))
            }
            Expr::Packed(op, dtype, vars) => self.packed(*op, *dtype, vars.map(|var| self.value(var))),
            Expr::Instruction(instruction, vars) => self.instruction(*instruction, &values(self, vars)),
            Expr::Dot(dot, vars) => self.dot(*dot, vars.map(|var| self.value(var))),
            Expr::CrossedDot { weights, operands } => {
                let [sum, a, b] = operands.map(|var| self.value(var));
                let [a, b] = [(a, &weights[1]), (b, &weights[0])].map(|(activations, place)| {
                    let address = self.address(place);
                    let weights = self.load(address, place.storage, Format::Word, ty.lanes, ty.lanes);
                    self.packed(Op::Add, DType::U16, [activations, weights])
                });
                self.dot(Dot::I16, [sum, a, b])
            }
            Expr::MulAdd(vars) => self.multiply_add(vars.map(|var| self.value(var))),
            Expr::Interleave { part, a, b } => {
                self.interleave(DType::U16, *part, self.value(*a), self.value(*b))
            }
            Expr::InterleaveBytes { part, a, b } => {
                self.interleave(DType::U8, *part, self.value(*a), self.value(*b))
            }
        }
    }

    fn compare(&mut self, kind: Kind, a: Reg, b: Reg) {
        let inst = self.code().on_scalars(Action::Compare, kind, &[a, b]);
        self.code().push(inst);
    }

    /// Sets [`Condition::Unequal`] if any lane of the mask is set.
    fn test(&mut self, mask: Var) {
        if self.comparison(mask).and_then(|comparison| self.isa.any_where(comparison)).is_some() {
            return;
        }
        let mask = self.value(mask);
        if mask.ty.lanes > 1 {
            return self.isa.any(mask.reg, mask.bytes());
        }
        let zero = self.code().integer(0);
        self.compare(Kind::I32, mask.reg, zero);
    }

    fn branch(&mut self, condition: Condition, then: &[Inst<S::Opcode>], otherwise: &[Inst<S::Opcode>]) {
        let code = self.code();
        code.control(Action::If(condition));
        code.extend(then);
        if !otherwise.is_empty() {
            code.control(Action::Else);
            code.extend(otherwise);
        }
        code.control(Action::End);
    }

    fn choose(&mut self, index: &Index, bound: usize, then: &'a [Statement], otherwise: &'a [Statement]) {
        if let Some(known) = index.as_constant() {
            return self.block(if known < bound as i64 { then } else { otherwise });
        }
        let (sum, bound) = (self.sum(index), self.code().integer(bound as i64 - index.offset()));
        let (then, otherwise) = (self.nested(then), self.nested(otherwise));
        self.compare(Kind::I64, sum, bound);
        self.branch(Condition::Less, &then, &otherwise);
    }

    /// A loop that is known to run at least once is `entered`.
    fn repeat(&mut self, counter: Counter, [start, end]: [Reg; 2], entered: bool, body: &'a [Statement]) {
        self.code().open(true);
        let (id, depth, counter) = (counter.id, self.code().depth, self.code().register(Class::General, 8));
        self.loops.push(Loop { id, depth, counter, start, counted: false, pointers: Vec::new() });
        self.block(body);
        let Loop { counted, pointers, .. } = self.loops.pop().expect("this loop is open");
        for (result, stride) in pointers.into_iter().chain(counted.then_some((counter, 1))) {
            let stride = self.code().integer(stride);
            let step = self.code().on_scalars(Action::Scalar(Op::Add), Kind::I64, &[result, stride]);
            self.code().push(Inst { result, ..step });
        }
        if counted {
            self.compare(Kind::I64, counter, end);
        } else {
            self.code().push(Inst { result: counter, ..Inst::new(Action::CountDown, 8, &[counter]) });
        }
        let body = self.code().close();
        let first = if counted { start } else { self.compute(Op::Sub, end, start) };
        self.code().assign(counter, first);
        if !entered {
            self.compare(Kind::I64, start, end);
        }
        let again = if counted { Condition::Less } else { Condition::Unequal };
        self.rounds((!entered).then_some(Condition::Less), &body, again);
    }

    fn rounds(&mut self, guard: Option<Condition>, body: &[Inst<S::Opcode>], again: Condition) {
        let code = self.code();
        guard.inspect(|&guard| code.control(Action::If(guard)));
        code.control(Action::Loop);
        code.extend(body);
        code.control(Action::Repeat(again));
        guard.inspect(|_| code.control(Action::End));
    }
}
