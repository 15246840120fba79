//! The rows of an operator report. Its columns vary by version, so all are found by name.

use std::collections::{BTreeSet, HashMap};

use anyhow::{Result, bail, ensure};
use tosac_track::table::{self, Header, TableReader};

use super::tensor::{self, Tensor, TensorColumns};
use crate::profile::balance::Sharing;
use crate::profile::model::{Balance, Op, Part};

/// The column that every total is made of.
pub const DURATION: &str = "DEVICE KERNEL DURATION [ns]";
pub(super) const OP_CODE: &str = "OP CODE";
pub(super) const FIDELITIES: [&str; 4] = ["LoFi", "HiFi2", "HiFi3", "HiFi4"];
const PROCESSORS: [&str; 6] = ["BRISC", "NCRISC", "TRISC0", "TRISC1", "TRISC2", "ERISC"];
const LARGEST_DEVICE_ID: f64 = 1e6;

/// Whether this is the header of an `ops_perf_results` file.
pub fn is_ops_header(header: &Header) -> bool {
    header.find_any(&[DURATION, OP_CODE]).is_some()
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) enum Kind {
    #[default]
    Device,
    Host,
    Signpost,
}

/// One run of a program on one device, as the device log knows it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Execution {
    pub call: u64,
    /// Replays of a captured trace repeat a call's number.
    pub repeat: usize,
}

#[derive(Debug, Default)]
pub(super) struct Row {
    pub kind: Kind,
    pub device: usize,
    pub execution: Execution,
    pub host_start: Option<f64>,
    /// Whether the device gave a duration that can be trusted.
    pub is_timed: bool,
    /// An index into [`FIDELITIES`].
    pub fidelity: Option<usize>,
    /// Such a product computes on one core for each DRAM bank, whatever its core count says.
    pub is_dram_sharded: bool,
    pub sharing: Sharing,
    pub op: Box<Op>,
}

#[derive(Debug, Default)]
pub(super) struct OpsFile {
    pub rows: Vec<Row>,
    pub column_sum: f64,
    pub arch: Option<String>,
    pub clock_ghz: Option<f64>,
    pub worker_cores: Option<usize>,
    pub has_replays: bool,
    pub configuration: Option<String>,
    pub first_bad_shape: Option<String>,
    pub notes: Vec<String>,
}

struct Columns {
    duration: usize,
    code: Option<usize>,
    kind: Option<usize>,
    call: Option<usize>,
    device: Option<usize>,
    arch: Option<usize>,
    attributes: Option<usize>,
    fidelity: Option<usize>,
    cores: Option<usize>,
    worker_cores: Option<usize>,
    host_start: Option<usize>,
    host_duration: Option<usize>,
    gap: Option<usize>,
    replay: Option<usize>,
    start_spread: Option<usize>,
    per_core: [Option<usize>; 3],
    /// The firmware's first and last cycle, and its duration.
    firmware: [Option<usize>; 3],
    processors: [Option<usize>; 6],
    inputs: Vec<TensorColumns>,
    outputs: Vec<TensorColumns>,
    width: usize,
}

impl Columns {
    fn find(table: &TableReader) -> Result<Columns> {
        let header = table.header();
        let find = |name: &str| header.find(name);
        Ok(Columns {
            duration: table.require(DURATION)?,
            code: find(OP_CODE),
            kind: find("OP TYPE"),
            call: find("GLOBAL CALL COUNT"),
            device: find("DEVICE ID"),
            arch: find("DEVICE ARCH"),
            attributes: find("ATTRIBUTES"),
            fidelity: find("MATH FIDELITY"),
            cores: find("CORE COUNT"),
            worker_cores: find("AVAILABLE WORKER CORE COUNT"),
            host_start: find("HOST START TS"),
            host_duration: find("HOST DURATION [ns]"),
            gap: find("OP TO OP LATENCY [ns]"),
            replay: find("METAL TRACE REPLAY SESSION ID"),
            start_spread: find("DEVICE KERNEL FIRST TO LAST START [ns]"),
            per_core: ["MIN", "MAX", "AVG"]
                .map(|figure| find(&format!("DEVICE KERNEL DURATION PER CORE {figure} [ns]"))),
            firmware: ["DEVICE FW START CYCLE", "DEVICE FW END CYCLE", "DEVICE FW DURATION [ns]"].map(find),
            processors: PROCESSORS.map(|name| find(&format!("DEVICE {name} KERNEL DURATION [ns]"))),
            inputs: TensorColumns::find_all(header, "INPUT"),
            outputs: TensorColumns::find_all(header, "OUTPUT"),
            width: header.names().len(),
        })
    }

