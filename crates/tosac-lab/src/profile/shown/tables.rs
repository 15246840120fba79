//! A profile's tables.

use super::Content::{Name, Number, Operator, Shapes, Share, Text};
use super::{Cell, Row, Sheet, duration_heading, own_name, percent};
use crate::profile::{Balance, Group, Op, Part, Profile, Unit, show_count};

/// Under a limit, the side tables list no more than this.
const MOST_ASIDE: usize = 10;

fn about(kernel: usize) -> Row {
    Row { kernel: Some(kernel), ..Row::default() }
}

fn count(value: u64) -> Cell {
    Cell::figure((value > 0).then_some(value as f64), show_count)
}

fn rate(value: Option<f64>) -> Cell {
    Cell::figure(value.filter(|&rate| rate > 0.0), |rate| format!("{rate:.1}"))
}

fn imbalance(load: Option<&Balance>) -> Cell {
    Cell::figure(load.map(|load| load.imbalance), percent)
}

impl Profile {
    /// The tables that have rows. With `top`, only that many of the slowest kernels and layers.
    pub fn sheets(&self, top: Option<usize>) -> Vec<Sheet> {
        let (shown, aside) = (self.slowest(top.unwrap_or(usize::MAX)), top.map(|_| MOST_ASIDE));
        let sheets = [
            self.kernel_sheet(&shown),
            self.group_sheet(["operators", "By operator", "slowest"], &self.by_operator, None),
            self.layer_sheet(top),
            self.group_sheet(["host", "On the host, outside the total", "slowest"], &self.host, aside),
            self.loop_sheet(&shown),
            self.uneven_sheet(aside),
        ];
        sheets.into_iter().filter(|sheet| sheet.of > 0).collect()
    }

    fn kernel_sheet(&self, shown: &[usize]) -> Sheet {
        let (unit, is_time) = (self.unit, self.unit == Unit::Nanoseconds);
        let has_several_cores = self.ops.iter().any(|op| op.core_count > 1);
        let macs_each = |op: &Op| {
            let each = (!is_time && op.macs > 0).then(|| op.macs as f64 / op.duration_ns.max(1.0));
            Cell::figure(each, |each| format!("{each:.2}"))
        };
        let roofline = |op: &Op| op.roofline;
        let shown: Vec<(usize, &Op)> = shown.iter().map(|&at| (at, &self.ops[at])).collect();
        let sheet = Sheet::new(
            ["kernels", "Kernels", "slowest"],
            &shown,
            None,
            &[
                ("id", Number, &|(_, op)| Cell::whole(op.id)),
                (duration_heading(unit), Number, &|(_, op)| Cell::duration(op.duration_ns, unit)),
                ("share", Share, &|(_, op)| Cell::figure(op.share, percent)),
                ("operator", Operator, &|(_, op)| Cell::text(op.operators())),
                ("layer", Name, &|(_, op)| Cell::layer(&op.name, &op.operator)),
                ("schedule", Text, &|(_, op)| Cell::text(&op.schedule)),
                ("MACs", Number, &|(_, op)| count(op.macs)),
                ("bytes", Number, &|(_, op)| count(op.bytes)),
                ("GMAC/s", Number, &|(_, op)| rate(roofline(op).map(|it| it.gmacs))),
                ("MACs each", Number, &|(_, op)| macs_each(op)),
                ("GB/s", Number, &|(_, op)| rate(roofline(op).map(|it| it.gbs))),
                ("of roof", Number, &|(_, op)| Cell::figure(roofline(op).and_then(|it| it.of_roof), percent)),
                ("bound", Text, &|(_, op)| {
                    Cell::text(roofline(op).and_then(|it| it.bound).map_or("", |it| it.name()))
                }),
                ("cores", Number, &|(_, op)| Cell::whole(has_several_cores.then_some(op.core_count))),
                ("imbalance", Number, &|(_, op)| imbalance(op.cores.as_deref())),
                ("devices", Number, &|(_, op)| Cell::whole(op.devices.as_ref().map(|load| load.count))),
                ("their imbalance", Number, &|(_, op)| imbalance(op.devices.as_deref())),
                ("shapes", Shapes, &|(_, op)| Cell::shapes(&op.inputs, &op.outputs)),
            ],
            |&(at, _)| about(at),
        );
        Sheet { of: self.ops.len(), ..sheet }
    }

