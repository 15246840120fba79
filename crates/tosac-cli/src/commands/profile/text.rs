//! A profile, or a comparison of two, as tables for the terminal.

use tosac_lab::profile::{Balance, Comparison, Group, Op, Pair, Part, Profile, Unit, show_count};

use crate::lab::{duration_heading, shortened};
use crate::output::printable;
use crate::table::{Table, thousands};

const NAME_WIDTH: usize = 36;
const SHAPES_WIDTH: usize = 72;
/// How many uneven kernels, host operators and signposts are listed.
const MOST_LISTED: usize = 10;

/// Rows under headings, without the columns that no row fills.
fn table<const N: usize>(headings: [&str; N], rows: impl IntoIterator<Item = [String; N]>) -> String {
    let rows: Vec<[String; N]> = rows.into_iter().collect();
    let filled: Vec<usize> =
        (0..N).filter(|&column| rows.iter().any(|row| !row[column].is_empty())).collect();
    let mut table = Table::new(filled.iter().map(|&column| headings[column]));
    for row in &rows {
        table.row(filled.iter().map(|&column| &row[column]));
    }
    if rows.is_empty() { String::new() } else { table.to_string() }
}

fn percent(fraction: f64) -> String {
    format!("{:.1} %", 100.0 * fraction)
}

fn count(value: u64) -> String {
    if value == 0 { String::new() } else { show_count(value as f64) }
}

fn rate(value: Option<f64>) -> String {
    value.filter(|&rate| rate > 0.0).map(|rate| format!("{rate:.1}")).unwrap_or_default()
}

/// MACs for each instruction, packet or cycle.
fn per_count(op: &Op) -> String {
    if op.macs == 0 { String::new() } else { format!("{:.2}", op.macs as f64 / op.duration_ns.max(1.0)) }
}

/// Converters join the names of all that they fused with semicolons. The first is the layer's own.
fn own_name(name: &str) -> String {
    shortened(name.split(';').next().unwrap_or(name), NAME_WIDTH)
}

/// The layer's name, where it says more than the operator.
fn layer(name: &str, operator: &str) -> String {
    if name == operator { String::new() } else { own_name(name) }
}

fn joined(sections: impl IntoIterator<Item = String>) -> String {
    sections.into_iter().filter(|section| !section.is_empty()).collect::<Vec<_>>().join("\n")
}

pub fn profile(profile: &Profile, top: usize) -> String {
    let shown = profile.slowest(top);
    let cut = format!("The slowest {} of {} kernels; --top 0 lists all.\n", shown.len(), profile.ops.len());
    joined([
        printable(&format!("{} ({})", profile.name, profile.machine)) + "\n",
        kernels(profile, &shown) + if shown.len() < profile.ops.len() { &cut } else { "" },
        groups("operator", &profile.by_operator, profile.unit),
        groups("on the host", &profile.host[..profile.host.len().min(MOST_LISTED)], profile.unit),
        loops(profile, &shown),
        uneven(profile),
        summary(profile),
    ])
}

fn kernels(profile: &Profile, shown: &[&Op]) -> String {
    let unit = profile.unit;
    let has_several_cores = profile.ops.iter().any(|op| op.core_count > 1);
    let row = |op: &Op| {
        let bound = op.roofline.and_then(|roofline| roofline.bound.zip(roofline.of_roof));
        let shapes = format!("{} -> {}", op.inputs.join(" "), op.outputs.join(" "));
        [
            op.id.to_string(),
            shortened(&op.operators(), NAME_WIDTH),
            layer(&op.name, &op.operator),
            op.schedule.clone(),
            unit.show(op.duration_ns),
            percent(op.share),
            count(op.macs),
            count(op.bytes),
            if unit == Unit::Nanoseconds {
                rate(op.roofline.map(|roofline| roofline.gmacs))
            } else {
                per_count(op)
            },
            rate(op.roofline.map(|roofline| roofline.gbs)),
            bound
                .map(|(bound, share)| format!("{:3.0} % {}", 100.0 * share, bound.name()))
                .unwrap_or_default(),
            if has_several_cores { op.core_count.to_string() } else { String::new() },
            op.cores.as_ref().map(|load| percent(load.imbalance)).unwrap_or_default(),
            if op.inputs.is_empty() && op.outputs.is_empty() {
                String::new()
            } else {
                shortened(&shapes, SHAPES_WIDTH)
            },
        ]
    };
    let time = duration_heading(unit);
    let headings = [
        ">id",
        "operator",
        "layer",
        "schedule",
        &time,
        ">share",
        ">MACs",
        ">bytes",
        if unit == Unit::Nanoseconds { ">GMAC/s" } else { ">MACs each" },
        ">GB/s",
        "of roof",
        ">cores",
        ">imbalance",
        "shapes",
    ];
    table(headings, shown.iter().map(|op| row(op)))
}

fn groups(title: &str, groups: &[Group], unit: Unit) -> String {
    let row = |group: &Group| {
        [group.operator.clone(), group.count.to_string(), unit.show(group.duration_ns), percent(group.share)]
    };
    table([title, ">calls", &duration_heading(unit), ">share"], groups.iter().map(row))
}

