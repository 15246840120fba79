//! A model's variables in a .npz file, which carries them from one command to the next.

use std::collections::HashSet;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use tosac::{Instance, Model, VariableInfo};

use super::archive::{self, Members};
use super::{files, npy};

/// As much as an arena can hold.
const MOST_BYTES: u64 = 2 << 30;

pub struct StateFile<'a> {
    path: PathBuf,
    /// Those of other signatures too.
    stored: Members,
    variables: &'a [VariableInfo],
    /// Each variable's name in the archive.
    names: Vec<String>,
}

impl<'a> StateFile<'a> {
    /// A variable that only this signature has is kept as `SIGNATURE/NAME`.
    pub fn open(path: &Path, model: &'a Model, signature: &str) -> Result<Self> {
        let mut stored = Members::new();
        if path.exists() {
            let members = archive::unpack(&files::read(path, MOST_BYTES)?, MOST_BYTES, |_| true);
            stored = members.with_context(|| format!("cannot read {} as a .npz file", path.display()))?;
        }
        let mut taken = HashSet::new();
        let name = |(position, VariableInfo { name, shared, .. }): (usize, &VariableInfo)| {
            let whole = if *shared { name.clone() } else { format!("{signature}/{name}") };
            // An archive's names are relative paths.
            let parts = whole.split(['/', '\\']).filter(|part| !["", ".", ".."].contains(part));
            let mut name = parts.collect::<Vec<_>>().join("/").replace(':', "_");
            while !taken.insert(name.clone()) {
                name = format!("{name}_{position}");
            }
            name + ".npy"
        };
        let names = model.variables().iter().enumerate().map(name).collect();
        Ok(Self { path: path.to_owned(), stored, variables: model.variables(), names })
    }

    /// Sets the variables that the file has.
    pub fn load(&self, instance: &mut Instance) -> Result<()> {
        for (position, (name, info)) in self.names.iter().zip(self.variables).enumerate() {
            let Some(mut file) = self.stored.get(name).map(Vec::as_slice) else { continue };
            let mut read = || {
                let header = npy::Header::read(&mut file)?;
                ensure!(header.shape == info.ty.shape, "the array's shape is {:?}", header.shape);
                header.read_all(&mut file, info.ty.dtype)
            };
            let place = || format!("{}, for variable {:?} {}", self.path.display(), info.name, info.ty);
            instance.set_variable(position, read().with_context(place)?)?;
        }
        Ok(())
    }

    /// The file's path and its new content.
    pub fn updated(mut self, instance: &mut Instance) -> Result<(PathBuf, Vec<u8>)> {
        for (position, name) in self.names.into_iter().enumerate() {
            let value = instance.variable(position)?;
            self.stored.insert(name, npy::encode(value.ty(), value.bytes()));
        }
        Ok((self.path, archive::pack(&self.stored)?))
    }
}
