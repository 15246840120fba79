//! The tensor columns of a report, and the work that they imply.

use anyhow::Result;
use tosac_track::table::{Header, Row};

/// Where one input or output is described.
pub(super) struct TensorColumns {
    dimensions: [usize; 4],
    layout: Option<usize>,
    datatype: Option<usize>,
    memory: Option<usize>,
}

impl TensorColumns {
    /// Those of `INPUT_0`, `INPUT_1` and so on, when `side` is `INPUT`.
    pub fn find_all(header: &Header, side: &str) -> Vec<TensorColumns> {
        let find = |index: usize| {
            let column = |suffix: &str| header.find(&format!("{side}_{index}_{suffix}"));
            let dimension = |axis| column(axis).or_else(|| column(&format!("{axis}_PAD[LOGICAL]")));
            Some(TensorColumns {
                dimensions: [dimension("W")?, dimension("Z")?, dimension("Y")?, dimension("X")?],
                layout: column("LAYOUT"),
                datatype: column("DATATYPE"),
                memory: column("MEMORY"),
            })
        };
        (0..).map_while(find).collect()
    }

    /// `None` when the operator has no such tensor.
    pub fn read(&self, row: Row) -> Result<Option<Tensor>> {
        let (mut padded, mut logical) = ([0; 4], [0; 4]);
        for (axis, &column) in self.dimensions.iter().enumerate() {
            // Newer reports write `padded[logical]`.
            let cell = row.text(column);
            let (outer, inner) = cell.trim_end_matches(']').split_once('[').unwrap_or((cell, cell));
            let extent = |text: &str| row.number_in(column, text.trim());
            let (Some(outer), Some(inner)) = (extent(outer)?, extent(inner)?) else { return Ok(None) };
            (padded[axis], logical[axis]) = (outer as u64, inner as u64);
        }
        let lower = |column: Option<usize>| column.map(|at| row.text(at).to_lowercase()).unwrap_or_default();
        let memory = lower(self.memory);
        Ok(Some(Tensor {
            padded,
            logical,
            layout: lower(self.layout),
            datatype: lower(self.datatype),
            memory: ["dram", "l1"].into_iter().find(|name| memory.contains(name)).unwrap_or(""),
        }))
    }
}

pub(super) struct Tensor {
    padded: [u64; 4],
    logical: [u64; 4],
    layout: String,
    datatype: String,
    memory: &'static str,
}

fn product(factors: impl IntoIterator<Item = u64>) -> u64 {
    factors.into_iter().fold(1, u64::saturating_mul)
}

impl Tensor {
    /// Such as `bfloat16[1,1,32,32]@l1`.
    pub fn describe(&self) -> String {
        let [w, z, y, x] = self.logical;
        let at = if self.memory.is_empty() { "" } else { "@" };
        format!("{}[{w},{z},{y},{x}]{at}{}", self.datatype, self.memory)
    }

    /// In ttperf's words: this tensor's shape, and the other properties of the `output`.
    pub fn configuration(&self, output: &Tensor) -> String {
        let [w, z, y, x] = self.padded;
        let Tensor { datatype, layout, memory, .. } = output;
        format!("shape={w}, {z}, {y}, {x}, dtype={datatype}, layout={layout}, memory_config={memory}")
    }

    /// How many 32 x 32 tiles it has, if it is stored in tiles.
    pub fn tiles(&self) -> Option<usize> {
        (self.layout == "tile").then(|| (product(self.padded) / 1024) as usize)
    }

    fn dram_bytes(&self) -> u64 {
        let digits: String = self.datatype.chars().filter(char::is_ascii_digit).collect();
        let bits = if self.memory == "dram" { digits.parse().unwrap_or(32) } else { 0 };
        product(self.padded).saturating_mul(bits) / 8
    }
}

/// The MACs of a dense product or a convolution, padding included. `operator` is in lower case.
pub(super) fn macs(operator: &str, attributes: &str, inputs: &[Tensor], outputs: &[Tensor]) -> Option<u64> {
    let ([data, weights, ..], [output, ..]) = (inputs, outputs) else { return None };
    if operator.contains("matmul") && !operator.contains("sparse") {
        let depth =
            if attributes.contains("'transpose_a': 'true'") { data.padded[2] } else { data.padded[3] };
        return Some(product(output.padded).saturating_mul(depth));
    }
    if !operator.contains("conv") {
        return None;
    }
    let window = attributes.split_once("window_hw=(")?.1.split_once(')')?.0;
    let (height, width) = window.split_once([';', ','])?;
    let [w, z, pixels, _] = output.padded;
    let (height, width) = (height.trim().parse().ok()?, width.trim().parse().ok()?);
    Some(product([w, z, pixels, height, width, data.padded[3], weights.padded[3]]))
}

/// The bytes moved to and from DRAM, or zero for an operator that touches an unknown part of a tensor.
pub(super) fn dram_bytes(operator: &str, inputs: &[Tensor], outputs: &[Tensor]) -> u64 {
    let is_partial = ["slice", "cache", "sparse"].iter().any(|word| operator.contains(word));
    if is_partial || operator.starts_with("embedding") {
        return 0;
    }
    inputs.iter().chain(outputs).map(Tensor::dram_bytes).fold(0, u64::saturating_add)
}
