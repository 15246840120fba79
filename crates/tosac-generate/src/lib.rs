//! Generates text with a language model, from a folder as ONNX Runtime GenAI's model builder writes it.
//!
//! It owns the tokenizer, the chat template, the key-value cache and sampling. It knows no architecture: the ONNX
//! file is compiled like any other, once for a chunk of the prompt and once for a single token.
//!
//! ```no_run
//! use tosac_generate::{Generator, Message, Prompt, Settings};
//!
//! let generator = Generator::load("smol".as_ref(), &tosac::Options::new(), None)?;
//! let messages = [Message::new("user", "Why is the sky blue?")];
//! for piece in generator.reply(Prompt::Chat(&messages), &Settings::default())? {
//!     print!("{}", piece?);
//! }
//! # Ok::<(), tosac_generate::Error>(())
//! ```

mod cache;
mod config;
mod decoder;
mod folder;
mod generator;
mod graph;
mod reply;
mod sample;
mod template;
mod text;

use std::fmt::Display;
use std::path::Path;

pub use generator::{Generator, Prompt};
pub use reply::{Reply, Settings, Stop, Timing};
pub use template::Message;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// A file could not be read, or the system refused memory.
    #[error("{0}")]
    Io(String),
    /// A file of the folder is damaged, or asks for something that is missing here.
    #[error("{0}")]
    Folder(String),
    /// The prompt or the settings cannot be used.
    #[error("{0}")]
    Input(String),
    #[error(transparent)]
    Model(#[from] tosac::Error),
}

impl Error {
    fn in_file(path: &Path, fault: impl Display) -> Self {
        Self::Folder(format!("{}: {fault}", path.display()))
    }
}

pub type Result<T, E = Error> = std::result::Result<T, E>;
