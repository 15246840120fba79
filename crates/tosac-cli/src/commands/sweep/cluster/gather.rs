//! Following a sweep until its results are in the database.

use std::time::Instant;

use anyhow::Result;
use indicatif::{ProgressBar, ProgressStyle};
use tosac_lab::cluster::{Cluster, Event, Progress, Source};
use tosac_lab::sweep::Spec;
use tosac_track::store::Store;

use super::HEADING;
use crate::commands::sweep::report::PROGRESS_INTERVAL;
use crate::output::{self, printable};

#[derive(clap::Args)]
#[command(next_help_heading = HEADING)]
pub struct Gathering {
    /// The workers' tracker as this machine reaches it [default: as they do]
    #[arg(long, value_name = "URL")]
    pub tracker: Option<String>,
    /// Leave the Job, its pods and their logs in the cluster
    #[arg(long)]
    pub keep: bool,
}

impl Gathering {
    pub fn gather(&self, cluster: &Cluster, store: &mut Store, spec: &Spec) -> Result<()> {
        let count = spec.cases.len();
        let bar = ProgressBar::new(count as u64);
        bar.set_style(ProgressStyle::with_template("{bar:24} {pos}/{len} cases, {wide_msg}")?);
        let (mut shown, mut last_line, mut done) = (Progress::default(), Instant::now(), 0);
        let source = self.tracker.as_deref().map_or(Source::AsSubmitted, Source::Tracker);
        let ending = cluster.follow(store, spec, source, |event| match event {
            Event::Remark(text) => bar.suspend(|| output::note(printable(&text))),
            Event::Progress(now) => {
                let shards = format!(
                    "{} of {} shards done, {} running",
                    now.shards_done, now.shards, now.shards_running
                );
                done = now.cases_done;
                let is_due = now.shards_done != shown.shards_done || last_line.elapsed() >= PROGRESS_INTERVAL;
                if bar.is_hidden() && now != shown && is_due {
                    output::note(format!("{done} of {count} cases, {shards}"));
                    (shown, last_line) = (now, Instant::now());
                }
                bar.set_position(done as u64);
                bar.set_message(shards);
            }
        });
        bar.finish_and_clear();
        match ending? {
            // The results exist somewhere, so the Job that says where must stay.
            Ok(()) if done < count => output::note(format!(
                "the Job finished, and {} results did not arrive; it is kept",
                count - done
            )),
            ending => {
                if let Err(reason) = ending {
                    let advice =
                        format!("run the same sweep again for the {} cases without a result", count - done);
                    output::note(printable(&format!("the Job failed: {reason}; {advice}")));
                }
                if !self.keep {
                    cluster.remove(&spec.sweep.id)?;
                }
            }
        }
        Ok(())
    }
}