    /// Refuses a row whose cells have slipped out of their columns, or whose duration may be cut short.
    fn check_width(&self, row: table::Row) -> Result<()> {
        if let Some(extra) = (self.width..row.width()).find(|&column| !row.text(column).is_empty()) {
            bail!(row.error(extra, "lies past the last column; is a separator inside a cell not quoted?"));
        }
        let is_cut = row.width() <= self.duration + 1 && row.width() < self.width;
        ensure!(!is_cut, row.error(row.width() - 1, "ends the row early; is the file cut short?"));
        Ok(())
    }
}

fn number(row: table::Row, column: Option<usize>) -> Result<Option<f64>> {
    column.map_or(Ok(None), |column| row.number(column))
}

fn text(row: table::Row, column: Option<usize>) -> String {
    column.map(|column| row.text(column).to_owned()).unwrap_or_default()
}

/// The profiler sometimes pairs an operator with a stale start, which shows as a large negative gap.
fn is_trusted(duration: f64, gap: f64) -> bool {
    duration >= 0.0 && -gap <= (duration / 2.0).max(1e6)
}

impl OpsFile {
    pub fn read(mut table: TableReader) -> Result<OpsFile> {
        let columns = Columns::find(&table)?;
        let mut file = OpsFile::default();
        for (column, name, effect) in [
            (columns.device, "DEVICE ID", "every row counts as one device's"),
            (columns.kind, "OP TYPE", "signposts and host rows are not recognised"),
        ] {
            if column.is_none() {
                file.notes.push(format!("there is no column {name:?}, so {effect}"));
            }
        }
        let mut repeats: HashMap<(usize, u64), usize> = HashMap::new();
        let mut foreign = Vec::new();
        while let Some(cells) = table.next_row()? {
            let kind = match text(cells, columns.kind).to_lowercase().as_str() {
                "signpost" => Kind::Signpost,
                "tt_dnn_cpu" | "python_fallback" => Kind::Host,
                // A footer, or a total that someone added.
                "" if columns.kind.is_some() && text(cells, columns.device).is_empty() => {
                    foreign.push(cells.line());
                    continue;
                }
                _ => Kind::Device,
            };
            let name = text(cells, columns.code);
            let op = Op { id: cells.line() as usize, operator: name.clone(), name, ..Op::default() };
            let host_start = number(cells, columns.host_start)?;
            let mut row = Row { kind, host_start, op: Box::new(op), ..Row::default() };
            file.column_sum += cells.number(columns.duration)?.unwrap_or(0.0);
            match kind {
                Kind::Signpost => {}
                Kind::Host => row.op.duration_ns = number(cells, columns.host_duration)?.unwrap_or(0.0),
                Kind::Device => {
                    columns.check_width(cells)?;
                    read_timing(cells, &columns, &mut row)?;
                    file.read_work(cells, &columns, &mut row);
                    file.read_chip(cells, &columns)?;
                    let seen = repeats.entry((row.device, row.execution.call)).or_default();
                    row.execution.repeat = std::mem::replace(seen, *seen + 1);
                }
            }
            file.rows.push(row);
        }
        if let Some(first) = foreign.first() {
            let count = foreign.len();
            file.notes.push(format!("rows without an OP TYPE are left out: {count}, from line {first}"));
        }
        file.notes.extend(file.first_bad_shape.take());
        Ok(file)
    }

    /// The devices that ran something, in order.
    pub fn devices(&self) -> BTreeSet<usize> {
        self.rows.iter().filter(|row| row.kind == Kind::Device).map(|row| row.device).collect()
    }

