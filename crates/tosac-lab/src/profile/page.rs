//! A profile as one HTML page that needs no other file.

use std::io::Write;

use anyhow::{Result, ensure};
use serde::Serialize;

use super::compare::Comparison;
use super::model::{Op, Profile, Signpost};
use super::shown::{self, Figure, Sheet};
use super::{Roofs, Slice, Unit};

/// Browsers stall on pages with more kernels than this.
const MOST_KERNELS: usize = 50_000;

const SCRIPTS: [&str; 5] = [
    include_str!("page/common.js"),
    include_str!("page/timeline.js"),
    include_str!("page/roofline.js"),
    include_str!("page/tables.js"),
    include_str!("page/main.js"),
];

/// Figures reach the page as the command prints them. The numbers beside them are for drawing and sorting.
#[derive(Serialize)]
struct Data<'a> {
    name: &'a str,
    setting: String,
    notes: Vec<String>,
    figures: Vec<Figure>,
    sheets: Vec<Sheet>,
    unit: Unit,
    roofs: &'a Roofs,
    lanes: &'a [String],
    signposts: &'a [Signpost],
    kernels: Vec<Kernel<'a>>,
    comparison: Option<Changes<'a>>,
}

#[derive(Serialize)]
struct Changes<'a> {
    baseline: &'a str,
    figures: Vec<Figure>,
    sheets: Vec<Sheet>,
}

#[derive(Serialize)]
struct Kernel<'a> {
    layer: &'a str,
    operator: &'a str,
    duration: f64,
    gap: f64,
    share: f64,
    slices: &'a [Slice],
    /// Its place on the roofline plot: MACs for each byte, and GMAC/s.
    point: Option<[f64; 2]>,
    facts: Vec<(String, String)>,
}

impl<'a> Data<'a> {
    fn new(profile: &'a Profile, comparison: Option<&'a Comparison>) -> Self {
        let kernel = |(position, op): (usize, &'a Op)| Kernel {
            layer: shown::own_name(&op.name),
            operator: &op.operator,
            duration: op.duration_ns,
            gap: op.gap_ns,
            share: op.share,
            slices: &op.slices,
            point: (op.roofline.filter(|_| op.macs > 0 && op.bytes > 0))
                .map(|roofline| [op.macs as f64 / op.bytes as f64, roofline.gmacs]),
            facts: profile.facts(position),
        };
        Data {
            name: &profile.name,
            setting: profile.setting(),
            notes: profile
                .notes
                .iter()
                .cloned()
                .chain(comparison.into_iter().flat_map(Comparison::notes))
                .collect(),
            figures: profile.figures(),
            sheets: profile.sheets(None),
            unit: profile.unit,
            roofs: &profile.roofs,
            lanes: &profile.lanes,
            signposts: &profile.signposts,
            kernels: profile.ops.iter().enumerate().map(kernel).collect(),
            comparison: comparison.map(|it| Changes {
                baseline: &it.baseline,
                figures: it.figures(),
                sheets: it.sheets(None),
            }),
        }
    }
}

/// Writes the page. Names from the model reach it only as JSON, and its script shows them only as text.
pub fn write_page(profile: &Profile, comparison: Option<&Comparison>, mut out: impl Write) -> Result<()> {
    ensure!(
        profile.ops.len() <= MOST_KERNELS,
        "{} kernels are too many for a page (at most {MOST_KERNELS}); choose a part with --start-signpost or \
         --id-range, or use --trace",
        profile.ops.len(),
    );
    let data = serde_json::to_string(&Data::new(profile, comparison))?.replace('<', "\\u003c");
    // The data goes in last, so that nothing in it is taken for a placeholder.
    let page = include_str!("page/page.html")
        .replacen("/*style*/", include_str!("page/page.css"), 1)
        .replacen("/*script*/", &SCRIPTS.concat(), 1)
        .replacen("/*data*/", &data, 1);
    out.write_all(page.as_bytes())?;
    Ok(out.flush()?)
}
