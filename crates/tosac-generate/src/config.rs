//! genai_config.json, which names the ONNX file, its inputs and outputs, and the tokens that end a reply.

use std::path::{Component, Path, PathBuf};

use serde::Deserialize;

use crate::{Error, Result, folder};

const FILE: &str = "genai_config.json";

#[derive(Deserialize)]
struct File {
    model: Config,
}

#[derive(Deserialize)]
pub struct Config {
    pub context_length: usize,
    eos_token_id: Option<Tokens>,
    pub decoder: Decoder,
}

#[derive(Deserialize)]
#[serde(untagged, expecting = "eos_token_id is neither a token's number nor a list of them")]
enum Tokens {
    One(u32),
    Several(Vec<u32>),
}

#[derive(Deserialize)]
pub struct Decoder {
    pub filename: PathBuf,
    /// For files that leave these extents of the cache open.
    pub num_key_value_heads: Option<usize>,
    pub head_size: Option<usize>,
    #[serde(default)]
    pub inputs: Inputs,
    #[serde(default)]
    pub outputs: Outputs,
}

/// In the names of the cache, `%d` is the layer. `past_names` are tensors that hold both keys and values.
#[derive(Deserialize)]
#[serde(default)]
pub struct Inputs {
    pub input_ids: String,
    pub attention_mask: String,
    pub position_ids: String,
    past_key_names: String,
    past_value_names: String,
    past_names: String,
}

#[derive(Deserialize)]
#[serde(default)]
pub struct Outputs {
    pub logits: String,
    present_key_names: String,
    present_value_names: String,
    present_names: String,
}

impl Default for Inputs {
    fn default() -> Self {
        Self {
            input_ids: "input_ids".into(),
            attention_mask: "attention_mask".into(),
            position_ids: "position_ids".into(),
            past_key_names: "past_key_values.%d.key".into(),
            past_value_names: "past_key_values.%d.value".into(),
            past_names: "past_%d".into(),
        }
    }
}

impl Default for Outputs {
    fn default() -> Self {
        Self {
            logits: "logits".into(),
            present_key_names: "present.%d.key".into(),
            present_value_names: "present.%d.value".into(),
            present_names: "present_%d".into(),
        }
    }
}

impl Config {
    pub fn read(folder: &Path) -> Result<Self> {
        match folder.metadata() {
            Err(error) => return Err(Error::Io(format!("cannot read {}: {error}", folder.display()))),
            Ok(metadata) if !metadata.is_dir() => {
                return Err(Error::in_file(
                    folder,
                    format!("this is a file; name the folder that holds {FILE}"),
                ));
            }
            Ok(_) => {}
        }
        let path = folder.join(FILE);
        let File { model } = folder::parse(&path, &folder::text(&path)?)?;
        let name = &model.decoder.filename;
        if !name.components().all(|part| matches!(part, Component::Normal(_) | Component::CurDir)) {
            return Err(Error::in_file(&path, format!("the decoder {name:?} is outside the folder")));
        }
        if model.context_length < 2 {
            let length = model.context_length;
            return Err(Error::in_file(&path, format!("context_length is {length}; expected 2 or more")));
        }
        Ok(model)
    }

    pub fn end_tokens(&self) -> Vec<u32> {
        match &self.eos_token_id {
            None => Vec::new(),
            Some(Tokens::One(token)) => vec![*token],
            Some(Tokens::Several(tokens)) => tokens.clone(),
        }
    }
}

impl Decoder {
    /// The output that continues an input, if that is a part of the cache.
    pub fn present_for(&self, input: &str) -> Option<String> {
        let Self { inputs, outputs, .. } = self;
        let pairs = [
            (&inputs.past_key_names, &outputs.present_key_names),
            (&inputs.past_value_names, &outputs.present_value_names),
            (&inputs.past_names, &outputs.present_names),
        ];
        pairs.into_iter().find_map(|(past, present)| {
            let (before, after) = past.split_once("%d")?;
            let layer: usize = input.strip_prefix(before)?.strip_suffix(after)?.parse().ok()?;
            Some(present.replace("%d", &layer.to_string()))
        })
    }
}