    fn group_sheet(&self, names: [&'static str; 3], groups: &[Group], most: Option<usize>) -> Sheet {
        Sheet::new(
            names,
            groups,
            most,
            &[
                ("operator", Operator, &|group| Cell::text(&group.operator)),
                ("calls", Number, &|group| Cell::whole(group.count)),
                (duration_heading(self.unit), Number, &|group| Cell::duration(group.duration_ns, self.unit)),
                ("share", Number, &|group| Cell::figure(group.share, percent)),
            ],
            |_| Row::default(),
        )
    }

    fn layer_sheet(&self, top: Option<usize>) -> Sheet {
        Sheet::new(
            ["layers", "By layer", "slowest"],
            &self.by_layer,
            top,
            &[
                ("id", Number, &|sum| Cell::whole(sum.id)),
                (duration_heading(self.unit), Number, &|sum| Cell::duration(sum.duration_ns, self.unit)),
                ("share", Share, &|sum| Cell::figure(sum.share, percent)),
                ("operator", Operator, &|sum| Cell::text(&sum.operator)),
                ("layer", Name, &|sum| Cell::layer(&sum.name, &sum.operator)),
                ("kernels", Number, &|sum| Cell::whole(sum.count)),
            ],
            |sum| about(sum.slowest),
        )
    }

    /// The loops of the listed kernels, named as `compile --emit loops` prints them. The parts of
    /// tt-metal's operators are processors, which are among a kernel's facts.
    fn loop_sheet(&self, shown: &[usize]) -> Sheet {
        let own = shown.iter().map(|&at| (at, &self.ops[at])).filter(|(_, op)| !op.schedule.is_empty());
        let loops: Vec<(usize, &Op, &Part)> =
            own.flat_map(|(at, op)| op.parts.iter().map(move |part| (at, op, part))).collect();
        Sheet::new(
            ["loops", "Loops", "first"],
            &loops,
            None,
            &[
                ("id", Number, &|(_, op, _)| Cell::whole(op.id)),
                ("layer", Name, &|(_, op, _)| Cell::text(own_name(&op.name))),
                ("schedule", Text, &|(_, op, _)| Cell::text(&op.schedule)),
                ("loop", Text, &|(.., part)| Cell::text(&part.name)),
                ("entered", Number, &|(.., part)| Cell::whole(part.count as usize)),
                (duration_heading(self.unit), Number, &|(.., part)| {
                    Cell::duration(part.duration_ns, self.unit)
                }),
                ("of kernel", Number, &|(_, op, part)| {
                    Cell::figure(part.duration_ns / op.duration_ns.max(1.0), percent)
                }),
            ],
            |&(at, ..)| about(at),
        )
    }

    fn uneven_sheet(&self, most: Option<usize>) -> Sheet {
        let duration = |value: f64| Cell::duration(value, self.unit);
        Sheet::new(
            ["uneven", "Uneven loads", "costliest"],
            &self.uneven(),
            most,
            &[
                ("id", Number, &|&(at, _)| Cell::whole(self.ops[at].id)),
                ("kernel", Name, &|&(at, _)| Cell::text(own_name(&self.ops[at].name))),
                ("min", Number, &|(_, load)| duration(load.min_ns)),
                ("mean", Number, &|(_, load)| duration(load.mean_ns)),
                ("max", Number, &|(_, load)| duration(load.max_ns)),
                ("waiting", Number, &|(_, load)| duration(load.waiting_ns)),
                ("imbalance", Number, &|(_, load)| imbalance(Some(load))),
                ("slowest", Text, &|(_, load)| Cell::text(load.slowest.clone().unwrap_or_default())),
                ("cause", Text, &|(_, load)| Cell::text(load.cause.clone().unwrap_or_default())),
            ],
            |&(at, _)| about(at),
        )
    }
}
