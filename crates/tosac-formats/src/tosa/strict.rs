//! Where TOSA 1.0 is narrower than the IR: the types of each profile and extension, the remaining `ERROR_IF`
//! rules, and the levels.

use std::collections::BTreeSet;

use serde::Serialize;
use tosac_ir::DType::{self, BF16, Bool, F16, F32, I4, I8, I16, I32, I48};
use tosac_ir::{Graph, Module, Node, Op, Result, Rounding, TensorType, bail, ensure};

const INT: &str = "PRO-INT";
const FP: &str = "PRO-FP";

/// Level 8K's limit. The conformance tests demand that a higher rank is refused, whatever the level.
pub const MAX_RANK: usize = 6;
/// The longest list of operands at level 8K.
pub const LIST_8K: usize = 64;

/// What an implementation of TOSA 1.0 must have to run a graph.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Requirements {
    /// `PRO-INT`, `PRO-FP` or both. A graph that either would run names the first.
    pub profiles: BTreeSet<&'static str>,
    /// Such as `EXT-INT16`.
    pub extensions: BTreeSet<&'static str>,
    /// `8K`, or `none` for a graph that is past that level's limits.
    pub level: &'static str,
}

impl std::fmt::Display for Requirements {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let names: Vec<&str> = self.profiles.iter().rev().chain(&self.extensions).copied().collect();
        write!(f, "{}, level {}", names.join(", "), self.level)
    }
}

impl Requirements {
    fn new() -> Self {
        Self { profiles: BTreeSet::new(), extensions: BTreeSet::new(), level: "8K" }
    }

    /// Adds a profile, or an extension with the profile that it extends.
    fn need(&mut self, name: &'static str) {
        match name {
            INT | FP => {
                self.profiles.insert(name);
                return;
            }
            "EXT-INT4" | "EXT-INT16" | "EXT-DOUBLEROUND" => self.need(INT),
            "EXT-BF16" | "EXT-FFT" => self.need(FP),
            _ => {}
        }
        self.extensions.insert(name);
    }

    fn limit(&mut self, value: usize, most_at_8k: usize) {
        if value > most_at_8k {
            self.level = "none";
        }
    }
}

/// Checks that a module is TOSA 1.0 as it stands, but for what the importer adds at a model's ends: the sign of an
/// unsigned tensor, and the widening of indices to `i64`.
pub fn requirements(module: &Module) -> Result<Requirements> {
    let mut needs = Requirements::new();
    whole(&module.graph, 0, &mut needs)?;
    for variable in &module.variables {
        needs.need("EXT-VARIABLE");
        tensor(&variable.ty)?;
    }
    if needs.profiles.is_empty() {
        needs.need(INT);
    }
    Ok(needs)
}

fn whole(graph: &Graph, depth: usize, needs: &mut Requirements) -> Result<()> {
    needs.limit(depth, 6);
    for &input in graph.inputs() {
        tensor(&graph.ty(input).with_dtype(graph.ty(input).dtype.to_signed()))?;
    }
    for node in graph.nodes() {
        let only_marks_sign = matches!(node.op, Op::Bitcast { to } if to.to_signed() == graph.ty(node.inputs[0]).dtype.to_signed());
        if !only_marks_sign && node.op != (Op::Cast { to: DType::I64 }) {
            Check { graph, node, needs }.run()?;
        }
        for region in node.op.regions() {
            whole(region, depth + 1, needs)?;
        }
    }
    Ok(())
}

/// Checks one node of a file, leaving its regions aside.
pub fn admit(graph: &Graph, node: &Node) -> Result<()> {
    Check { graph, node, needs: &mut Requirements::new() }.run()
}

pub fn tensor(ty: &TensorType) -> Result<()> {
    ty.check()?;
    ensure!(ty.rank() <= MAX_RANK, "{ty} has rank {}; the most in TOSA files is {MAX_RANK}", ty.rank());
    ensure!(
        ty.dtype.is_signed() && ty.dtype != DType::I64 || ty.dtype == Bool,
        "TOSA 1.0 has no type {}",
        ty.dtype
    );
    ensure!(ty.elements() > 0 || ty.dtype == DType::Shape, "{ty} is empty; every extent must be at least 1");
    Ok(())
}

/// The element types that an operator takes.
struct Support {
    /// In either profile.
    both: &'static [DType],
    /// In PRO-INT.
    integers: &'static [DType],
    /// In EXT-INT16.
    int16: &'static [DType],
    /// `f16` and `f32` in PRO-FP, and `bf16` in EXT-BF16.
    floats: bool,
}

