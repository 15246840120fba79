//! Instructions on any number of registers, in nested loops and branches.
//!
//! Integer scalars, addresses and control are the same for every instruction set. Vector work is each one's own.

use rustc_hash::FxHashMap;
use tosac_ir::DType;
use tosac_opt::expr::{Kind, Op};

/// A register before allocation. Most are written once.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Reg(pub u32);

impl Reg {
    pub const NONE: Self = Self(u32::MAX);
    /// A kernel's arguments, its scratch, and its first and last task.
    pub const PARAMETERS: [Self; 4] = [Self(0), Self(1), Self(2), Self(3)];

    pub fn at(self) -> usize {
        self.0 as usize
    }

    pub fn exists(self) -> bool {
        self != Self::NONE
    }
}

/// Integer scalars are general, and the upper half of a 32-bit one holds anything. A float scalar is the first
/// lane of a vector.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Class {
    General,
    Vector,
}

/// Where a value is while no register holds it.
#[derive(Clone, Copy, Debug)]
pub enum Home {
    Stack,
    Integer(i64),
    /// A position in [`Code::constants`].
    Constant(usize),
    /// It was loaded from memory that stays the same for as long as it is needed.
    Memory(Access, Address),
}

#[derive(Clone, Copy, Debug)]
pub struct Register {
    pub class: Class,
    pub bytes: u8,
    pub home: Home,
    /// The depth and the number of the block in which it has its value.
    pub block: (usize, u32),
    /// Whether it is an accumulator.
    pub changes: bool,
    /// Whether an instruction has it under [`Rules::low`].
    pub low: bool,
}

#[derive(Clone, Copy, Debug)]
pub struct Address {
    pub base: Reg,
    /// Counts units of `1 << shift` bytes.
    pub index: Reg,
    pub shift: u8,
    pub offset: i32,
    /// Whether no store changes what is there.
    pub constant: bool,
}

impl Address {
    pub fn plus(self, bytes: usize) -> Self {
        Self { offset: self.offset + bytes as i32, ..self }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Access {
    /// An integer, which a load extends.
    Scalar(DType),
    /// The first bytes of a vector: a power of two, and on x86 at least four. A load clears the rest.
    Vector(u8),
    /// Four bytes, loaded into every lane.
    Repeated,
}

/// What the last comparison found.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Condition {
    Less,
    Unequal,
}

#[derive(Clone, Copy, Debug)]
pub enum Action<O> {
    Copy,
    Load(Access),
    Store(Access),
    /// On integers of [`Inst::bytes`]. [`Inst::immediate`] stands in for a missing second source.
    Scalar(Op),
    /// Takes its operands as [`Self::Scalar`] does, and sets the condition.
    Compare,
    /// Takes one off, and compares the result with zero.
    CountDown,
    Own(O),
    Loop,
    /// Goes back to the [`Self::Loop`] if the condition holds.
    Repeat(Condition),
    If(Condition),
    Else,
    End,
}

impl<O> Action<O> {
    pub fn is_control(&self) -> bool {
        matches!(self, Self::Loop | Self::Repeat(_) | Self::If(_) | Self::Else | Self::End)
    }
}

/// The freedom that an instruction leaves to the allocator.
#[derive(Clone, Copy, Debug, Default)]
pub struct Rules {
    /// The result takes the register of the first source.
    pub tied: bool,
    /// The source that may stay in memory, and the bytes that are then read.
    pub memory: Option<(u8, u8)>,
    /// That source may be [`Access::Repeated`].
    pub repeats: bool,
    /// That source may change places with the one before it.
    pub commutes: bool,
    /// It computes `a + b · c`, and has a second form that computes `a · b + c`.
    pub turns: bool,
    /// The last source must be in one of the first sixteen registers.
    pub low: bool,
}

#[derive(Clone, Copy, Debug)]
pub struct Inst<O> {
    pub action: Action<O>,
    pub bytes: u8,
    pub result: Reg,
    pub sources: [Reg; 3],
    pub address: Option<Address>,
    pub immediate: i32,
    pub rules: Rules,
}

impl<O> Inst<O> {
    pub fn new(action: Action<O>, bytes: usize, given: &[Reg]) -> Self {
        let sources = std::array::from_fn(|at| given.get(at).copied().unwrap_or(Reg::NONE));
        let (bytes, rules) = (bytes as u8, Rules::default());
        Self { action, bytes, result: Reg::NONE, sources, address: None, immediate: 0, rules }
    }

    pub fn at(self, address: Address) -> Self {
        Self { address: Some(address), ..self }
    }

