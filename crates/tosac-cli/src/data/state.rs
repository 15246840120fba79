//! A model's variables in a .npz file, which carries them from one command to the next.

use std::collections::HashSet;
use std::fs::File;
use std::io::{BufReader, Cursor, ErrorKind, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use tosac::{Instance, Model, VariableInfo};
use zip::write::SimpleFileOptions;
use zip::{ZipArchive, ZipWriter};

use super::npy;

pub struct StateFile<'a> {
    path: PathBuf,
    /// Absent before the first command.
    stored: Option<ZipArchive<BufReader<File>>>,
    variables: &'a [VariableInfo],
    /// Each variable's name in the archive.
    names: Vec<String>,
}

impl<'a> StateFile<'a> {
    /// A variable that only this signature has is kept as `SIGNATURE/NAME`.
    pub fn open(path: &Path, model: &'a Model, signature: &str) -> Result<Self> {
        let stored = match File::open(path) {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
            file => file.map_err(Into::into).and_then(|file| ZipArchive::new(BufReader::new(file))).map(Some),
        };
        let stored = stored.with_context(|| format!("cannot read {} as a .npz file", path.display()))?;
        let mut taken = HashSet::new();
        let name = |(position, VariableInfo { name, shared, .. }): (usize, &VariableInfo)| {
            let mut name =
                if *shared || signature.is_empty() { name.clone() } else { format!("{signature}/{name}") };
            while !taken.insert(name.clone()) {
                name = format!("{name}_{position}");
            }
            name + ".npy"
        };
        let names = model.variables().iter().enumerate().map(name).collect();
        Ok(Self { path: path.to_owned(), stored, variables: model.variables(), names })
    }

    /// Sets the variables that the file has.
    pub fn load(&mut self, instance: &mut Instance) -> Result<()> {
        let Some(stored) = &mut self.stored else { return Ok(()) };
        for (position, (name, info)) in self.names.iter().zip(self.variables).enumerate() {
            let Some(index) = stored.index_for_name(name) else { continue };
            let mut read = || {
                let mut file = stored.by_index(index)?;
                let header = npy::Header::read(&mut file)?;
                ensure!(header.shape == info.ty.shape, "the array's shape is {:?}", header.shape);
                header.read_all(&mut file, info.ty.dtype)
            };
            let place = || format!("{}, for variable {:?} {}", self.path.display(), info.name, info.ty);
            instance.set_variable(position, read().with_context(place)?)?;
        }
        Ok(())
    }

    /// The file's path and its new content, which keeps the variables of other signatures.
    pub fn updated(self, instance: &mut Instance) -> Result<(PathBuf, Vec<u8>)> {
        let mut archive = ZipWriter::new(Cursor::new(Vec::new()));
        for (position, name) in self.names.iter().enumerate() {
            let value = instance.variable(position)?;
            archive.start_file(name, SimpleFileOptions::default())?;
            archive.write_all(&npy::encode(value.ty(), value.bytes()))?;
        }
        if let Some(mut stored) = self.stored {
            let replaced: HashSet<_> =
                self.names.iter().filter_map(|name| stored.index_for_name(name)).collect();
            for index in (0..stored.len()).filter(|index| !replaced.contains(index)) {
                archive.raw_copy_file(stored.by_index_raw(index)?)?;
            }
        }
        Ok((self.path, archive.finish()?.into_inner()))
    }
}
