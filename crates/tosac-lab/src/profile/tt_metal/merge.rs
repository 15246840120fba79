//! Turning a report's rows into a profile's kernels: one for each operator, whatever the device count.

use std::collections::{BTreeMap, VecDeque};

use super::device_log::DeviceLog;
use super::rows::{Kind, Row};
use super::{Arch, Options};
use crate::profile::Unit;
use crate::profile::model::{Balance, Op, Profile, Signpost, Slice};

pub(super) const MOST_DEVICES: usize = 4096;

/// In these every device waits for the others, so the slowest one measures skew and not work.
const COLLECTIVES: [&str; 3] = ["allgather", "reducescatter", "allreduce"];

pub(super) struct Setting<'a> {
    pub chip: Arch,
    /// In ascending order.
    pub devices: Vec<usize>,
    pub log: Option<&'a DeviceLog>,
    pub options: &'a Options,
}

/// Adds the kernels, signposts and lanes of `rows`, which are in running order.
pub(super) fn fill(profile: &mut Profile, rows: Vec<Row>, setting: &Setting) {
    let mut queues: BTreeMap<usize, VecDeque<usize>> = BTreeMap::new();
    if !setting.options.separate_devices {
        for (index, row) in rows.iter().enumerate().filter(|(_, row)| row.kind == Kind::Device) {
            queues.entry(row.device).or_default().push_back(index);
        }
    }
    let mut rows: Vec<Option<Row>> = rows.into_iter().map(Some).collect();
    let (mut sum, mut untimed, mut unlogged) = (0.0, 0, 0);
    for index in 0..rows.len() {
        let Some(first) = rows[index].take() else { continue };
        let is_wanted = |row: &Row| setting.options.ids.as_ref().is_none_or(|ids| ids.contains(&row.op.id));
        if first.kind == Kind::Signpost && is_wanted(&first) {
            profile.signposts.push(Signpost { name: first.op.name.clone(), position: profile.ops.len() });
        }
        if first.kind != Kind::Device {
            continue;
        }
        let mut group = with_partners(first, &mut queues, &mut rows);
        let (id, count) = (group[0].op.id, group.len());
        if !is_wanted(&group[0]) {
            continue;
        }
        group.retain(|row| row.is_timed);
        untimed += count - group.len();
        sum += group.iter().map(|row| row.op.duration_ns).sum::<f64>();
        if let Some(op) = merged(group, setting) {
            unlogged += usize::from(op.slices.is_empty());
            profile.ops.push(Op { id, ..op });
        }
    }

    profile.lanes = match setting.log {
        Some(log) => log.core_names(),
        None => setting.devices.iter().map(|&device| device_name(device)).collect(),
    };
    if queues.len() > 1 {
        profile.all_devices_ns = Some(sum);
    }
    if untimed > 0 {
        profile.notes.push(format!("device rows without a usable duration are left out: {untimed}"));
    }
    if unlogged > 0 {
        profile.notes.push(format!("operators that the device log lacks: {unlogged}; is it from this run?"));
    }
}

fn device_name(device: usize) -> String {
    format!("device {device}")
}

/// `first`, then the next row of each other device that is about to run the same operator.
fn with_partners(
    first: Row,
    queues: &mut BTreeMap<usize, VecDeque<usize>>,
    rows: &mut [Option<Row>],
) -> Vec<Row> {
    let mut group = vec![first];
    for (&device, queue) in queues {
        let Some(&next) = queue.front() else { continue };
        let partner = rows[next].take_if(|row| row.op.operator == group[0].op.operator);
        if device == group[0].device || partner.is_some() {
            queue.pop_front();
        }
        group.extend(partner);
    }
    group
}

/// The slowest device's row, with the spread over the others. `None` for an empty group.
fn merged(group: Vec<Row>, setting: &Setting) -> Option<Op> {
    let times: Vec<(usize, f64)> = group.iter().map(|row| (row.device, row.op.duration_ns)).collect();
    let mut row = group.into_iter().max_by(|a, b| a.op.duration_ns.total_cmp(&b.op.duration_ns))?;
    match setting.log {
        Some(log) => log.add_cores(&mut row),
        None => {
            let slice = |&(device, duration_ns): &(usize, f64)| {
                let lane = setting.devices.partition_point(|&other| other < device);
                Slice { lane, duration_ns, ..Slice::default() }
            };
            row.op.slices = times.iter().map(slice).collect();
        }
    }
    if let Some(cores) = &mut row.op.cores {
        cores.explain(row.sharing);
    }
    if times.len() > 1 {
        spread_over_devices(&mut row.op, &times);
    }
    row.op.roofline = setting.chip.roofline(&row);
    Some(*row.op)
}

fn spread_over_devices(op: &mut Op, times: &[(usize, f64)]) {
    let names: Vec<String> = times.iter().map(|&(device, _)| device_name(device)).collect();
    let busy: Vec<(&str, f64)> =
        names.iter().zip(times).map(|(name, time)| (name.as_str(), time.1)).collect();
    let Some(mut load) = Balance::from_lanes(&busy, op.duration_ns) else { return };
    let operator = op.operator.to_lowercase();
    if COLLECTIVES.iter().any(|collective| operator.contains(collective)) {
        op.duration_ns = load.mean_ns;
    } else if let Some(slowest) = load.slowest.as_ref().filter(|_| load.is_uneven()) {
        let [most, least] = [load.max_ns, load.min_ns].map(|time| Unit::Nanoseconds.show(time));
        load.cause = Some(format!("{slowest} took {most}, the quickest {least}"));
    }
    op.devices = Some(Box::new(load));
}
