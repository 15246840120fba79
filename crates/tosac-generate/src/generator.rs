//! A loaded folder.

use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::{panic, thread};

use tosac::Options;

use crate::config::Config;
use crate::decoder::Decoder;
use crate::graph::File;
use crate::template::Template;
use crate::text::Tokenizer;
use crate::{Error, Message, Reply, Result, Settings};

/// What a reply follows.
#[derive(Clone, Copy)]
pub enum Prompt<'a> {
    /// Text that is continued as it stands.
    Text(&'a str),
    /// A conversation, which the chat template turns into text.
    Chat(&'a [Message]),
    Tokens(&'a [u32]),
}

pub(crate) struct Shared {
    pub folder: PathBuf,
    pub tokenizer: Tokenizer,
    pub end_tokens: Vec<u32>,
    pub context: usize,
    template: Option<Template>,
    decoder: Mutex<Decoder>,
}

impl Shared {
    pub fn decoder(&self) -> MutexGuard<'_, Decoder> {
        self.decoder.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// A language model with one cache. A prompt that starts with the tokens of the last reply reads only what is new.
pub struct Generator(Arc<Shared>);

impl Generator {
    /// Reads and compiles a folder. `context` allows fewer tokens than the model does.
    pub fn load(folder: &Path, options: &Options, context: Option<usize>) -> Result<Self> {
        let config = Config::read(folder)?;
        let (most, context) = (config.context_length, context.unwrap_or(config.context_length));
        if !(2..=most).contains(&context) {
            return Err(Error::Input(format!("the context is {context} tokens; expected 2 to {most}")));
        }
        let template = Template::read(folder)?;
        let (tokenizer, decoder) = thread::scope(|scope| {
            let reading = thread::Builder::new().spawn_scoped(scope, || Tokenizer::read(folder));
            let file = File::open(folder.join(&config.decoder.filename), &config, options, context);
            let mut decoder = file.and_then(Decoder::new)?;
            // Most prompts will need it, and until the tokenizer is ready there is nothing else to do.
            if reading.as_ref().is_ok_and(|thread| !thread.is_finished()) {
                decoder.prepare_first_chunk()?;
            }
            let tokenizer = match reading {
                Ok(thread) => thread.join().unwrap_or_else(|cause| panic::resume_unwind(cause)),
                Err(_) => Tokenizer::read(folder),
            };
            Ok::<_, Error>((tokenizer?, decoder))
        })?;
        let (folder, end_tokens, context) = (folder.to_owned(), config.end_tokens(), decoder.context());
        Ok(Self(Arc::new(Shared {
            folder,
            tokenizer,
            end_tokens,
            context,
            template,
            decoder: decoder.into(),
        })))
    }

    /// The most tokens that a prompt and its reply may have together.
    pub fn context(&self) -> usize {
        self.0.context
    }

    pub fn has_chat_template(&self) -> bool {
        self.0.template.is_some()
    }

    pub fn encode(&self, prompt: Prompt) -> Result<Vec<u32>> {
        match (prompt, &self.0.template) {
            (Prompt::Tokens(tokens), _) => Ok(tokens.to_vec()),
            (Prompt::Text(text), _) => self.0.tokenizer.encode(text, true),
            (Prompt::Chat(messages), Some(template)) => {
                self.0.tokenizer.encode(&template.render(messages)?, false)
            }
            (Prompt::Chat(_), None) => Err(Error::in_file(
                &self.0.folder,
                "there is no chat template, so the model can only continue a text",
            )),
        }
    }

    /// Compiles what the reply will need. The iterator then reads the prompt and writes the reply.
    pub fn reply(&self, prompt: Prompt, settings: &Settings) -> Result<Reply> {
        Reply::new(Arc::clone(&self.0), self.encode(prompt)?, matches!(prompt, Prompt::Chat(_)), settings)
    }

    /// The logits of the token that follows the prompt.
    pub fn logits(&self, prompt: Prompt) -> Result<Vec<f32>> {
        let tokens = self.encode(prompt)?;
        Ok(self.0.decoder().logits(&tokens)?.to_vec())
    }
}
