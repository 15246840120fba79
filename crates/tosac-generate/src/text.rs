//! Between text and tokens.

use std::path::{Path, PathBuf};

use tokenizers::{DecodeOptions, EncodeOptions, Override};

use crate::{Error, Result, folder};

pub struct Tokenizer {
    path: PathBuf,
    inner: tokenizers::Tokenizer,
}

impl Tokenizer {
    pub fn read(folder: &Path) -> Result<Self> {
        let path = folder.join("tokenizer.json");
        let inner =
            tokenizers::from_str(&folder::text(&path)?).map_err(|error| Error::in_file(&path, error))?;
        Ok(Self { path, inner })
    }

    /// With `framed`, it adds what the tokenizer puts around a text, such as a token for its beginning.
    pub fn encode(&self, text: &str, framed: bool) -> Result<Vec<u32>> {
        let mut options = EncodeOptions::default();
        options.add_special_tokens = framed;
        (options.padding, options.truncation) = (Override::Off, Override::Off);
        let encodings =
            self.inner.encode(text, &options).wait().map_err(|it| Error::in_file(&self.path, it))?;
        Ok(encodings.iter().flat_map(|encoding| encoding.ids()).copied().collect())
    }

    fn decode(&self, tokens: &[u32]) -> Result<String> {
        self.inner
            .decode(tokens, &DecodeOptions::default())
            .map_err(|error| Error::in_file(&self.path, error))
    }
}

/// Turns tokens into text as they come. A character may span tokens, and a token's text may depend on the one before.
///
/// The library's own stream fails when a stray byte follows others, and cannot give up its last bytes.
pub struct Stream {
    /// The tokens of the last piece, and then those that are held back.
    tokens: Vec<u32>,
    shown: usize,
}

impl Stream {
    /// For text that continues `before`.
    pub fn after(before: &[u32]) -> Self {
        Self { tokens: before.to_vec(), shown: before.len() }
    }

    /// The text that `token` completes.
    pub fn push(&mut self, tokenizer: &Tokenizer, token: u32) -> Result<Option<String>> {
        self.tokens.push(token);
        let text = self.rest(tokenizer)?;
        if text.is_empty() || text.ends_with(char::REPLACEMENT_CHARACTER) {
            return Ok(None);
        }
        self.tokens.drain(..self.shown);
        self.shown = self.tokens.len();
        Ok(Some(text))
    }

    /// The text that is held back, with U+FFFD for an incomplete character.
    pub fn rest(&self, tokenizer: &Tokenizer) -> Result<String> {
        let (shown, held) = self.tokens.split_at(self.shown);
        match tokenizer.decode(&self.tokens)?.strip_prefix(&tokenizer.decode(shown)?) {
            Some(text) => Ok(text.to_owned()),
            None => tokenizer.decode(held),
        }
    }
}
