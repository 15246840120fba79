//! Saving a model's outputs.

use std::collections::HashSet;
use std::path::PathBuf;

use anyhow::Result;
use tosac::{Tensor, TensorInfo, TensorType};

use super::samples::assign;
use super::{files, npy};

/// Leaves room for a suffix within the 255 bytes that file systems allow.
const LONGEST_STEM: usize = 200;

#[derive(clap::Args)]
#[command(next_help_heading = "Outputs")]
pub struct OutputArguments {
    /// Save an output as .npy, or as raw elements if FILE ends in .bin. Repeat it for each output
    #[arg(long, short, value_name = "[NAME=]FILE")]
    output: Vec<PathBuf>,
    /// Save every output as DIR/NAME.npy
    #[arg(long, value_name = "DIR")]
    output_dir: Option<PathBuf>,
}

/// Gathers the outputs that are to be saved, sample after sample.
pub struct OutputFiles {
    files: Vec<OutputFile>,
    folder: Option<PathBuf>,
}

struct OutputFile {
    path: PathBuf,
    position: usize,
    ty: TensorType,
    data: Vec<u8>,
}

impl OutputFiles {
    /// With `stacked`, each file gets a new first axis of that many samples.
    pub fn new(arguments: &OutputArguments, outputs: &[TensorInfo], stacked: Option<usize>) -> Result<Self> {
        let named = assign(&arguments.output, outputs, "output")?.into_iter().enumerate();
        let mut paths: Vec<_> = named.filter_map(|(position, path)| Some((position, path?))).collect();
        if let Some(folder) = &arguments.output_dir {
            paths.extend(file_names(outputs).iter().map(|name| folder.join(name)).enumerate());
        }
        let file = |(position, path): (usize, PathBuf)| {
            let mut ty = outputs[position].ty.clone();
            ty.shape.splice(..0, stacked);
            OutputFile { path, position, ty, data: Vec::new() }
        };
        Ok(Self { files: paths.into_iter().map(file).collect(), folder: arguments.output_dir.clone() })
    }

    pub fn add(&mut self, outputs: &[Tensor]) {
        for file in &mut self.files {
            file.data.extend(outputs[file.position].bytes());
        }
    }

    /// Writes the outputs, and with them a further file.
    pub fn save(self, further: Option<(PathBuf, Vec<u8>)>) -> Result<()> {
        self.folder.as_deref().map(files::make_folder).transpose()?;
        let encode = |OutputFile { path, ty, data, .. }| {
            let raw = path.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("bin"));
            (path, if raw { data } else { npy::encode(&ty, &data) })
        };
        files::write_together(self.files.into_iter().map(encode).chain(further))
    }
}

/// A name for each output that stays inside the folder, and differs from the rest in more than case.
fn file_names(outputs: &[TensorInfo]) -> Vec<String> {
    let mut taken = HashSet::new();
    let name = |(position, output): (usize, &TensorInfo)| {
        let safe = |c: char| if c.is_ascii_alphanumeric() || "-_.".contains(c) { c } else { '_' };
        let mut stem: String = output.name.chars().take(LONGEST_STEM).map(safe).collect();
        if stem.is_empty() || stem.starts_with('.') {
            stem.insert_str(0, "output");
        }
        while !taken.insert(stem.to_lowercase()) {
            stem = format!("{stem}_{position}");
        }
        stem + ".npy"
    };
    outputs.iter().enumerate().map(name).collect()
}
