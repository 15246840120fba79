//! The chat template, rendered as Hugging Face's `transformers` does.

use std::path::{Path, PathBuf};

use minijinja::syntax::SyntaxConfig;
use minijinja::{Environment, ErrorKind, Value};
use serde_json::Value as Json;

use crate::{Error, Result, folder};

/// The instructions that a template may run for each message. Real ones take a few hundred.
const FUEL_PER_MESSAGE: u64 = 100_000;

#[derive(Clone, Debug)]
pub struct Message {
    /// Usually `system`, `user` or `assistant`.
    pub role: String,
    pub content: String,
}

impl Message {
    pub fn new(role: impl Into<String>, content: impl Into<String>) -> Self {
        Self { role: role.into(), content: content.into() }
    }
}

pub struct Template {
    path: PathBuf,
    source: String,
    /// `bos_token` and the like, with their text.
    special_tokens: Vec<(String, String)>,
}

impl Template {
    /// From chat_template.jinja, or else from tokenizer_config.json. `None` if the folder has neither.
    pub fn read(folder: &Path) -> Result<Option<Self>> {
        let (own_file, config_file) =
            (folder.join("chat_template.jinja"), folder.join("tokenizer_config.json"));
        let config = folder::optional_text(&config_file)?;
        let config: Json = config.map_or(Ok(Json::Null), |json| folder::parse(&config_file, &json))?;
        let inside = match &config["chat_template"] {
            Json::Array(named) => named.iter().find(|it| it["name"] == "default").map(|it| &it["template"]),
            only => Some(only),
        };
        let (path, source) = match (folder::optional_text(&own_file)?, inside.and_then(Json::as_str)) {
            (Some(source), _) => (own_file, source),
            (None, Some(source)) => (config_file, source.to_owned()),
            (None, None) => return Ok(None),
        };
        let text = |(name, token): (&String, &Json)| {
            let text = token.as_str().or(token["content"].as_str()).filter(|_| name.ends_with("_token"))?;
            Some((name.clone(), text.to_owned()))
        };
        let special_tokens = config.as_object().into_iter().flatten().filter_map(text).collect();
        // Jinja in Python reads every line ending as a line feed.
        Ok(Some(Self {
            path,
            source: without_generation_blocks(&source.replace("\r\n", "\n")),
            special_tokens,
        }))
    }

    /// The messages, and the opening of the assistant's answer.
    pub fn render(&self, messages: &[Message]) -> Result<String> {
        let in_file = |error: minijinja::Error| Error::in_file(&self.path, error);
        let mut environment = Environment::new();
        environment.set_syntax(
            SyntaxConfig::builder().trim_blocks(true).lstrip_blocks(true).build().map_err(in_file)?,
        );
        environment.set_fuel(Some(FUEL_PER_MESSAGE * (10 + messages.len() as u64)));
        environment.set_unknown_method_callback(minijinja_contrib::pycompat::unknown_method_callback);
        environment.add_function("raise_exception", |message: String| Err::<Value, _>(refusal(message)));
        environment.add_function("strftime_now", |format: &str| {
            jiff::fmt::strtime::format(format, &jiff::ZonedDateTime::now()).map_err(refusal)
        });
        for (name, text) in &self.special_tokens {
            environment.add_global(name.clone(), text.as_str());
        }
        let message = |it: &Message| Value::from_pairs([("role", &it.role), ("content", &it.content)]);
        let variables = Value::from_pairs([
            ("messages", messages.iter().map(message).collect()),
            ("add_generation_prompt", Value::from(true)),
            ("tools", Value::from(())),
            ("documents", Value::from(())),
        ]);
        environment.render_named_str("template", &self.source, variables).map_err(in_file)
    }
}

fn refusal(reason: impl ToString) -> minijinja::Error {
    minijinja::Error::new(ErrorKind::InvalidOperation, reason.to_string())
}

/// `transformers` adds a block that marks the assistant's text for training, and otherwise just renders it.
fn without_generation_blocks(source: &str) -> String {
    let plain = |part: &str| match part.split_once("%}").map(|(tag, _)| tag.trim_matches([' ', '-', '+'])) {
        Some("generation") => part.replacen("generation", "if true", 1),
        Some("endgeneration") => part.replacen("endgeneration", "endif", 1),
        _ => part.to_owned(),
    };
    source.split("{%").map(plain).collect::<Vec<_>>().join("{%")
}
