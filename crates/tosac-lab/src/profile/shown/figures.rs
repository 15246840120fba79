//! A profile's headline figures, and the facts about one kernel.

use super::{Figure, counted, duration_heading, own_name, percent};
use crate::profile::model::fraction;
use crate::profile::{Balance, Bound, Op, Profile, Unit, show_count};

const MOST_SIGNPOSTS: usize = 10;

impl Profile {
    /// Where it ran, and which part of the run this is.
    pub fn setting(&self) -> String {
        let cut = self.cut.as_ref().map(|cut| format!("; only {cut}")).unwrap_or_default();
        format!("{}{cut}", self.machine)
    }

    pub fn figures(&self) -> Vec<Figure> {
        let (unit, mut figures) = (self.unit, Vec::new());
        let mut add = |title, value, remark| figures.push(Figure::new(title, value, remark));
        let sum = |of: &dyn Fn(&Op) -> f64| self.ops.iter().fold(0.0, |sum, op| sum + of(op));
        let exact = |value: f64| format!("{value:.0} {}", unit.name());
        let of_total = |value: f64| percent(fraction(value, self.total_ns));

        if let Some(plain) = self.unprofiled_ns {
            add("unprofiled", unit.show(plain), "a whole run without probes".to_owned());
        }
        let kernels = counted(self.ops.len(), "kernel");
        let runs = if self.runs > 1 { format!("; medians of {} runs", self.runs) } else { String::new() };
        let probes = if self.unprofiled_ns.is_some() { " with probes" } else { "" };
        add(
            "total",
            unit.show(self.total_ns),
            format!("{} in {kernels}{probes}{runs}", exact(self.total_ns)),
        );
        if let Some(all) = self.all_devices_ns {
            add("all devices", unit.show(all), format!("{}; the total merges them", exact(all)));
        }
        if !self.host.is_empty() {
            let time = self.host.iter().map(|group| group.duration_ns).sum();
            let calls = counted(self.host.iter().map(|group| group.count).sum(), "call");
            add("on the host", unit.show(time), format!("{calls}, outside the total"));
        }
        if let [at] = self.slowest(1)[..] {
            let op = &self.ops[at];
            add("slowest kernel", percent(op.share), format!("id {}, {}", op.id, own_name(&op.name)));
        }
        let macs = sum(&|op| op.macs as f64);
        // The kernels of a very short run would be charged with their probes.
        let whole = self.unprofiled_ns.map_or(self.total_ns, |plain| plain.min(self.total_ns));
        if macs > 0.0 && whole > 0.0 && unit == Unit::Nanoseconds {
            add("rate", mac_rate(macs / whole), format!("{} MACs in {}", show_count(macs), unit.show(whole)));
        }
        let [compute, memory] = [Bound::Compute, Bound::Memory].map(|bound| {
            sum(&|op| {
                if op.roofline.is_some_and(|it| it.bound == Some(bound)) { op.duration_ns } else { 0.0 }
            })
        });
        if compute + memory > 0.0 {
            add("compute-bound", of_total(compute), format!("{} is memory-bound", of_total(memory)));
        }
        let on_cores = sum(&|op| op.cores.as_deref().map_or(0.0, Balance::lost_ns));
        // A collective counts as its mean, so its spread is no part of the total.
        let on_devices = sum(&|op| op.devices.as_ref().map_or(0.0, |load| op.duration_ns - load.mean_ns));
        for (title, lost) in [("uneven cores", on_cores), ("uneven devices", on_devices)] {
            if lost > 0.0 {
                add(title, of_total(lost), format!("an even load would save {}", unit.show(lost)));
            }
        }

        let compute = self.roofs.compute.iter().map(|roof| format!("{} {}", roof.name, mac_rate(roof.gmacs)));
        let memory = self.roofs.memory.iter().map(|roof| format!("{} {}", roof.name, byte_rate(roof.gbs)));
        let roofs: Vec<String> = compute.chain(memory).collect();
        if !roofs.is_empty() {
            add("roofs", String::new(), format!("{} ({})", roofs.join(", "), self.roofs.origin));
        }
        if !self.signposts.is_empty() {
            let mut names: Vec<&str> =
                self.signposts.iter().take(MOST_SIGNPOSTS).map(|it| &*it.name).collect();
            names.extend((self.signposts.len() > MOST_SIGNPOSTS).then_some("…"));
            add("signposts", String::new(), names.join(", "));
        }
        figures
    }

    /// All that is known of the kernel at `position`, as titles and texts.
    pub(in crate::profile) fn facts(&self, position: usize) -> Vec<(String, String)> {
        let (op, unit, mut facts) = (&self.ops[position], self.unit, Vec::new());
        let mut add = |title: &str, text: String| {
            if !text.is_empty() {
                facts.push((title.to_owned(), text));
            }
        };
        add(
            duration_heading(unit),
            format!("{}, {} of the total", unit.show(op.duration_ns), percent(op.share)),
        );
        add("operator", format!("{} (id {})", op.operators(), op.id));
        add("schedule", op.schedule.clone());
        let passed = self.signposts.partition_point(|signpost| signpost.position <= position);
        add("after", self.signposts[..passed].last().map(|it| it.name.clone()).unwrap_or_default());
        if op.gap_ns > 0.0 {
            add("gap before", unit.show(op.gap_ns));
        }
        add("inputs", op.inputs.join("\n"));
        add("outputs", op.outputs.join("\n"));
        let work = [
            ("MACs", op.macs, op.roofline.map(|it| (it.gmacs, it.roof_gmacs)), mac_rate as fn(_) -> _),
            ("bytes", op.bytes, op.roofline.map(|it| (it.gbs, it.roof_gbs)), byte_rate),
        ];
        for (title, amount, rates, show) in work.into_iter().filter(|(_, amount, ..)| *amount > 0) {
            let rates = match rates {
                Some((rate, Some(roof))) if roof > 0.0 => format!(", {} of {}", show(rate), show(roof)),
                Some((rate, _)) => format!(", {}", show(rate)),
                None => String::new(),
            };
            add(title, show_count(amount as f64) + &rates);
        }
        if let Some((bound, share)) = op.roofline.and_then(|it| it.bound.zip(it.of_roof)) {
            add("bound by", format!("{}, at {} of the nearest roof", bound.name(), percent(share)));
        }
        if op.cores.is_none() && op.core_count > 0 {
            add("cores", op.core_count.to_string());
        }
        for (title, load) in [("cores", &op.cores), ("devices", &op.devices)] {
            let Some(load) = load else { continue };
            let [min, mean, max] = [load.min_ns, load.mean_ns, load.max_ns].map(|value| unit.show(value));
            add(title, format!("{}: min {min}, mean {mean}, max {max}", load.count));
            add("waiting", format!("{} each, on average", unit.show(load.waiting_ns)));
            let cause = load.cause.as_ref().map(|cause| format!(" ({cause})")).unwrap_or_default();
            add("imbalance", percent(load.imbalance) + &cause);
            add("slowest", load.slowest.clone().unwrap_or_default());
        }
        for part in &op.parts {
            add(&part.name, unit.show(part.duration_ns));
        }
        if own_name(&op.name) != op.name {
            add("full name", op.name.replace(';', ";\n"));
        }
        facts
    }
}

fn mac_rate(gmacs: f64) -> String {
    if gmacs < 1e4 { format!("{gmacs:.1} GMAC/s") } else { format!("{:.1} TMAC/s", gmacs / 1e3) }
}

fn byte_rate(gbs: f64) -> String {
    format!("{gbs:.1} GB/s")
}
