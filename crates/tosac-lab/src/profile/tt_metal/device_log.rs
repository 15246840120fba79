//! `profile_log_device.csv`: when each processor of each core entered and left each kernel.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use anyhow::{Context, Result, bail, ensure};
use tosac_track::table::{Header, TableReader};

use super::rows::{Execution, OpsFile, Row};
use crate::profile::model::{Balance, Op, Slice};

const TIME: &str = "time[cycles since reset]";

pub(super) fn is_header(header: &Header) -> bool {
    header.find_any(&[TIME, "core_x"]).is_some()
}

/// A core's column and row.
type Core = (u32, u32);

/// A kernel zone opening or closing. The field order is the order to pair them in.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Event {
    device: usize,
    call: u64,
    core: Core,
    processor: usize,
    cycle: u64,
    is_end: bool,
}

pub(super) struct DeviceLog {
    arch: Option<String>,
    ns_per_cycle: f64,
    /// In ascending order. A core's position is its lane.
    cores: Vec<Core>,
    /// By device and execution, each core's first and last cycle in the kernel.
    spans: BTreeMap<(usize, Execution), BTreeMap<Core, (u64, u64)>>,
    unpaired: usize,
}

impl DeviceLog {
    pub fn read(mut table: TableReader) -> Result<DeviceLog> {
        let setting = |name: &str| {
            let cells = table.preamble().iter().flat_map(|line| line.split([',', ';', '\t']));
            let mut settings = cells.filter_map(|cell| cell.split_once(':'));
            settings
                .find(|(key, _)| key.trim().eq_ignore_ascii_case(name))
                .map(|(_, value)| value.trim().to_owned())
        };
        let arch = setting("ARCH");
        let mhz =
            setting("CHIP_FREQ[MHz]").and_then(|text| text.parse::<f64>().ok()).filter(|mhz| *mhz >= 1.0);
        let mhz =
            mhz.context("the device log does not give its clock: its first line lacks CHIP_FREQ[MHz]")?;

        let mut events = read_events(&mut table)?;
        events.sort_unstable();
        let cores: BTreeSet<Core> = events.iter().map(|event| event.core).collect();
        let mut log = DeviceLog {
            arch,
            ns_per_cycle: 1000.0 / mhz,
            cores: cores.into_iter().collect(),
            spans: BTreeMap::new(),
            unpaired: events.len(),
        };
        let place = |event: &Event| (event.device, event.call, event.core, event.processor);
        for zones in events.chunk_by(|a, b| place(a) == place(b)) {
            let pairs = zones.array_windows().filter(|[start, end]| !start.is_end && end.is_end);
            for (repeat, [start, end]) in pairs.enumerate() {
                let cores =
                    log.spans.entry((start.device, Execution { call: start.call, repeat })).or_default();
                let span = cores.entry(start.core).or_insert((start.cycle, end.cycle));
                *span = (span.0.min(start.cycle), span.1.max(end.cycle));
                log.unpaired -= 2;
            }
        }
        ensure!(!log.spans.is_empty(), "the device log holds no complete kernel zone");
        Ok(log)
    }

    /// What was left out, if anything was.
    pub fn note(&self) -> Option<String> {
        let count = self.unpaired;
        (count > 0).then(|| format!("kernel zones that lack a start or an end are left out: {count}"))
    }

    pub fn core_names(&self) -> Vec<String> {
        self.cores.iter().map(|&core| core_name(core)).collect()
    }