    fn read_work(&mut self, cells: table::Row, columns: &Columns, row: &mut Row) {
        let tensors = |all: &[TensorColumns]| -> Result<Vec<Tensor>> {
            all.iter().filter_map(|tensor| tensor.read(cells).transpose()).collect()
        };
        let (inputs, outputs) = match (tensors(&columns.inputs), tensors(&columns.outputs)) {
            (Ok(inputs), Ok(outputs)) => (inputs, outputs),
            (Err(error), _) | (_, Err(error)) => {
                // The times are still good.
                self.first_bad_shape.get_or_insert_with(|| format!("{error}; such rows have no shapes"));
                return;
            }
        };
        let operator = row.op.operator.to_lowercase();
        if operator.contains("matmul") || operator.contains("conv") {
            let attributes = text(cells, columns.attributes).to_ascii_lowercase();
            row.op.macs = tensor::macs(&operator, &attributes, &inputs, &outputs).unwrap_or(0);
            row.is_dram_sharded = attributes.contains("dramshardedprogramconfig");
            let fidelity = text(cells, columns.fidelity);
            row.fidelity = FIDELITIES.iter().position(|name| name.eq_ignore_ascii_case(&fidelity));
        }
        row.op.bytes = tensor::dram_bytes(&operator, &inputs, &outputs);
        row.op.inputs = inputs.iter().map(Tensor::describe).collect();
        row.op.outputs = outputs.iter().map(Tensor::describe).collect();
        row.sharing.tiles = outputs.first().and_then(Tensor::tiles);
        if self.configuration.is_none() {
            self.configuration =
                inputs.first().map(|input| input.configuration(outputs.first().unwrap_or(input)));
        }
    }

    fn read_chip(&mut self, cells: table::Row, columns: &Columns) -> Result<()> {
        self.has_replays |= !text(cells, columns.replay).is_empty();
        self.worker_cores = self.worker_cores.max(number(cells, columns.worker_cores)?.map(|n| n as usize));
        if self.arch.is_none() {
            self.arch = Some(text(cells, columns.arch)).filter(|name| !name.is_empty());
        }
        if self.clock_ghz.is_none() {
            let [start, end, duration] = columns.firmware.map(|column| number(cells, column));
            if let (Some(start), Some(end), Some(duration @ 1.0..)) = (start?, end?, duration?) {
                self.clock_ghz = Some((end - start) / duration);
            }
        }
        Ok(())
    }
}

fn read_timing(cells: table::Row, columns: &Columns, row: &mut Row) -> Result<()> {
    if let (Some(column), Some(device)) = (columns.device, number(cells, columns.device)?) {
        let is_id = (0.0..=LARGEST_DEVICE_ID).contains(&device) && device.fract() == 0.0;
        ensure!(is_id, cells.error(column, "is not a device number"));
        row.device = device as usize;
    }
    row.execution.call = number(cells, columns.call)?.unwrap_or(0.0) as u64;
    let gap = number(cells, columns.gap)?.unwrap_or(0.0);
    let duration = cells.number(columns.duration)?.filter(|&duration| is_trusted(duration, gap));
    row.is_timed = duration.is_some();
    row.sharing.start_spread_ns = number(cells, columns.start_spread)?.unwrap_or(0.0);

    let op = &mut row.op;
    op.duration_ns = duration.unwrap_or(0.0);
    op.gap_ns = gap.max(0.0);
    op.core_count = number(cells, columns.cores)?.unwrap_or(0.0) as usize;
    let [min, max, mean] = columns.per_core.map(|column| number(cells, column));
    if let (Some(min), Some(max), Some(mean)) = (min?, max?, mean?) {
        op.cores = Some(Box::new(Balance::from_summary(op.core_count, [min, max, mean], op.duration_ns)));
    }
    for (name, column) in PROCESSORS.into_iter().zip(columns.processors) {
        if let Some(duration_ns @ 1.0..) = number(cells, column)? {
            op.parts.push(Part { name: name.into(), duration_ns, count: 1 });
        }
    }
    op.parts.shrink_to_fit();
    Ok(())
}
