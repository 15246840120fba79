//! A profile as one HTML page that needs no other file.

use std::io::Write;

use anyhow::{Result, ensure};
use serde::Serialize;

use super::compare::Comparison;
use super::model::Profile;

/// Browsers stall on pages with more kernels than this.
const MOST_KERNELS: usize = 50_000;

const SCRIPTS: [&str; 5] = [
    include_str!("page/common.js"),
    include_str!("page/timeline.js"),
    include_str!("page/roofline.js"),
    include_str!("page/tables.js"),
    include_str!("page/main.js"),
];

#[derive(Serialize)]
struct Data<'a> {
    profile: &'a Profile,
    comparison: Option<&'a Comparison>,
}

/// Writes the page. Names from the model reach it only as JSON, and its script shows them only as text.
pub fn write_page(profile: &Profile, comparison: Option<&Comparison>, mut out: impl Write) -> Result<()> {
    ensure!(
        profile.ops.len() <= MOST_KERNELS,
        "{} kernels are too many for a page (at most {MOST_KERNELS}); choose a part with --start-signpost or \
         --id-range, or use --trace",
        profile.ops.len(),
    );
    let data = serde_json::to_string(&Data { profile, comparison })?.replace('<', "\\u003c");
    // The data goes in last, so that nothing in it is taken for a placeholder.
    let page = include_str!("page/page.html")
        .replacen("/*style*/", include_str!("page/page.css"), 1)
        .replacen("/*script*/", &SCRIPTS.concat(), 1)
        .replacen("/*data*/", &data, 1);
    out.write_all(page.as_bytes())?;
    Ok(out.flush()?)
}