fn support(op: &Op) -> Support {
    use Op::*;
    const ALL: &[DType] = &[I8, I16, I32];
    let row = |both, integers, int16, floats| Support { both, integers, int16, floats };
    match op {
        ArgMax { .. }
        | AvgPool2d { .. }
        | MaxPool2d { .. }
        | Clamp { .. }
        | Resize { .. }
        | MatMul { .. } => row(&[], &[I8], &[I16], true),
        Conv2d { .. } | Conv3d { .. } | DepthwiseConv2d { .. } | TransposeConv2d { .. } => {
            row(&[], &[I8], &[I16], true)
        }
        Erf | Sigmoid | Tanh | Pow | Ceil | Cos | Exp | Floor | Log | Reciprocal | Rsqrt | Sin => {
            row(&[], &[], &[], true)
        }
        ReduceProduct { .. } | Fft2d { .. } | Rfft2d { .. } => row(&[], &[], &[], true),
        Add | Sub => row(&[I32], &[], &[], true),
        Mul => row(&[I32], &[I8, I16], &[], true),
        IntDiv => row(&[I32], &[], &[], false),
        ArithmeticRightShift { .. } | BitwiseAnd | BitwiseOr | BitwiseXor | BitwiseNot => {
            row(&[], ALL, &[], false)
        }
        LogicalLeftShift | LogicalRightShift => row(ALL, &[], &[], false),
        LogicalAnd | LogicalOr | LogicalXor | LogicalNot | ReduceAll { .. } | ReduceAny { .. } => {
            row(&[Bool], &[], &[], false)
        }
        Maximum { .. } | Minimum { .. } | Abs | Equal | Greater | GreaterEqual | ReduceSum { .. } => {
            row(&[], &[I32], &[], true)
        }
        Clz => row(&[], &[I32], &[], false),
        Table => row(&[], &[I8], &[I16], false),
        Negate | ReduceMax { .. } | ReduceMin { .. } | Gather | Scatter => row(&[], ALL, &[], true),
        Concat { .. } => row(&[Bool], &[I8, I32], &[I16], true),
        Select | Pad | Reshape | Reverse { .. } | Slice | Tile | Transpose { .. } => {
            row(&[Bool], ALL, &[], true)
        }
        Cast { .. } => row(&[Bool, I8, I16, I32], &[], &[], true),
        Rescale { .. } => row(&[], ALL, &[I48], false),
        Const { .. } | Identity => row(&[Bool, I4, I8, I16, I32], &[], &[I48], true),
        // The specification's variables are `i8`, `f16` and `f32`. Arm's tools run others too, and so do we.
        VariableRead { .. } | VariableWrite { .. } => row(&[], &[Bool, I8, I16, I32], &[I48], true),
        ConstShape { .. } | CondIf { .. } | WhileLoop { .. } => row(&DType::ALL, &[], &[], false),
        HeapSelect { .. } | RunningSum { .. } | ScatterReduce { .. } | Suppress { .. } | TopK { .. } => {
            row(&[], &[], &[], false)
        }
        Attention { .. } | RoundedDense { .. } => row(&[], &[], &[], false),
        Assert { .. } | Bitcast { .. } | Div | Fma | Lookup | RoundEven | Sqrt => row(&[], &[], &[], false),
    }
}

impl Support {
    fn all(&self) -> Vec<DType> {
        [self.both, self.integers, self.int16, if self.floats { &[F16, BF16, F32] } else { &[] }].concat()
    }
}

struct Check<'a> {
    graph: &'a Graph,
    node: &'a Node,
    needs: &'a mut Requirements,
}