    /// Calls `visit` with each register that it names, other than as its result.
    #[inline]
    pub fn reads(&self, mut visit: impl FnMut(Reg)) {
        let [a, b, c] = self.sources;
        let (base, index) = self.address.map_or((Reg::NONE, Reg::NONE), |it| (it.base, it.index));
        for reg in [a, b, c, base, index] {
            if reg.exists() {
                visit(reg);
            }
        }
    }
}

/// The widest vector.
pub const MOST_BYTES: usize = 64;

pub struct Constant {
    pub content: [u8; MOST_BYTES],
    /// The eight bytes that it repeats, if it does.
    pub pattern: Option<i64>,
}

struct Block<O> {
    insts: Vec<Inst<O>>,
    number: u32,
    repeats: bool,
}

/// A function being written. A block joins the one around it only when it closes, so whatever is added to an
/// outer block meanwhile runs before it: that is how invariants leave loops.
pub struct Code<O> {
    pub registers: Vec<Register>,
    pub constants: Vec<Constant>,
    /// The depth of the block that instructions go to.
    pub depth: usize,
    blocks: Vec<Block<O>>,
    /// Counts the blocks that were opened and the jumps, and so numbers the blocks.
    boundaries: u32,
    /// By pattern and width, which is zero for an integer.
    literals: FxHashMap<(i64, usize), Reg>,
    tables: FxHashMap<Vec<i32>, Reg>,
}

impl<O: Copy> Code<O> {
    pub fn new() -> Self {
        let mut code = Self {
            registers: Vec::new(),
            constants: Vec::new(),
            depth: 0,
            blocks: vec![Block { insts: Vec::new(), number: 0, repeats: false }],
            boundaries: 0,
            literals: FxHashMap::default(),
            tables: FxHashMap::default(),
        };
        for _ in Reg::PARAMETERS {
            code.register(Class::General, 8);
        }
        code
    }

    pub fn register(&mut self, class: Class, bytes: usize) -> Reg {
        let block = (self.depth, self.blocks[self.depth].number);
        let bytes = if class == Class::General { 8 } else { bytes.max(16) as u8 };
        self.registers.push(Register { class, bytes, home: Home::Stack, block, changes: false, low: false });
        Reg(self.registers.len() as u32 - 1)
    }

    pub fn push(&mut self, inst: Inst<O>) {
        self.blocks[self.depth].insts.push(inst);
    }

    /// Adds an instruction, with a new register for its result.
    pub fn define(&mut self, class: Class, inst: Inst<O>) -> Reg {
        let result = self.register(class, inst.bytes.into());
        self.push(Inst { result, ..inst });
        result
    }

    pub fn last_mut(&mut self) -> Option<&mut Inst<O>> {
        self.blocks[self.depth].insts.last_mut()
    }

    pub fn copy(&mut self, source: Reg) -> Reg {
        let Register { class, bytes, .. } = self.registers[source.at()];
        self.define(class, Inst::new(Action::Copy, bytes.into(), &[source]))
    }

    pub fn assign(&mut self, result: Reg, source: Reg) {
        let bytes = self.registers[result.at()].bytes.into();
        self.push(Inst { result, ..Inst::new(Action::Copy, bytes, &[source]) });
    }

    /// `bytes` is the width of the register.
    pub fn load(&mut self, access: Access, address: Address, bytes: usize) -> Reg {
        let class = if matches!(access, Access::Scalar(_)) { Class::General } else { Class::Vector };
        self.define(class, Inst::new(Action::Load(access), bytes, &[]).at(address))
    }

    pub fn store(&mut self, access: Access, address: Address, value: Reg) {
        self.push(Inst::new(Action::Store(access), 0, &[value]).at(address));
    }

    /// An instruction on integer scalars, with a small constant as its immediate.
    pub fn on_scalars(&self, action: Action<O>, kind: Kind, sources: &[Reg]) -> Inst<O> {
        let bytes = kind.bits() as usize / 8;
        if let &[a, b] = sources
            && !matches!(action, Action::Scalar(Op::Div))
            && let Some(immediate) = self.as_integer(b).and_then(|it| i32::try_from(kind.wrap(it)).ok())
        {
            return Inst { immediate, ..Inst::new(action, bytes, &[a]) };
        }
        Inst::new(action, bytes, sources)
    }

    pub fn scalar(&mut self, op: Op, kind: Kind, sources: &[Reg]) -> Reg {
        let inst = match *sources {
            [a, b] if op.commutes() && self.as_integer(a).is_some() => {
                self.on_scalars(Action::Scalar(op), kind, &[b, a])
            }
            _ => self.on_scalars(Action::Scalar(op), kind, sources),
        };
        self.define(Class::General, inst)
    }

