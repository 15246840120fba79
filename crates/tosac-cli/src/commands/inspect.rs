//! `tosac inspect`: what a model takes, gives and costs.

use std::collections::{BTreeMap, HashSet};

use anyhow::Result;
use serde_json::{Value, json};
use tosac::device::Probes;
use tosac::graph::Interface;
use tosac::{INTERPRETER, Model, TensorInfo};
use tosac_codegen::plan::Layer;
use tosac_formats::tosa;
use tosac_ir::{Graph, Module, Node, Op};

use crate::exit::Outcome;
use crate::model::{CompileArguments, ModelArguments};
use crate::output;
use crate::table::{Table, thousands};

#[derive(clap::Args)]
pub struct Arguments {
    /// Print the results as JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    model: ModelArguments,
}

/// All source operators of one kind.
#[derive(Default, serde::Serialize)]
struct Usage {
    count: u64,
    macs: u64,
}

/// What the model becomes on a target.
struct Compiled {
    target: String,
    calls: usize,
    arena_bytes: usize,
    constant_bytes: usize,
    /// The layers that cannot use the target's vector unit.
    scalar_layers: Vec<String>,
    /// For a GPU: the layers that run on the CPU, each with the reason.
    cpu_layers: Option<Vec<String>>,
}

impl Compiled {
    fn of(module: &Module, arguments: &CompileArguments) -> Result<Option<Self>> {
        if arguments.target.as_deref() == Some(INTERPRETER) {
            return Ok(None);
        }
        let options = arguments.options();
        let target = tosac::generate::target(&options)?;
        let target = tosac::generate::on_adapter(target.clone(), &options).or_else(|error| {
            let portable = tosac::generate::for_export(target, &options)?;
            output::note(format!("showing the limits that every adapter has: {error}"));
            anyhow::Ok(portable)
        })?;
        let program = tosac::generate::generate(module, &target, &options, Probes::None)?;
        let scalar = program.plan.layers.iter().filter(|layer| layer.scalar);
        let on_cpu = |layer: &Layer| Some(format!("{}: {}", layer.name(), layer.fallback.as_ref()?));
        Ok(Some(Self {
            cpu_layers: target.gpu.map(|_| program.plan.layers.iter().filter_map(on_cpu).collect()),
            scalar_layers: scalar.map(Layer::name).collect(),
            target: target.name,
            calls: program.plan.calls().len(),
            arena_bytes: program.plan.arena_bytes,
            constant_bytes: program.constants.len(),
        }))
    }

    fn text(&self) -> String {
        let mut lines = vec![
            format!("target     {}, in {} kernel calls", self.target, self.calls),
            format!("arena      {} bytes", thousands(self.arena_bytes as u64)),
            format!("constants  {} bytes", thousands(self.constant_bytes as u64)),
        ];
        if !self.scalar_layers.is_empty() {
            lines.push(
                "these layers compute in floats or 64-bit integers, so they run on the scalar core:".into(),
            );
            lines.extend(self.scalar_layers.iter().map(|name| format!("  {name}")));
        }
        match self.cpu_layers.as_deref() {
            None => {}
            Some([]) => lines.push("every layer runs on the GPU".into()),
            Some(layers) => {
                lines.push("these layers run on the CPU:".into());
                lines.extend(layers.iter().map(|layer| format!("  {}", output::printable(layer))));
            }
        }
        lines.join("\n")
    }
}

/// A compiled model has no operators left to count.
fn show_compiled(model: &Model, as_json: bool) -> Result<()> {
    let (target, threads) = (model.target(), model.threads());
    let arena_bytes = model.plan().map_or(0, |plan| plan.arena_bytes as u64);
    if as_json {
        let [inputs, outputs] =
            [model.inputs(), model.outputs()].map(|ends| ends.iter().map(describe).collect::<Value>());
        return output::print_json(
            &json!({ "inputs": inputs, "outputs": outputs, "target": target, "threads": threads, "arena_bytes": arena_bytes }),
        );
    }
    let (ends, arena) = (ends(model.inputs(), model.outputs()), thousands(arena_bytes));
    output::print(format!("{ends}\ntarget     {target}, on {threads} thread(s)\narena      {arena} bytes"))
}

fn ends(inputs: &[TensorInfo], outputs: &[TensorInfo]) -> Table {
    let mut table = Table::new(["", "name", "type", "quantization"]);
    for (kind, infos) in [("input", inputs), ("output", outputs)] {
        infos
            .iter()
            .for_each(|info| table.row([kind, &info.name, &info.ty.to_string(), &quantization(info)]));
    }
    table
}