impl<'a> Check<'a> {
    fn input(&self, position: usize) -> &'a TensorType {
        self.graph.ty(self.node.inputs[position])
    }

    fn output(&self) -> &'a TensorType {
        self.graph.ty(self.node.outputs[0])
    }

    fn numbers(&self, position: usize) -> Vec<i64> {
        self.graph.constant(self.node.inputs[position]).map(|data| data.ints()).unwrap_or_default()
    }

    fn run(mut self) -> Result<()> {
        self.rules().map_err(|error| {
            let types: Vec<String> =
                self.graph.types(&self.node.inputs).iter().map(TensorType::to_string).collect();
            error.context(format!("{}({})", self.node.op.name(), types.join(", ")))
        })
    }

    fn rules(&mut self) -> Result<()> {
        let Node { op, inputs, outputs, .. } = self.node;
        // Converters move the unsigned tensors at a model's ends, and hold their zero points, as they are.
        let only_moves =
            matches!(op, Op::Const { .. } | Op::Identity | Op::Reshape | Op::Transpose { .. } | Op::Slice);
        let signless = |dtype: DType| if only_moves { dtype.to_signed() } else { dtype };
        for ty in inputs.iter().chain(outputs).map(|&value| self.graph.ty(value)) {
            tensor(&ty.with_dtype(signless(ty.dtype)))?;
        }
        self.needs.limit(inputs.len().max(outputs.len()), LIST_8K);
        if let Some(&data) = inputs.get(usize::from(*op == Op::Select)).or(outputs.first()) {
            self.data_type(signless(self.graph.ty(data).dtype))?;
        }
        for (position, name) in op.operand_names().iter().enumerate() {
            let is_parameter =
                name.ends_with("_zp") || ["shift", "multiplier", "table", "pad_const"].contains(name);
            if is_parameter && self.graph.constant(inputs[position]).is_none() {
                self.needs.need("EXT-DYNAMIC");
            }
            if name.ends_with("_zp") && !matches!(op, Op::Rescale { .. }) {
                self.zero_point(position, false)?;
            }
        }
        self.particular()
    }

    fn data_type(&mut self, dtype: DType) -> Result<()> {
        let support = support(&self.node.op);
        let names: Vec<&str> = support.all().into_iter().map(DType::name).collect();
        ensure!(!names.is_empty(), "TOSA has no such operator");
        match dtype {
            I4 if support.both.contains(&dtype) => self.needs.need("EXT-INT4"),
            _ if support.both.contains(&dtype) => {}
            _ if support.integers.contains(&dtype) => self.needs.need(INT),
            _ if support.int16.contains(&dtype) => self.needs.need("EXT-INT16"),
            F16 | F32 if support.floats => self.needs.need(FP),
            BF16 if support.floats => self.needs.need("EXT-BF16"),
            _ => bail!("TOSA 1.0 has this operator for {}, but not for {dtype}", names.join(", ")),
        }
        Ok(())
    }

    fn zero_point(&self, position: usize, unsigned: bool) -> Result<()> {
        let (name, dtype) = (self.node.op.operand_names()[position], self.input(position).dtype);
        match (dtype, &self.numbers(position)[..]) {
            (I8, _) | (_, [] | [0]) => Ok(()),
            (I16, [-32768]) if unsigned => Ok(()),
            (I16, [value]) if unsigned => {
                bail!("{name} is {}; for unsigned i16 it must be 0 or 32768", *value as u16)
            }
            (_, values) => bail!("{name} is {}; for {dtype} it must be 0", values[0]),
        }
    }

    fn particular(&mut self) -> Result<()> {
        match &self.node.op {
            Op::Conv2d { pad, stride, dilation, acc_type, .. } => {
                self.factors(*acc_type)?;
                self.window(&self.input(1).shape[1..3], pad, stride, dilation)?;
            }
            Op::Conv3d { pad, stride, dilation, acc_type, .. } => {
                self.factors(*acc_type)?;
                self.window(&self.input(1).shape[1..4], pad, stride, dilation)?;
            }
            Op::DepthwiseConv2d { pad, stride, dilation, acc_type, .. } => {
                self.factors(*acc_type)?;
                self.window(&self.input(1).shape[..2], pad, stride, dilation)?;
            }
            Op::TransposeConv2d { out_pad, stride, acc_type, .. } => {
                self.factors(*acc_type)?;
                let sizes = out_pad.iter().map(|&side| side.max(0) as usize).chain(*stride);
                sizes
                    .chain(self.input(1).shape[1..3].iter().copied())
                    .for_each(|size| self.needs.limit(size, 8192));
            }
            Op::MatMul { acc_type } => self.factors(*acc_type)?,
            Op::AvgPool2d { kernel, stride, pad, .. } | Op::MaxPool2d { kernel, stride, pad, .. } => {
                self.window(kernel, pad, stride, &[1, 1])?;
            }
            Op::Fft2d { .. } | Op::Rfft2d { .. } => {
                self.needs.need("EXT-FFT");
                self.input(0).shape[1..].iter().for_each(|&extent| self.needs.limit(extent, 8192));
            }
            Op::Pad | Op::Slice | Op::Tile | Op::Transpose { .. } => {
                ensure!(self.input(0).rank() > 0, "the input has rank 0; expected at least 1");
            }
            Op::Gather | Op::Scatter => {
                ensure!(self.input(1).dtype == I32, "indices is {}; expected i32", self.input(1).dtype);
            }
            Op::Table => {
                let (input, table) = (self.input(0).dtype, self.input(1).dtype);
                ensure!(table == input, "table is {table}; expected {input}");
            }
            Op::Cast { to } => {
                let from = self.input(0).dtype;
                ensure!(casts(from, *to), "TOSA 1.0 has no cast from {from} to {to}");
                self.data_type(*to)?;
                if !from.is_float() && !to.is_float() {
                    self.needs.need(INT);
                }
            }
            Op::Rescale { .. } => self.rescale()?,
            Op::Resize { .. } => self.resize()?,
            Op::CondIf { .. } | Op::WhileLoop { .. } => self.needs.need("EXT-CONTROLFLOW"),
            _ => {}
        }
        Ok(())
    }

    fn factors(&mut self, acc_type: DType) -> Result<()> {
        let (input, weight) = (self.input(0).dtype, self.input(1).dtype);
        let is_matmul = matches!(self.node.op, Op::MatMul { .. });
        let (weights, accumulator): (&[DType], _) = match input {
            I8 => (if is_matmul { &[I8] } else { &[I8, I4] }, I32),
            I16 => (if is_matmul { &[I16] } else { &[I8] }, I48),
            _ => return Ok(()),
        };
        ensure!(
            weights.contains(&weight),
            "the second operand is {weight}; with {input} it must be {}",
            weights[0]
        );
        ensure!(
            acc_type == accumulator,
            "the accumulator is {acc_type}; for {input} it must be {accumulator}"
        );
        if weight == I4 {
            self.needs.need("EXT-INT4");
        }
        Ok(())
    }

    fn window(
        &mut self,
        kernel: &[usize],
        pad: &[usize],
        stride: &[usize],
        dilation: &[usize],
    ) -> Result<()> {
        for (axis, name) in ["depth", "height", "width"][3 - kernel.len()..].iter().enumerate() {
            let [extent, size, step, gap] =
                [self.input(0).shape[axis + 1], kernel[axis], stride[axis], dilation[axis]];
            let (before, after) = (pad[2 * axis], pad[2 * axis + 1]);
            let travel = extent - 1 + before + after - (size - 1) * gap;
            ensure!(
                travel.is_multiple_of(step),
                "along the {name}, {extent} - 1 + {before} + {after} - ({size} - 1) * {gap} = {travel} \
                 is not a multiple of the stride, {step}",
            );
            [before, after, step, size * gap].into_iter().for_each(|size| self.needs.limit(size, 8192));
        }
        Ok(())
    }

    fn rescale(&mut self) -> Result<()> {
        let Op::Rescale { to, scale32, rounding, input_unsigned, output_unsigned, .. } = self.node.op else {
            unreachable!()
        };
        let from = self.input(0).dtype;
        ensure!(matches!(to, I8 | I16 | I32), "the result is {to}; expected i8, i16 or i32");
        ensure!(!(scale32 && from == I48), "scale32 is set, but an i48 input needs a 16-bit multiplier");
        ensure!(!(input_unsigned && output_unsigned), "input_unsigned and output_unsigned are both set");
        ensure!(
            !(input_unsigned || output_unsigned) || from.bits().max(to.bits()) <= 16,
            "{} is set, which needs i8 or i16 on both sides, not {from} and {to}",
            if input_unsigned { "input_unsigned" } else { "output_unsigned" },
        );
        self.zero_point(3, input_unsigned)?;
        self.zero_point(4, output_unsigned)?;
        if rounding == Rounding::Double {
            self.needs.need("EXT-DOUBLEROUND");
        }
        Ok(())
    }

    fn resize(&mut self) -> Result<()> {
        let (scale, offsets, borders) = (self.numbers(1), self.numbers(2), self.numbers(3));
        for (axis, name) in ["y", "x"].into_iter().enumerate() {
            let (extent, result) =
                (self.input(0).shape[axis + 1] as i64, self.output().shape[axis + 1] as i64);
            let (n, d, offset, border) = (scale[2 * axis], scale[2 * axis + 1], offsets[axis], borders[axis]);
            ensure!(
                extent.max(result) < 16384,
                "along {name}, the extents {extent} and {result} must be below 16384"
            );
            ensure!(n <= 2048, "scale_{name}_n is {n}; the most is 2048");
            ensure!(d < 16 * n, "scale_{name}_d is {d}; it must be below 16 * {n}");
            ensure!(
                (-n..16 * n).contains(&offset),
                "offset_{name} is {offset}; expected {} to {}",
                -n,
                16 * n - 1
            );
            ensure!(
                (-16 * n..n).contains(&border),
                "border_{name} is {border}; expected {} to {}",
                -16 * n,
                n - 1
            );
            let span = (extent - 1) * n - offset + border;
            ensure!(
                span % d == 0,
                "along {name}, ({extent} - 1) * {n} - {offset} + {border} = {span} is not a multiple of scale_{name}_d, {d}",
            );
            self.needs.limit((n / d) as usize, 256);
        }
        Ok(())
    }
}

/// Whether TOSA casts directly between two of its types.
pub fn casts(from: DType, to: DType) -> bool {
    let has = |dtype| matches!(dtype, Bool | I8 | I16 | I32 | F16 | BF16 | F32);
    let is_missing = |a: DType, b: DType| (a == Bool && b.is_float()) || (a, b) == (F16, BF16);
    from != to && has(from) && has(to) && !is_missing(from, to) && !is_missing(to, from)
}
