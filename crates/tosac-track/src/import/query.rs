//! The options of an upload, as its address spells them.

use anyhow::{Context, Result, anyhow};
use serde::Deserialize;

use super::{DateOrder, Options, parse_date};
use crate::store::Differing;
use crate::table::DecimalMark;
use crate::text::Encoding;

#[derive(Deserialize)]
#[serde(rename_all = "lowercase")]
enum Better {
    Higher,
    Lower,
}

/// Named after the flags of `track import`. Lists have commas between their items.
#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "kebab-case")]
pub struct Query {
    machine: Option<String>,
    cpu: Option<String>,
    target: Option<String>,
    commit: Option<String>,
    branch: Option<String>,
    date: Option<String>,
    unit: Option<String>,
    prefix: Option<String>,
    date_order: Option<DateOrder>,
    decimal: Option<DecimalMark>,
    encoding: Option<String>,
    better: Option<Better>,
    key: String,
    value: String,
    ignore: String,
    differing: Differing,
}

impl Query {
    /// `rest` supplies what an upload does not choose.
    pub fn options(self, rest: Options) -> Result<Options> {
        let Self {
            machine, cpu, target, commit, branch, unit, prefix, date_order, decimal, differing, ..
        } = self;
        let list = |text: &str| text.split(',').filter(|it| !it.is_empty()).map(str::to_owned).collect();
        let date =
            |text: String| parse_date(&text, date_order).map_err(|problem| anyhow!("{text:?} {problem}"));
        let encoding = |name: String| {
            Encoding::for_label_no_replacement(name.as_bytes())
                .with_context(|| format!("{name:?} is no encoding"))
        };
        Ok(Options {
            date: self.date.map(date).transpose()?,
            encoding: self.encoding.map(encoding).transpose()?,
            higher_is_better: self.better.map(|better| matches!(better, Better::Higher)),
            keys: list(&self.key),
            values: list(&self.value),
            ignored: list(&self.ignore),
            machine,
            cpu,
            target,
            commit,
            branch,
            unit,
            prefix,
            date_order,
            decimal,
            differing,
            ..rest
        })
    }
}