    fn fixed(&mut self, class: Class, bytes: usize, home: Home) -> Reg {
        self.registers.push(Register {
            class,
            bytes: bytes as u8,
            home,
            block: (0, 0),
            changes: false,
            low: false,
        });
        Reg(self.registers.len() as u32 - 1)
    }

    fn constant(&mut self, bytes: usize, constant: Constant) -> Reg {
        self.constants.push(constant);
        self.fixed(Class::Vector, bytes, Home::Constant(self.constants.len() - 1))
    }

    pub fn integer(&mut self, value: i64) -> Reg {
        self.literals.get(&(value, 0)).copied().unwrap_or_else(|| {
            let reg = self.fixed(Class::General, 8, Home::Integer(value));
            self.literals.insert((value, 0), reg);
            reg
        })
    }

    /// A vector that repeats eight bytes.
    pub fn pattern(&mut self, pattern: i64, bytes: usize) -> Reg {
        self.literals.get(&(pattern, bytes)).copied().unwrap_or_else(|| {
            let mut content = [0; MOST_BYTES];
            content.as_chunks_mut().0.fill(pattern.to_le_bytes());
            let reg = self.constant(bytes, Constant { content, pattern: Some(pattern) });
            self.literals.insert((pattern, bytes), reg);
            reg
        })
    }

    /// A vector that repeats the low `size` bytes of `value`.
    pub fn repeated(&mut self, value: i64, size: usize, bytes: usize) -> Reg {
        self.pattern(spread(value, size), bytes)
    }

    /// A vector of these 32-bit lanes.
    pub fn table(&mut self, lanes: impl IntoIterator<Item = i32>) -> Reg {
        let lanes: Vec<i32> = lanes.into_iter().collect();
        self.tables.get(&lanes).copied().unwrap_or_else(|| {
            let mut content = [0; MOST_BYTES];
            content.as_chunks_mut().0.iter_mut().zip(&lanes).for_each(|(to, lane)| *to = lane.to_le_bytes());
            let reg = self.constant(4 * lanes.len(), Constant { content, pattern: None });
            self.tables.insert(lanes, reg);
            reg
        })
    }

    pub fn as_integer(&self, reg: Reg) -> Option<i64> {
        if let Home::Integer(value) = self.registers[reg.at()].home { Some(value) } else { None }
    }

    /// The element of `size` bytes that a constant vector repeats, with its sign extended.
    pub fn as_repeated(&self, reg: Reg, size: usize) -> Option<i64> {
        let Home::Constant(at) = self.registers[reg.at()].home else { return None };
        let (pattern, spare) = (self.constants[at].pattern?, 64 - 8 * size);
        (spread(pattern, size) == pattern).then_some(pattern << spare >> spare)
    }

    pub fn open(&mut self, repeats: bool) {
        self.boundaries += 1;
        self.blocks.push(Block { insts: Vec::new(), number: self.boundaries, repeats });
        self.depth += 1;
    }

    pub fn close(&mut self) -> Vec<Inst<O>> {
        self.depth = self.depth.saturating_sub(1);
        self.blocks.pop().expect("a block is open").insts
    }

    pub fn control(&mut self, action: Action<O>) {
        self.boundaries += 1;
        self.push(Inst::new(action, 0, &[]));
    }

    pub fn extend(&mut self, insts: &[Inst<O>]) {
        self.blocks[self.depth].insts.extend_from_slice(insts);
    }

    /// Stays the same for as long as instructions follow each other in one block, with no other between them.
    pub fn stretch(&self) -> [u32; 2] {
        [self.blocks[self.depth].number, self.boundaries]
    }

    /// Whether the block in which a register has its value is still open.
    pub fn is_visible(&self, reg: Reg) -> bool {
        let (depth, number) = self.registers[reg.at()].block;
        self.blocks.get(depth).is_some_and(|block| block.number == number)
    }

    /// The depth at which to compute from these: outside every loop that leaves them alone, but no further out.
    pub fn depth_for(&self, operands: impl IntoIterator<Item = Reg>) -> usize {
        let innermost = self.blocks.len() - 1;
        let depth = |reg: Reg| match &self.registers[reg.at()] {
            register if register.changes => innermost,
            register => register.block.0,
        };
        let least = operands.into_iter().map(depth).max().unwrap_or(0);
        least + self.blocks[least + 1..].iter().take_while(|block| !block.repeats).count()
    }
}

fn spread(value: i64, size: usize) -> i64 {
    let mask = u64::MAX >> (64 - 8 * size);
    ((value as u64 & mask) * (u64::MAX / mask)) as i64
}
