//! Profiles from the files of Tenstorrent's device profiler: `ops_perf_results*.csv`, and the raw
//! `profile_log_device.csv` that names cores.

mod arch;
mod cut;
mod device_log;
mod merge;
mod rows;
mod tensor;

use std::ops::RangeInclusive;
use std::path::{Path, PathBuf};

use anyhow::{Result, bail, ensure};
use tosac_track::table::TableReader;

pub use arch::Arch;
pub(crate) use arch::OWN_KERNELS;
use device_log::DeviceLog;
pub use rows::{DURATION, is_ops_header};
use rows::{Kind, OpsFile};

use super::model::{Group, Profile};

/// Which part of a report to profile, and how. The default is all of it, with devices merged.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Options {
    /// Keeps what follows the first signpost of this name.
    pub start_signpost: Option<String>,
    /// Keeps what precedes the first signpost of this name after the start.
    pub end_signpost: Option<String>,
    /// Keeps the operators on these lines of the file.
    pub ids: Option<RangeInclusive<usize>>,
    /// Lists every device's row, in place of one row for each operator.
    pub separate_devices: bool,
    /// The chip, when the file does not say or names only its family.
    pub arch: Option<Arch>,
}

/// Profiles operator reports, one for each host of a run, and at most one device log.
pub fn read(paths: &[PathBuf], options: &Options) -> Result<Profile> {
    let (mut files, mut log) = (Vec::new(), None);
    for path in paths {
        let table = TableReader::open(path, |header| is_ops_header(header) || device_log::is_header(header))?;
        if device_log::is_header(table.header()) {
            ensure!(log.is_none(), "{} is a second device log; give one", path.display());
            log = Some(DeviceLog::read(table)?);
        } else {
            table.require(rows::OP_CODE)?;
            let file = OpsFile::read(table)?;
            ensure!(!file.rows.is_empty(), "{} has a header and no rows", path.display());
            files.push(file);
        }
    }
    match (&log, files.len()) {
        (Some(log), 0) => files.push(log.as_report()),
        (Some(_), 2..) => bail!("a device log belongs to one host; give it with that host's report alone"),
        _ => {}
    }
    let name = paths.first().and_then(|path| path.file_name()).unwrap_or_default().to_string_lossy();
    let mut profile = analyse(&name, files, log.as_ref(), options)?;
    profile.notes.extend(log.as_ref().and_then(DeviceLog::note));
    if profile.ops.is_empty() {
        profile.notes.push("no device operator ran in this part of the report".to_owned());
    }
    let beside = paths.first().map(|path| path.with_file_name("profile_log_device.csv"));
    if let Some(path) = beside.filter(|path| log.is_none() && path.is_file()) {
        profile.notes.push(format!("add {} to the command to see each core", path.display()));
    }
    Ok(profile)
}

/// Profiles the whole of an operator report that was opened with [`is_ops_header`].
pub fn read_table(name: &str, table: TableReader) -> Result<Profile> {
    table.require(rows::OP_CODE)?;
    analyse(name, vec![OpsFile::read(table)?], None, &Options::default())
}

/// The figures of a report that ttperf's summary needs.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Totals {
    /// The plain sum of the duration column.
    pub sum_ns: f64,
    /// The total with devices merged, and how many there are, if there are several.
    pub merged: Option<(f64, usize)>,
    /// The first device operator's shape, type, layout and memory, where the report has them.
    pub configuration: Option<String>,
}

/// Sums a report. It needs only the duration column.
pub fn totals(path: &Path) -> Result<Totals> {
    let mut file = OpsFile::read(TableReader::open(path, is_ops_header)?)?;
    let (sum_ns, configuration) = (file.column_sum, file.configuration.take());
    let devices = file.devices().len();
    let merged = match devices {
        2.. => Some((analyse("", vec![file], None, &Options::default())?.total_ns, devices)),
        _ => None,
    };
    Ok(Totals { sum_ns, merged, configuration })
}

fn analyse(name: &str, files: Vec<OpsFile>, log: Option<&DeviceLog>, options: &Options) -> Result<Profile> {
    let mut notes = Vec::new();
    let first = files.first();
    let (chip, chip_name) = arch::identify(options.arch, first, &mut notes);
    let worker_cores = first.and_then(|file| file.worker_cores).unwrap_or(chip.worker_cores());

    let mut rows = Vec::new();
    let mut devices: Vec<usize> = Vec::new();
    for (host, mut file) in files.into_iter().enumerate() {
        let offset = devices.last().map_or(0, |last| last + 1);
        devices.extend(file.devices().into_iter().map(|device| device + offset));
        notes.append(&mut file.notes);
        cut::sort(&mut file, &mut notes);
        cut::between_signposts(&mut file.rows, options)?;
        file.rows.retain(|row| host == 0 || row.kind != Kind::Signpost);
        for row in &mut file.rows {
            row.device += offset;
        }
        rows.append(&mut file.rows);
    }
    ensure!(devices.len() <= merge::MOST_DEVICES, "more than {} devices", merge::MOST_DEVICES);

    let in_range = |row: &rows::Row| options.ids.as_ref().is_none_or(|ids| ids.contains(&row.op.id));
    let host_rows = rows.iter().filter(|row| row.kind == Kind::Host && in_range(row));
    let mut profile = Profile {
        name: name.to_owned(),
        machine: match devices.len() {
            0 | 1 => chip_name,
            count if options.separate_devices => format!("{count} x {chip_name}, not merged"),
            count => format!("{count} x {chip_name}"),
        },
        cut: cut::describe(options),
        target: chip.title().to_owned(),
        runs: 1,
        roofs: chip.roofs(worker_cores, &rows),
        host: Group::collect(host_rows.map(|row| (row.op.operator.as_str(), row.op.duration_ns))),
        notes,
        ..Profile::default()
    };
    merge::fill(&mut profile, rows, &merge::Setting { chip, devices, log, options });
    profile.summarise();
    if profile.all_devices_ns.is_some() {
        // The means of collectives have fractions, which no clock measured.
        profile.total_ns = profile.total_ns.round_ties_even();
    }
    Ok(profile)
}

#[cfg(test)]
mod tests;
