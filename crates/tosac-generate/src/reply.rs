//! One reply, as an iterator over its text.

use std::sync::Arc;
use std::time::{Duration, Instant};

use crate::generator::Shared;
use crate::sample::Sampler;
use crate::text::Stream;
use crate::{Error, Result};

/// How a reply's tokens are chosen. The default takes the likeliest until the model ends the reply.
#[derive(Clone, Debug)]
pub struct Settings {
    pub max_tokens: Option<usize>,
    /// Logits are divided by it. At 0 nothing is drawn, and the settings below have no effect.
    pub temperature: f64,
    /// Draws only from this many of the likeliest tokens.
    pub top_k: Option<usize>,
    /// Of those, draws only from the fewest whose chances reach this sum.
    pub top_p: f64,
    /// The default is a new one for each reply.
    pub seed: Option<u64>,
}

impl Default for Settings {
    fn default() -> Self {
        Self { max_tokens: None, temperature: 0.0, top_k: None, top_p: 1.0, seed: None }
    }
}

/// Why a reply ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stop {
    EndToken,
    MaxTokens,
    ContextFull,
}

impl Stop {
    pub fn name(self) -> &'static str {
        match self {
            Self::EndToken => "end_token",
            Self::MaxTokens => "max_tokens",
            Self::ContextFull => "context_full",
        }
    }
}

/// Where a reply's time has gone so far.
#[derive(Clone, Copy, Debug, Default)]
pub struct Timing {
    /// Compiling graphs that no earlier reply needed.
    pub compiling: Duration,
    /// Reading the prompt and choosing the first token, and the tokens that were not in the cache.
    pub reading: (Duration, usize),
    /// Choosing the later tokens, an end token included, and their number.
    pub writing: (Duration, usize),
}

/// Yields the text in pieces of whole characters. Nothing follows an error.
pub struct Reply {
    shared: Arc<Shared>,
    /// The prompt, and the reply so far.
    tokens: Vec<u32>,
    prompt_length: usize,
    max_tokens: usize,
    seed: u64,
    sampler: Sampler,
    /// `None` once all is said.
    stream: Option<Stream>,
    stop: Option<Stop>,
    timing: Timing,
}

impl Reply {
    /// The text of a new message does not depend on the tokens before it.
    pub(crate) fn new(
        shared: Arc<Shared>,
        prompt: Vec<u32>,
        is_message: bool,
        settings: &Settings,
    ) -> Result<Self> {
        // A seed of 32 bits survives any reader of JSON.
        let seed = settings.seed.unwrap_or_else(|| fastrand::u32(..).into());
        let (sampler, max_tokens) =
            (Sampler::new(settings, seed)?, settings.max_tokens.unwrap_or(usize::MAX));
        let start = Instant::now();
        shared.decoder().prepare(&prompt, max_tokens.saturating_sub(1))?;
        let timing = Timing { compiling: start.elapsed(), ..Timing::default() };
        let (stream, prompt_length) =
            (Some(Stream::after(if is_message { &[] } else { &prompt })), prompt.len());
        Ok(Self {
            shared,
            tokens: prompt,
            prompt_length,
            max_tokens,
            seed,
            sampler,
            stream,
            stop: None,
            timing,
        })
    }

    pub fn prompt_tokens(&self) -> &[u32] {
        &self.tokens[..self.prompt_length]
    }

    /// The reply so far, without an end token.
    pub fn tokens(&self) -> &[u32] {
        &self.tokens[self.prompt_length..]
    }

    pub fn seed(&self) -> u64 {
        self.seed
    }

    pub fn stop(&self) -> Option<Stop> {
        self.stop
    }

    pub fn timing(&self) -> Timing {
        self.timing
    }

    /// The next token, or why there is none.
    fn advance(&mut self) -> Result<Result<u32, Stop>> {
        if self.tokens().len() >= self.max_tokens {
            return Ok(Err(Stop::MaxTokens));
        }
        if self.tokens.len() >= self.shared.context {
            return Ok(Err(Stop::ContextFull));
        }
        let (mut decoder, start) = (self.shared.decoder(), Instant::now());
        let (phase, count) = match self.tokens.len() - self.prompt_length {
            0 => (&mut self.timing.reading, self.tokens.len() - decoder.reusable(&self.tokens)),
            _ => (&mut self.timing.writing, 1),
        };
        let token = self.sampler.choose(decoder.logits(&self.tokens)?).ok_or_else(|| {
            Error::in_file(
                &self.shared.folder,
                format!("the logits after {} tokens are not finite", self.tokens.len()),
            )
        })?;
        *phase = (phase.0 + start.elapsed(), phase.1 + count);
        if self.shared.end_tokens.contains(&token) {
            return Ok(Err(Stop::EndToken));
        }
        self.tokens.push(token);
        Ok(Ok(token))
    }

    fn piece(&mut self, mut stream: Stream) -> Result<Option<String>> {
        loop {
            match self.advance()? {
                Ok(token) => {
                    if let Some(text) = stream.push(&self.shared.tokenizer, token)? {
                        self.stream = Some(stream);
                        return Ok(Some(text));
                    }
                }
                Err(stop) => {
                    self.stop = Some(stop);
                    return Ok(Some(stream.rest(&self.shared.tokenizer)?).filter(|text| !text.is_empty()));
                }
            }
        }
    }
}

impl Iterator for Reply {
    type Item = Result<String>;

    fn next(&mut self) -> Option<Result<String>> {
        let stream = self.stream.take()?;
        self.piece(stream).transpose()
    }
}
