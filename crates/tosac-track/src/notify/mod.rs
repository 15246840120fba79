//! Tells subscribers of the findings that they have not heard of, in one message each.

mod channel;
mod ledger;

use std::fs::File;

use anyhow::{Context, Result};
use jiff::Timestamp;

use crate::alerts::{Alert, Change, Direction};
use crate::commits::Repository;
use crate::config::{Config, Subscriber};
use crate::detect::reaches;
use crate::document::Document;
use crate::findings::{Finding, Review};
use crate::store::Store;
use crate::{report, web, words};
use channel::Channel;
use ledger::Told;

/// A message describes this many alerts, the newest, and counts the rest.
const MAX_DESCRIBED: usize = 20;
const MAX_ROWS: usize = 30;

#[derive(Clone, Copy, Debug, Default)]
pub struct Options {
    pub since: Option<Timestamp>,
    pub retries: u32,
    /// Neither sends nor records.
    pub dry_run: bool,
}

/// What became of one subscriber's message.
pub struct Delivery {
    pub subscriber: String,
    /// With none, nothing was sent.
    pub alerts: usize,
    pub message: Document,
    pub error: Option<anyhow::Error>,
}

/// Sends what is due. A subscriber who cannot be reached holds up no other, and gets it next time.
pub fn notify(
    store: &mut Store,
    review: &mut Review,
    config: &Config,
    mut repository: Option<&mut Repository>,
    options: Options,
) -> Result<Vec<Delivery>> {
    let channels: Vec<Channel> = (config.subscribers.iter().zip(1..))
        .map(|(subscriber, number)| {
            Channel::of(subscriber, &config.smtp).with_context(|| format!("subscriber {number}"))
        })
        .collect::<Result<_>>()?;
    let _turn = take_turn(store)?;
    review.refresh_handling(store.db())?;
    let mut deliveries = Vec::new();
    for (subscriber, channel) in config.subscribers.iter().zip(channels) {
        let id = channel.id();
        let mut due = due(review, subscriber, &Told::load(store.db(), &id)?, options.since);
        if let Some(repository) = &mut repository {
            due.iter_mut().take(MAX_DESCRIBED).for_each(|alert| repository.explain_alert(alert));
        }
        let message = message(&due, config);
        let mut error = None;
        if !due.is_empty() && !options.dry_run {
            let message_id = ledger::message_id(&id, &due);
            match web::with_retries(options.retries, || channel.send(&message_id, &message, &due)) {
                Ok(()) => store.write(|db| ledger::record(db, &id, &due))?,
                Err(failure) => error = Some(failure),
            }
        }
        deliveries.push(Delivery { subscriber: channel.label(), alerts: due.len(), message, error });
    }
    Ok(deliveries)
}

/// Two notifiers at once would both find an alert untold. A transaction would serialise them too,
/// but would hold up imports for as long as a server takes to answer.
fn take_turn(store: &Store) -> Result<Option<File>> {
    let Some(database) = store.db().path().filter(|path| !path.is_empty()) else { return Ok(None) };
    let path = format!("{database}-notify");
    let file = File::options().create(true).append(true).open(&path);
    file.and_then(|file| file.lock().map(|()| Some(file))).with_context(|| format!("cannot lock {path}"))
}

/// Newest first.
fn due(review: &Review, subscriber: &Subscriber, told: &Told, since: Option<Timestamp>) -> Vec<Alert> {
    let is_large = |change: &Change| match change.direction {
        Direction::Regression => {
            subscriber.regression.is_finite() && reaches(change.percent, subscriber.regression)
        }
        Direction::Improvement => {
            subscriber.improvement.is_finite() && reaches(change.percent, subscriber.improvement)
        }
    };
    let is_wanted = |finding: &Finding| {
        finding.is_open()
            && since.is_none_or(|since| finding.known >= since)
            && finding.concerns(&subscriber.benchmark)
            && finding.change().is_none_or(is_large)
    };
    let alerts = review.alerts().into_iter().rev();
    (alerts.filter(|alert| subscriber.machine.matches(&alert.testbed.machine_name)))
        .filter_map(|alert| {
            let run = alert.run;
            alert.narrowed(|finding| is_wanted(finding) && !told.covers(finding, run))
        })
        .collect()
}

fn message(alerts: &[Alert], config: &Config) -> Document {
    let newest: String =
        alerts.first().map(|alert| alert.summary.chars().take(150).collect()).unwrap_or_default();
    let mut document = Document::new(match alerts.len() {
        1 => format!("Performance alert: {newest}"),
        count => format!("{count} performance alerts, the newest: {newest}"),
    });
    alerts
        .iter()
        .take(MAX_DESCRIBED)
        .for_each(|alert| report::describe(&mut document, alert, config, MAX_ROWS));
    if alerts.len() > MAX_DESCRIBED {
        document.heading(format!("And {}", words::count(alerts.len() - MAX_DESCRIBED, "older alert")));
    }
    document
}
