//! `tosac track notify`.

use anyhow::Result;
use tosac_track::config::Subscriber;
use tosac_track::{Timestamp, notify, words};

use super::{Files, Opened, Scope, date};
use crate::exit::{Outcome, usage};
use crate::numbers::percent;
use crate::output::{self, printable};

#[derive(clap::Args)]
pub struct Arguments {
    /// Post the alerts as JSON to this address. Any of these three replaces the subscribers in the settings
    #[arg(long, value_name = "URL")]
    webhook: Vec<String>,
    /// Post a message to this Slack incoming webhook
    #[arg(long, value_name = "URL")]
    slack: Vec<String>,
    /// Send a mail to this address
    #[arg(long, value_name = "ADDRESS")]
    email: Vec<String>,
    /// The smallest regression worth a message to those addresses
    #[arg(long, value_name = "PERCENT", value_parser = percent, default_value = "0")]
    regression: f64,
    /// The smallest improvement; inf for none
    #[arg(long, value_name = "PERCENT", value_parser = percent, default_value = "0")]
    improvement: f64,
    /// The mail server: smtp://HOST:PORT or smtps://USER:PASSWORD@HOST
    #[arg(long, value_name = "URL", env = "TOSAC_SMTP", hide_env_values = true)]
    smtp: Option<String>,
    /// The sender of mail
    #[arg(long, value_name = "ADDRESS")]
    from: Option<String>,
    /// Leave out what was known before this date
    #[arg(long, value_name = "DATE", value_parser = date)]
    since: Option<Timestamp>,
    /// How often to try again after a failure that may pass
    #[arg(long, value_name = "N", default_value = "4")]
    retries: u32,
    /// Print the messages; send and record nothing
    #[arg(long)]
    dry_run: bool,
    #[command(flatten)]
    scope: Scope,
}

impl Arguments {
    fn subscribers(&self) -> Vec<Subscriber> {
        let blank = || Subscriber {
            regression: self.regression,
            improvement: self.improvement,
            ..Subscriber::default()
        };
        let webhooks = self.webhook.iter().map(|url| Subscriber { webhook: Some(url.clone()), ..blank() });
        let channels = self.slack.iter().map(|url| Subscriber { slack: Some(url.clone()), ..blank() });
        let people = self.email.iter().map(|address| Subscriber { email: Some(address.clone()), ..blank() });
        webhooks.chain(channels).chain(people).collect()
    }
}

pub fn run(files: &Files, arguments: Arguments) -> Result<Outcome> {
    let Opened { mut store, mut config, mut repository } = arguments.scope.open(files)?;
    let named = arguments.subscribers();
    if !named.is_empty() {
        config.subscribers = named;
    } else if config.subscribers.is_empty() {
        return Err(usage(
            "nobody to tell: pass --webhook, --slack or --email, or add a [[subscriber]] to the settings",
        ));
    }
    config.smtp.url = arguments.smtp.or(config.smtp.url);
    config.smtp.from = arguments.from.or(config.smtp.from);
    let options =
        notify::Options { since: arguments.since, retries: arguments.retries, dry_run: arguments.dry_run };
    let mut review = arguments.scope.review(&mut store, &config)?;
    let mut outcome = Outcome::Success;
    for delivery in notify::notify(&mut store, &mut review, &config, repository.as_mut(), options)? {
        let alerts = words::count(delivery.alerts, "alert");
        let state = match delivery.error {
            Some(error) => {
                outcome = Outcome::Finding;
                printable(&format!("failed to send {alerts}, which stay due: {error:#}"))
            }
            None if delivery.alerts == 0 => "nothing new".to_owned(),
            None if arguments.dry_run => format!("would send {alerts}\n\n{}", delivery.message.plain_text()),
            None => format!("sent {alerts}"),
        };
        output::print(format!("{}: {state}", delivery.subscriber))?;
    }
    Ok(outcome)
}
