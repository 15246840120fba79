//! `tosac generate`: text from a language model, for one prompt or as a chat.

use std::io::{self, BufRead, IsTerminal, Write};
use std::path::PathBuf;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use serde_json::json;
use tosac::{Backend, Options};
use tosac_generate::{Generator, Message, Prompt, Settings, Stop};

use crate::exit::{self, Outcome};
use crate::model::{BackendName, target_names};
use crate::numbers::finite;
use crate::output;

#[derive(clap::Args)]
pub struct Arguments {
    /// A language model, as ONNX Runtime GenAI's model builder writes it
    folder: PathBuf,
    /// What to answer. Without it, each line of stdin is a turn of a chat
    #[arg(long, value_name = "TEXT", allow_hyphen_values = true)]
    prompt: Option<String>,
    /// A system message to start with
    #[arg(long, value_name = "TEXT", allow_hyphen_values = true)]
    system: Option<String>,
    /// Continue the prompt as it stands, without the chat template
    #[arg(long, requires = "prompt", conflicts_with = "system")]
    raw: bool,
    /// The most tokens in a reply [default: until the model ends it]
    #[arg(long, value_name = "N")]
    max_tokens: Option<usize>,
    /// The most tokens in prompts and replies together [default: the model's own]
    #[arg(long, value_name = "N")]
    context: Option<usize>,
    /// Print the text, its tokens and the rates as JSON, one line for each reply
    #[arg(long)]
    json: bool,
    /// Draw tokens at random, with the logits divided by this. At 0 the likeliest is taken
    #[arg(long, value_name = "T", default_value = "0", value_parser = temperature, help_heading = "Sampling")]
    temperature: f64,
    /// Draw only from this many of the likeliest tokens
    #[arg(long, value_name = "K", value_parser = clap::value_parser!(u32).range(1..), help_heading = "Sampling")]
    top_k: Option<u32>,
    /// Of those, draw only from the fewest whose chances reach this sum
    #[arg(long, value_name = "P", value_parser = chance, help_heading = "Sampling")]
    top_p: Option<f64>,
    /// The same seed gives the same text on every machine [default: a new one]
    #[arg(long, value_name = "N", help_heading = "Sampling")]
    seed: Option<u64>,
    /// The most threads to run on
    #[arg(long, default_value_t = 1, help_heading = "Compiling")]
    #[arg(value_parser = clap::value_parser!(u16).range(1..=Options::MAX_THREADS as i64))]
    threads: u16,
    /// What to compile for [default: host]
    #[arg(long, value_parser = target_names(), help_heading = "Compiling")]
    target: Option<String>,
    /// What writes the machine code [default: native where it exists]
    #[arg(long, value_enum, help_heading = "Compiling")]
    backend: Option<BackendName>,
}

fn temperature(text: &str) -> Result<f64, &'static str> {
    finite(text).ok().filter(|&value| value >= 0.0).ok_or("expected a number, 0 or more")
}

fn chance(text: &str) -> Result<f64, &'static str> {
    finite(text).ok().filter(|&value| value > 0.0 && value <= 1.0).ok_or("expected more than 0 and at most 1")
}

pub fn run(arguments: Arguments) -> Result<Outcome> {
    let Arguments { max_tokens, temperature, top_k, top_p, seed, .. } = arguments;
    if temperature == 0.0 && (top_k.is_some() || top_p.is_some()) {
        output::note("--top-k and --top-p have no effect without a --temperature");
    }
    let (top_k, top_p) = (top_k.map(|count| count as usize), top_p.unwrap_or(1.0));
    let settings = Settings { max_tokens, temperature, top_k, top_p, seed };
    let options =
        arguments.target.iter().fold(Options::new().threads(arguments.threads.into()), Options::target);
    let options = arguments.backend.into_iter().map(Backend::from).fold(options, Options::backend);

    let start = Instant::now();
    let generator = Generator::load(&arguments.folder, &options, arguments.context)?;
    let mut speaker =
        Speaker { generator: &generator, settings, json: arguments.json, loading: start.elapsed() };
    let mut messages: Vec<_> = arguments.system.iter().map(|text| Message::new("system", text)).collect();
    match arguments.prompt {
        Some(text) if arguments.raw || (messages.is_empty() && !generator.has_chat_template()) => {
            speaker.answer(Prompt::Text(&text))?;
        }
        Some(text) => {
            messages.push(Message::new("user", text));
            speaker.answer(Prompt::Chat(&messages))?;
        }
        None if generator.has_chat_template() => chat(&mut speaker, messages)?,
        None => {
            let folder = arguments.folder.display();
            return Err(exit::usage(format!("{folder} has no chat template; give a --prompt to continue")));
        }
    }
    Ok(Outcome::Success)
}

/// Answers each line of stdin, until that ends or the context is full.
fn chat(speaker: &mut Speaker, mut messages: Vec<Message>) -> Result<()> {
    let (is_typed, mut lines) = (io::stdin().is_terminal(), io::stdin().lock().lines());
    loop {
        if is_typed {
            let _ = write!(io::stderr(), "> ");
        }
        let Some(line) = lines.next().transpose().context("cannot read stdin")? else {
            if is_typed {
                let _ = writeln!(io::stderr());
            }
            return Ok(());
        };
        let line = line.trim_start_matches('\u{FEFF}');
        if line.trim().is_empty() {
            continue;
        }
        messages.push(Message::new("user", line));
        match speaker.answer(Prompt::Chat(&messages))? {
            (_, Some(Stop::ContextFull)) => return Ok(()),
            (text, _) => messages.push(Message::new("assistant", text)),
        }
    }
}

struct Speaker<'a> {
    generator: &'a Generator,
    settings: Settings,
    json: bool,
    /// The time of loading, until a reply has reported it.
    loading: Duration,
}

impl Speaker<'_> {
    /// Prints a reply, and gives its text.
    fn answer(&mut self, prompt: Prompt) -> Result<(String, Option<Stop>)> {
        let (mut reply, mut text) = (self.generator.reply(prompt, &self.settings)?, String::new());
        let is_terminal = io::stdout().is_terminal();
        for piece in &mut reply {
            let piece = piece?;
            if !self.json {
                output::write(if is_terminal { for_terminal(&piece) } else { piece.clone() }.as_bytes())?;
            }
            text += &piece;
        }
        if self.json {
            let timing = reply.timing();
            let rate =
                |(time, count): (Duration, usize)| (count > 0).then(|| count as f64 / time.as_secs_f64());
            output::print(json!({
                "text": text,
                "tokens": reply.tokens(),
                "prompt_tokens": reply.prompt_tokens(),
                "prompt_tokens_read": timing.reading.1,
                "stop": reply.stop().map(Stop::name),
                "seed": (self.settings.temperature > 0.0).then(|| reply.seed()),
                "load_s": (std::mem::take(&mut self.loading) + timing.compiling).as_secs_f64(),
                "prompt_tokens_per_s": rate(timing.reading),
                "tokens_per_s": rate(timing.writing),
            }))?;
        } else if !text.ends_with('\n') {
            output::write(b"\n")?;
        }
        if reply.stop() == Some(Stop::ContextFull) {
            output::note(format!("the context of {} tokens is full", self.generator.context()));
        }
        Ok((text, reply.stop()))
    }
}

/// A model's text must not command the terminal.
fn for_terminal(text: &str) -> String {
    let shown =
        |it: char| if matches!(it, '\n' | '\t') { it.into() } else { output::printable(&it.to_string()) };
    text.chars().map(shown).collect()
}