pub fn run(arguments: Arguments) -> Result<Outcome> {
    if arguments.model.compiled {
        return show_compiled(&arguments.model.compile()?, arguments.json).map(|()| Outcome::Success);
    }
    if crate::onnx::inspect_open(&arguments.model, arguments.json)? {
        return Ok(Outcome::Success);
    }
    let (module, source) = arguments.model.module_with_source()?;
    let requirements = tosa::requirements(&module, source);
    let (interface, operators) = (Interface::of(&module), operators(&module));
    let macs = operators.values().fold(0, |sum: u64, usage| sum.saturating_add(usage.macs));
    let state_bytes: usize = module.variables.iter().map(|variable| variable.ty.bytes()).sum();
    let compiled = Compiled::of(&module, &arguments.model.compiling)?;
    let signatures = arguments.model.card().signatures()?;
    let names = |ends: &[(String, usize)]| ends.iter().map(|(name, _)| name.clone()).collect::<Vec<_>>();

    if arguments.json {
        output::print_json(&json!({
            "inputs": interface.inputs.iter().map(describe).collect::<Value>(),
            "outputs": interface.outputs.iter().map(describe).collect::<Value>(),
            "signatures": signatures
                .iter()
                .map(|it| json!({ "key": it.key, "inputs": names(&it.inputs), "outputs": names(&it.outputs) }))
                .collect::<Value>(),
            "operators": operators,
            "macs": macs,
            "state_bytes": state_bytes,
            "tosa": requirements.ok(),
            "target": compiled.as_ref().map(|compiled| &compiled.target),
            "calls": compiled.as_ref().map(|compiled| compiled.calls),
            "arena_bytes": compiled.as_ref().map(|compiled| compiled.arena_bytes),
            "constant_bytes": compiled.as_ref().map(|compiled| compiled.constant_bytes),
            "scalar_layers": compiled.as_ref().map(|compiled| &compiled.scalar_layers),
            "cpu_layers": compiled.as_ref().map(|compiled| &compiled.cpu_layers),
        }))?;
        return Ok(Outcome::Success);
    }

    let ends = ends(&interface.inputs, &interface.outputs);
    let mut kinds = Table::new(["operator", ">count", ">MACs"]);
    for (name, usage) in &operators {
        let macs = if usage.macs > 0 { thousands(usage.macs) } else { String::new() };
        kinds.row([name, &thousands(usage.count), &macs]);
    }
    kinds.row(["total", &thousands(operators.values().map(|usage| usage.count).sum()), &thousands(macs)]);
    let mut entries = Table::new(["signature", "inputs", "outputs"]);
    for signature in &signatures {
        entries.row([
            &signature.key,
            &names(&signature.inputs).join(", "),
            &names(&signature.outputs).join(", "),
        ]);
    }
    let entries = if signatures.is_empty() { String::new() } else { format!("{entries}\n") };
    let mut text = format!("{ends}\n{entries}{kinds}\n");
    if state_bytes > 0 {
        text += &format!("state      {} bytes\n", thousands(state_bytes as u64));
    }
    text += &match requirements {
        Ok(requirements) => format!("TOSA 1.0   {requirements}\n"),
        Err(reason) => format!("TOSA 1.0   no export: {}\n", output::printable(&reason.to_string())),
    };
    text.extend(compiled.as_ref().map(Compiled::text));
    output::print(text)?;
    Ok(Outcome::Success)
}

/// An input or output as JSON.
pub fn describe(info: &TensorInfo) -> Value {
    json!({ "name": info.name, "dtype": info.ty.dtype, "shape": info.ty.shape, "quantization": info.quantization })
}

fn quantization(info: &TensorInfo) -> String {
    let Some(quantization) = &info.quantization else { return String::new() };
    match (&quantization.scales[..], &quantization.zero_points[..]) {
        ([scale], [zero_point]) => format!("scale {scale}, zero point {zero_point}"),
        (scales, _) => format!("{} scales along axis {}", scales.len(), quantization.axis),
    }
}

/// The operators of the user's file that are left in the graph. The body of a loop counts once.
fn operators(module: &Module) -> BTreeMap<String, Usage> {
    let mut operators = BTreeMap::<String, Usage>::new();
    let mut seen = HashSet::new();
    module.graph.walk(&mut |graph, node| {
        if !matches!(node.op, Op::Const { .. } | Op::ConstShape { .. }) {
            let name = node.origin.as_ref().map_or(node.op.name(), |origin| &origin.operator);
            let usage = operators.entry(name.to_owned()).or_default();
            usage.count += u64::from(node.origin.as_ref().is_none_or(|origin| seen.insert(origin)));
            usage.macs = usage.macs.saturating_add(macs(graph, node));
        }
    });
    operators
}

/// Multiply-accumulates, padding included.
fn macs(graph: &Graph, node: &Node) -> u64 {
    let operand = |position: usize| graph.ty(node.inputs[position]);
    let result = || graph.ty(node.outputs[0]).elements();
    let (uses, length): (usize, usize) = match node.op {
        Op::Conv2d { .. } | Op::Conv3d { .. } => (result(), operand(1).shape[1..].iter().product()),
        Op::DepthwiseConv2d { .. } => (result(), operand(1).shape[..2].iter().product()),
        Op::TransposeConv2d { .. } => (operand(0).elements(), operand(1).shape[..3].iter().product()),
        Op::MatMul { .. } => (result(), operand(0).shape[2]),
        _ => (0, 0),
    };
    uses as u64 * length as u64
}
