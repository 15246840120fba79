//! Tells subscribers of the alerts that they have not heard of, in one message each.

mod channel;
mod ledger;

use std::fs::File;

use anyhow::{Context, Result};
use jiff::Timestamp;

use crate::alerts::{self, Alert, Change, Direction};
use crate::commits::Repository;
use crate::config::{Config, Subscriber};
use crate::detect::{Analysis, reaches};
use crate::document::Document;
use crate::store::Store;
use crate::{report, web, words};
use channel::Channel;

/// A message describes this many alerts, the newest, and counts the rest.
const MAX_DESCRIBED: usize = 20;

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
    analyses: &[Analysis],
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
    let mut deliveries = Vec::new();
    for (subscriber, channel) in config.subscribers.iter().zip(channels) {
        let id = channel.id();
        let mut due = due(store, analyses, subscriber, &id)?;
        due.retain(|alert| options.since.is_none_or(|since| alert.date >= since));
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
fn due(store: &Store, analyses: &[Analysis], subscriber: &Subscriber, id: &str) -> Result<Vec<Alert>> {
    let is_large = |change: &Change| match change.direction {
        Direction::Regression => {
            subscriber.regression.is_finite() && reaches(change.percent, subscriber.regression)
        }
        Direction::Improvement => {
            subscriber.improvement.is_finite() && reaches(change.percent, subscriber.improvement)
        }
    };
    let acknowledgements = alerts::acknowledgements(store.db())?;
    let mut due = Vec::new();
    for analysis in analyses.iter().filter(|it| subscriber.machine.matches(&it.history.testbed.machine_name))
    {
        let alerts = analysis.alerts(&acknowledgements).into_iter();
        let wanted = alerts.filter_map(|alert| alert.narrowed(&subscriber.benchmark, is_large)).collect();
        due.extend(ledger::untold(store.db(), id, &analysis.history, wanted)?);
    }
    due.retain(|alert| alert.acknowledged.is_none());
    due.sort_by_key(|alert| std::cmp::Reverse(alert.date));
    Ok(due)
}

fn message(alerts: &[Alert], config: &Config) -> Document {
    let newest: String =
        alerts.first().map(|alert| alert.summary.chars().take(150).collect()).unwrap_or_default();
    let mut document = Document::new(match alerts.len() {
        1 => format!("Performance alert: {newest}"),
        count => format!("{count} performance alerts, the newest: {newest}"),
    });
    alerts.iter().take(MAX_DESCRIBED).for_each(|alert| report::describe(&mut document, alert, config));
    if alerts.len() > MAX_DESCRIBED {
        document.heading(format!("And {}", words::count(alerts.len() - MAX_DESCRIBED, "older alert")));
    }
    document
}