    /// Gives the row a slice for each core, and the balance between them.
    pub fn add_cores(&self, row: &mut Row) {
        let Some(spans) = self.spans.get(&(row.device, row.execution)) else { return };
        let (first, _) = extent(spans);
        let slice = |(core, &(start, end)): (&Core, &(u64, u64))| Slice {
            lane: self.cores.partition_point(|other| other < core),
            offset_ns: (start - first) as f64 * self.ns_per_cycle,
            duration_ns: (end - start) as f64 * self.ns_per_cycle,
            tiles: None,
        };
        let op = &mut row.op;
        op.slices = spans.iter().map(slice).collect();
        let names: Vec<String> = spans.keys().map(|&core| core_name(core)).collect();
        let busy: Vec<(&str, f64)> =
            names.iter().zip(&op.slices).map(|(name, slice)| (name.as_str(), slice.duration_ns)).collect();
        op.cores = Balance::from_lanes(&busy, op.duration_ns).map(Box::new);
        op.core_count = if op.core_count == 0 { spans.len() } else { op.core_count };
        row.sharing.start_spread_ns = op.slices.iter().map(|slice| slice.offset_ns).fold(0.0, f64::max);
    }

    /// The report that the log alone allows: operators known only by their numbers.
    pub fn as_report(&self) -> OpsFile {
        let mut executions: Vec<_> = self.spans.iter().map(|(&key, spans)| (key, extent(spans))).collect();
        executions.sort_by_key(|&((device, _), (start, _))| (device, start));
        let mut ends = HashMap::new();
        let row = |((device, execution), (start, end)): ((usize, Execution), (u64, u64))| {
            let previous_end = ends.insert(device, end).unwrap_or(start);
            let op = Op {
                id: execution.call as usize,
                name: format!("call {}", execution.call),
                operator: "kernel".to_owned(),
                duration_ns: (end - start) as f64 * self.ns_per_cycle,
                gap_ns: start.saturating_sub(previous_end) as f64 * self.ns_per_cycle,
                ..Op::default()
            };
            Row { device, execution, is_timed: true, op: Box::new(op), ..Row::default() }
        };
        let mut notes =
            vec!["a device log names no operators: give the ops_perf_results file too".to_owned()];
        if self.unpaired > 0 {
            notes.push(format!("kernel zones that lack a start or an end are left out: {}", self.unpaired));
        }
        OpsFile {
            rows: executions.into_iter().map(row).collect(),
            arch: self.arch.clone(),
            notes,
            ..OpsFile::default()
        }
    }
}

fn core_name((x, y): Core) -> String {
    format!("core {x},{y}")
}

/// The first and the last cycle of any core.
fn extent(spans: &BTreeMap<Core, (u64, u64)>) -> (u64, u64) {
    spans.values().copied().reduce(|a, b| (a.0.min(b.0), a.1.max(b.1))).unwrap_or_default()
}

fn read_events(table: &mut TableReader) -> Result<Vec<Event>> {
    // The second name of each pair is that of older logs.
    let either =
        |name, older| table.header().find_any(&[name, older]).map_or_else(|| table.require(name), Ok);
    let (call, phase) = (either("run host ID", "run ID")?, either("type", "zone phase")?);
    let (device, x, y) = (table.require("PCIe slot")?, table.require("core_x")?, table.require("core_y")?);
    let (processor, cycle) = (table.require("RISC processor type")?, table.require(TIME)?);
    let zone = table.require("zone name")?;

    let mut processors: HashMap<String, usize> = HashMap::new();
    let mut events = Vec::new();
    while let Some(row) = table.next_row()? {
        if !row.text(zone).to_ascii_uppercase().ends_with("-KERNEL") {
            continue;
        }
        let is_end = match row.text(phase).to_ascii_uppercase().as_str() {
            "ZONE_START" | "BEGIN" => false,
            "ZONE_END" | "END" => true,
            _ => continue,
        };
        let whole = |column| match row.number(column)? {
            Some(number @ 0.0..) if number.fract() == 0.0 => Ok(number as u64),
            _ => bail!(row.error(column, "is not a whole number")),
        };
        let known = processors.len();
        events.push(Event {
            device: usize::from(
                u16::try_from(whole(device)?).map_err(|_| row.error(device, "is too large"))?,
            ),
            call: whole(call)?,
            core: (whole(x)? as u32, whole(y)? as u32),
            processor: *processors.entry(row.text(processor).to_lowercase()).or_insert(known),
            cycle: whole(cycle)?,
            is_end,
        });
    }
    Ok(events)
}