/// The loops of the listed kernels, named as `compile --emit loops` prints them.
fn loops(profile: &Profile, shown: &[&Op]) -> String {
    let row = |op: &Op, part: &Part| {
        let share = percent(part.duration_ns / op.duration_ns.max(1.0));
        let (name, time) = (own_name(&op.name), profile.unit.show(part.duration_ns));
        [op.id.to_string(), name, op.schedule.clone(), part.name.clone(), thousands(part.count), time, share]
    };
    // The parts of tt-metal's operators are processors, which the page and the JSON show.
    let own = shown.iter().filter(|op| !op.schedule.is_empty());
    let headings =
        [">id", "layer", "schedule", "loop", ">entered", &duration_heading(profile.unit), ">of kernel"];
    table(headings, own.flat_map(|op| op.parts.iter().map(|part| row(op, part))))
}

fn uneven(profile: &Profile) -> String {
    let found = profile.uneven();
    let row = |(op, load): &(&Op, &Balance)| {
        let show = |value| profile.unit.show(value);
        [
            op.id.to_string(),
            own_name(&op.name),
            show(load.min_ns),
            show(load.mean_ns),
            show(load.max_ns),
            show(load.waiting_ns),
            percent(load.imbalance),
            load.slowest.clone().unwrap_or_default(),
            load.cause.clone().unwrap_or_default(),
        ]
    };
    let headings =
        [">id", "uneven load", ">min", ">mean", ">max", ">waiting", ">imbalance", "slowest", "cause"];
    let rest = found.len().checked_sub(MOST_LISTED + 1).map(|more| format!("and {} more\n", more + 1));
    table(headings, found.iter().take(MOST_LISTED).map(row)) + &rest.unwrap_or_default()
}

fn summary(profile: &Profile) -> String {
    let unit = profile.unit;
    let exact =
        |value: f64| format!("{} ({} {})", unit.show(value), thousands(value.round() as u64), unit.name());
    let mut lines = vec![("total", format!("{} in {} kernels", exact(profile.total_ns), profile.ops.len()))];
    if let Some(plain) = profile.unprofiled_ns {
        lines.push(("unprofiled", format!("{}; medians of {} runs", unit.show(plain), profile.runs)));
    }
    lines.extend(profile.all_devices_ns.map(|sum| ("all devices", exact(sum))));
    let compute = profile.roofs.compute.iter().map(|roof| format!("{} {:.0} GMAC/s", roof.name, roof.gmacs));
    let memory = profile.roofs.memory.iter().map(|roof| format!("{} {:.0} GB/s", roof.name, roof.gbs));
    let roofs: Vec<String> = compute.chain(memory).collect();
    if !roofs.is_empty() {
        lines.push(("roofs", format!("{} ({})", roofs.join(", "), profile.roofs.origin)));
    }
    if !profile.signposts.is_empty() {
        let mut names: Vec<&str> =
            profile.signposts.iter().take(MOST_LISTED).map(|it| it.name.as_str()).collect();
        names.extend((profile.signposts.len() > MOST_LISTED).then_some("…"));
        lines.push(("signposts", names.join(", ")));
    }
    lines.into_iter().map(|(title, text)| format!("{title:<12} {}\n", printable(&text))).collect()
}

pub fn comparison(comparison: &Comparison, top: usize) -> String {
    let unit = comparison.unit;
    let change =
        |change: Option<f64>| change.map_or("-".to_owned(), |change| format!("{:+.1} %", 100.0 * change));
    let side = |value: Option<f64>| value.map_or("-".to_owned(), |value| unit.show(value));
    let row = |pair: &Pair| {
        let (baseline, now) = (side(pair.baseline_ns), side(pair.duration_ns));
        let sign = if pair.difference_ns() > 0.0 { "+" } else { "" };
        let difference = format!("{sign}{}", unit.show(pair.difference_ns()));
        [
            pair.operator.clone(),
            layer(&pair.name, &pair.operator),
            baseline,
            now,
            difference,
            change(pair.change),
        ]
    };
    let headings = ["operator", "layer", ">baseline", ">this", ">difference", ">change"];
    let mut order: Vec<usize> = (0..comparison.ops.len()).collect();
    order.sort_by(|&a, &b| {
        comparison.ops[b].difference_ns().abs().total_cmp(&comparison.ops[a].difference_ns().abs())
    });
    order.truncate(top);
    order.sort_unstable();
    let cut =
        format!("The {} largest changes of {}; --top 0 lists all.\n", order.len(), comparison.ops.len());
    joined([
        table(headings, order.iter().map(|&index| row(&comparison.ops[index])))
            + if order.len() < comparison.ops.len() { &cut } else { "" },
        table(headings, comparison.by_operator.iter().map(row)),
        format!(
            "baseline  {:>9}  {}\nthis      {:>9}  {}\nchange    {:>9}\n",
            unit.show(comparison.baseline_ns),
            printable(&comparison.baseline),
            unit.show(comparison.total_ns),
            printable(&comparison.name),
            change(comparison.change),
        ),
    ])
}
