//! Putting a report in running order, and keeping the part between two signposts.

use anyhow::{Result, anyhow};

use super::Options;
use super::rows::{Kind, OpsFile, Row};

/// Sorts by the host's clock, where that gives the running order.
pub(super) fn sort(file: &mut OpsFile, notes: &mut Vec<String>) {
    if file.has_replays {
        // A replayed operator carries the time at which its trace was captured.
        notes.push("the run replays traces, so rows stay in the file's order".to_owned());
        return;
    }
    let mut latest = None;
    for row in &mut file.rows {
        latest = row.host_start.or(latest);
        row.host_start = latest;
    }
    file.rows.sort_by(|a, b| a.host_start.unwrap_or(0.0).total_cmp(&b.host_start.unwrap_or(0.0)));
}

pub(super) fn between_signposts(rows: &mut Vec<Row>, options: &Options) -> Result<()> {
    if let Some(name) = &options.start_signpost {
        let start = find(rows, name, "")?;
        rows.drain(..=start);
    }
    if let Some(name) = &options.end_signpost {
        let place = if options.start_signpost.is_some() { " after the start" } else { "" };
        let end = find(rows, name, place)?;
        rows.truncate(end);
    }
    Ok(())
}

/// What the options keep, unless that is everything.
pub(super) fn describe(options: &Options) -> Option<String> {
    let lines = options.ids.as_ref().map(|ids| match (*ids.start(), *ids.end()) {
        (first, usize::MAX) => format!("from line {first}"),
        (0, last) => format!("up to line {last}"),
        (first, last) => format!("lines {first}-{last}"),
    });
    let after = options.start_signpost.as_ref().map(|name| format!("after {name:?}"));
    let before = options.end_signpost.as_ref().map(|name| format!("before {name:?}"));
    let limits: Vec<String> = [after, before, lines].into_iter().flatten().collect();
    (!limits.is_empty()).then(|| limits.join(", "))
}

fn find(rows: &[Row], name: &str, place: &str) -> Result<usize> {
    let signposts = || rows.iter().enumerate().filter(|(_, row)| row.kind == Kind::Signpost);
    let found = signposts()
        .find(|(_, row)| row.op.name == name)
        .or_else(|| signposts().find(|(_, row)| row.op.name.eq_ignore_ascii_case(name)));
    found.map(|(position, _)| position).ok_or_else(|| {
        let mut names: Vec<&str> = Vec::new();
        for (_, row) in signposts() {
            if names.len() < 100 && !names.contains(&row.op.name.as_str()) {
                names.push(&row.op.name);
            }
        }
        anyhow!("there is no signpost {name:?}{place}; the signposts{place} are {names:?}")
    })
}
