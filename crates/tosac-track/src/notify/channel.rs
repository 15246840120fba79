//! The ways to reach a subscriber.

use anyhow::{Context, Result, anyhow, bail, ensure};
use lettre::message::{Mailbox, MultiPart};
use lettre::{Message, SmtpTransport, Transport};
use serde_json::{Value, json};

use crate::alerts::Alert;
use crate::config::{Smtp, Subscriber, is_web_address};
use crate::digest;
use crate::document::{Document, one_line};
use crate::web::{self, SendError};

/// Slack refuses a section of more than 3,000 characters, and a message of more than 50 blocks.
const SLACK_SECTION_CHARACTERS: usize = 2900;

pub(super) enum Channel {
    Webhook(String),
    Slack(String),
    Mail { to: Mailbox, from: Mailbox, server: Box<SmtpTransport> },
}

/// `$NAME` stands for that environment variable, which keeps secrets out of the settings.
fn expand(setting: &str) -> Result<String> {
    match setting.strip_prefix('$') {
        Some(name) => std::env::var(name).with_context(|| format!("cannot read {setting}")),
        None => Ok(setting.to_owned()),
    }
}

fn web_address(setting: &str) -> Result<String> {
    let url = expand(setting)?;
    ensure!(is_web_address(&url), "a webhook's address must start with http:// or https://");
    Ok(url)
}

fn mailbox(setting: &str) -> Result<Mailbox> {
    let address = expand(setting)?;
    address.parse().map_err(|_| anyhow!("{address:?} is not a mail address"))
}

impl Channel {
    pub fn of(subscriber: &Subscriber, smtp: &Smtp) -> Result<Self> {
        Ok(match (&subscriber.webhook, &subscriber.slack, &subscriber.email) {
            (Some(url), _, _) => Self::Webhook(web_address(url)?),
            (_, Some(url), _) => Self::Slack(web_address(url)?),
            (_, _, Some(address)) => {
                let url = expand(
                    smtp.url.as_deref().context("mail needs a server: pass --smtp smtp://HOST:PORT")?,
                )?;
                let server = SmtpTransport::from_url(&url).map_err(|_| {
                    anyhow!("the mail server should be smtp://HOST:PORT or smtps://USER:PASSWORD@HOST")
                })?;
                let is_encrypted = url.starts_with("smtps:") || url.contains("tls=required");
                ensure!(
                    is_encrypted || !url.contains('@'),
                    "the mail password would travel unencrypted; use smtps:// or add ?tls=required"
                );
                Self::Mail {
                    to: mailbox(address)?,
                    from: mailbox(smtp.from.as_deref().unwrap_or("tosac@localhost"))?,
                    server: Box::new(server.timeout(Some(web::TIMEOUT)).build()),
                }
            }
            _ => bail!("a subscriber needs one of webhook, slack and email"),
        })
    }

    /// Stands for the subscriber in the database.
    pub fn id(&self) -> String {
        match self {
            Self::Webhook(url) => digest(format!("webhook {url}"), 32),
            Self::Slack(url) => digest(format!("slack {url}"), 32),
            Self::Mail { to, .. } => digest(format!("mail {}", to.email), 32),
        }
    }

    /// A name that is safe in logs: a webhook's path and user are its secret.
    pub fn label(&self) -> String {
        let host =
            |url: &str| url.parse::<ureq::http::Uri>().ok().and_then(|uri| Some(uri.host()?.to_owned()));
        match self {
            Self::Webhook(url) => format!("webhook at {}", host(url).unwrap_or_default()),
            Self::Slack(url) => format!("Slack at {}", host(url).unwrap_or_default()),
            Self::Mail { to, .. } => to.email.to_string(),
        }
    }

    pub fn send(&self, id: &str, document: &Document, alerts: &[Alert]) -> Result<(), SendError> {
        let post = |url: &str, body: Value| {
            web::post_json(url, &[("Idempotency-Key", id)], body.to_string().as_bytes())
        };
        match self {
            Self::Webhook(url) => post(url, json!({"id": id, "title": document.title, "alerts": alerts})),
            Self::Slack(url) => post(url, slack_message(document)),
            Self::Mail { to, from, server } => {
                let message = Message::builder()
                    .from(from.clone())
                    .to(to.clone())
                    .message_id(Some(format!("<{id}@{}>", from.email.domain())))
                    .subject(one_line(&document.title))
                    .multipart(MultiPart::alternative_plain_html(document.plain_text(), document.html()))
                    .map_err(|error| SendError::Final(error.into()))?;
                server.send(&message).map(drop).map_err(|error| match error.is_permanent() {
                    true => SendError::Final(anyhow!("{error}")),
                    false => SendError::Passing(anyhow!("{error}"), None),
                })
            }
        }
    }
}

/// Plain-text blocks, so that a benchmark's name can neither format, link nor mention anyone.
fn slack_message(document: &Document) -> Value {
    let escape = |text: &str| text.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;");
    let section = |text: &str| {
        let text: String = escape(text).chars().take(SLACK_SECTION_CHARACTERS).collect();
        json!({"type": "section", "text": {"type": "plain_text", "text": text, "emoji": false}})
    };
    let blocks: Vec<Value> = document.plain_text().split("\n\n").map(section).collect();
    json!({"text": escape(&one_line(&document.title)), "mrkdwn": false, "blocks": blocks})
}
