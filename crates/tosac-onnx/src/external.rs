//! Weights in other files, which are found beside the model and never outside its folder.

use std::collections::HashMap;
use std::fs::File;
use std::io;
use std::path::{Component, Path, PathBuf};

use tosac_ir::FileBytes;

use crate::proto::Entry;
use crate::{Error, Result, ensure, invalid};

pub struct ExternalData<'a> {
    model: Option<&'a Path>,
    opened: HashMap<PathBuf, FileBytes>,
    /// The size of the files that were opened.
    pub bytes: usize,
}

fn unreadable(location: &str, error: &io::Error) -> Error {
    Error::invalid(format!("cannot read its data from {location:?}: {error}"))
}

impl<'a> ExternalData<'a> {
    pub fn beside(model: Option<&'a Path>) -> Self {
        Self { model, opened: HashMap::new(), bytes: 0 }
    }

    pub fn into_mapped(self) -> Vec<FileBytes> {
        self.opened.into_values().filter(FileBytes::is_mapped).collect()
    }

    /// The `length` bytes that a tensor's entries name.
    pub fn find(&mut self, entries: &[Entry], length: usize) -> Result<&[u8]> {
        let text = |key: &str| entries.iter().find(|entry| entry.key == key).map(|entry| &entry.value);
        let number = |key: &str| {
            let wrong = |text| Error::invalid(format!("its {key} is {text:?}; expected a whole number"));
            text(key).map(|text| text.parse::<u64>().map_err(|_| wrong(text))).transpose()
        };
        let Some(location) = text("location") else {
            invalid!("its data is in a file that it does not name")
        };
        let (offset, stated) = (number("offset")?.unwrap_or(0), number("length")?.unwrap_or(length as u64));
        ensure!(stated == length as u64, "it has {stated} bytes in {location:?}; expected {length}");

        let (path, failed) = (self.resolve(location)?, |error| unreadable(location, &error));
        // Opening a pipe would wait for a writer.
        let metadata = path.metadata().map_err(failed)?;
        ensure!(metadata.is_file(), "its data is in {location:?}, which is not a plain file");
        if !self.opened.contains_key(&path) {
            let file =
                File::open(&path).and_then(|file| FileBytes::open(file, metadata.len())).map_err(failed)?;
            self.bytes = self.bytes.saturating_add(file.len());
            self.opened.insert(path.clone(), file);
        }
        let (file, end) = (&self.opened[&path], offset.saturating_add(stated));
        ensure!(
            end <= file.len() as u64,
            "its data ends at byte {end} of {location:?}, which has {}",
            file.len()
        );
        Ok(&file[offset as usize..end as usize])
    }

    /// Links are followed. Hugging Face's cache links a model and its weights into one other folder, so where
    /// the model itself leads counts as its folder too.
    fn resolve(&self, location: &str) -> Result<PathBuf> {
        let Some(model) = self.model else {
            invalid!("its data is in the file {location:?}, so the model must be loaded by its path");
        };
        let outside = || Error::invalid(format!("its data is in {location:?}, outside the model's folder"));
        if !Path::new(location)
            .components()
            .all(|part| matches!(part, Component::Normal(_) | Component::CurDir))
        {
            return Err(outside());
        }
        let real = |path: &Path| path.canonicalize().map_err(|error| unreadable(location, &error));
        let folder = real(model.parent().filter(|it| *it != Path::new("")).unwrap_or(Path::new(".")))?;
        let path = real(&folder.join(location))?;
        let inside = path.starts_with(&folder) || path.parent() == real(model)?.parent();
        if inside { Ok(path) } else { Err(outside()) }
    }
}
