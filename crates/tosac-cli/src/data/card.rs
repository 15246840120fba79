//! What a model file says about itself, beside its graph: signatures, normalisation and labels.

use std::cell::OnceCell;
use std::fs::File;
use std::path::PathBuf;

use anyhow::{Context, Result};
use tosac_formats::tflite::{self, Metadata, Normalization, Signature};
use tosac_ir::FileBytes;

use super::{archive, text};

/// The largest model file.
const MOST_BYTES: u64 = 4 << 30;

/// The file is read again only if it is asked about.
pub struct Card {
    path: PathBuf,
    signature: Option<String>,
    /// Empty unless the model is a .tflite file that can be read twice.
    content: OnceCell<FileBytes>,
    metadata: OnceCell<Metadata>,
}

impl Card {
    pub fn new(path: PathBuf, signature: Option<String>) -> Self {
        Self { path, signature, content: OnceCell::new(), metadata: OnceCell::new() }
    }

    fn tflite(&self) -> Result<Option<&[u8]>> {
        if self.content.get().is_none() && self.path.is_file() {
            let content = File::open(&self.path).and_then(|file| FileBytes::open(file, MOST_BYTES));
            let _ =
                self.content.set(content.with_context(|| format!("cannot read {}", self.path.display()))?);
        }
        Ok(self.content.get().map(|content| &content[..]).filter(|content| tflite::is_tflite(content)))
    }

    fn metadata(&self) -> Result<&Metadata> {
        if let Some(metadata) = self.metadata.get() {
            return Ok(metadata);
        }
        let read = self.tflite()?.map(|content| Metadata::read(content, self.signature.as_deref()));
        let metadata = read.transpose().with_context(|| self.path.display().to_string())?;
        Ok(self.metadata.get_or_init(|| metadata.unwrap_or_default()))
    }

    pub fn signatures(&self) -> Result<Vec<Signature>> {
        Ok(self
            .tflite()?
            .map(tflite::Model::read)
            .transpose()?
            .map(|model| model.signatures)
            .unwrap_or_default())
    }

    /// The inputs of a sound .tflite file, by name.
    pub fn inputs(&self) -> Option<Vec<(String, tflite::Tensor<'_>)>> {
        let model = tflite::Model::read(self.tflite().ok()??).ok()?;
        let (subgraph, inputs, _) = model.entry_point(self.signature.as_deref()).ok()?;
        Some(
            inputs
                .into_iter()
                .map(|(name, at)| (name, model.subgraphs[subgraph].tensors[at].clone()))
                .collect(),
        )
    }

    /// The key of the signature that runs, named or not. It is empty if there is none.
    pub fn signature(&self) -> Result<String> {
        let first = self.signatures()?.into_iter().find(|signature| signature.subgraph == 0);
        Ok(self.signature.clone().or(first.map(|signature| signature.key)).unwrap_or_default())
    }

    pub fn normalization(&self, input: usize) -> Result<Option<&Normalization>> {
        Ok(self.metadata()?.normalizations.get(input).and_then(Option::as_ref))
    }

    /// The label file of the first output.
    pub fn labels(&self) -> Result<Option<Vec<u8>>> {
        let (Some(Some(name)), Some(content)) = (self.metadata()?.labels.first(), self.tflite()?) else {
            return Ok(None);
        };
        let read = || {
            let mut members = archive::unpack(content, text::MOST_BYTES, |member| member == name)?;
            members.remove(name).context("it is missing")
        };
        read().map(Some).with_context(|| format!("cannot read {name:?} in {}", self.path.display()))
    }
}
