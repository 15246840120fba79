//! From C text to a loaded library, on all cores.

use std::ffi::OsString;
use std::fs;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::thread;

use crate::{Cache, Compiler, Error, Key, Library, Result, WorkFolder};

/// Less kernel text than this is not worth starting another compiler, which reads the headers again.
const LEAST_UNIT_BYTES: usize = 8 << 10;
/// Bounds the memory of one compiler process.
const MOST_UNIT_BYTES: usize = 1 << 20;

/// Told how many of a build's steps are done, and how many there are.
pub type Progress<'a> = &'a (dyn Fn(usize, usize) + Sync);

/// Kernels to compile for this machine.
pub struct Build<'a> {
    pub compiler: &'a Compiler,
    pub flags: &'a [String],
    /// Followed by any of the kernels, it makes a translation unit.
    pub prelude: &'a str,
    pub kernels: &'a [String],
}

impl Build<'_> {
    /// The name of the library in the cache.
    pub fn key(&self) -> Key {
        let setting = format!("library {} {:?}", self.compiler.identity(), self.flags);
        Key::of([&setting, self.prelude].into_iter().chain(self.kernels.iter().map(String::as_str)))
    }

    /// Loads the library from the cache, or compiles it and leaves it there.
    pub fn load(&self, cache: Option<&Cache>, progress: Progress<'_>) -> Result<Library> {
        let key = self.key();
        let cached = || Library::from_cache(cache?, key);
        if let Some(library) = cached() {
            return Ok(library);
        }
        let folder = WorkFolder::new()?;
        let path = self.compile(&folder, progress)?;
        if let Some(cache) = cache {
            cache.put(key, &[&fs::read(&path).map_err(Error::io("read the compiled kernels"))?]);
        }
        // Either place may be on a file system that forbids running code.
        cached().map_or_else(|| Library::open(&path), Ok)
    }

    fn compile(&self, folder: &WorkFolder, progress: Progress<'_>) -> Result<PathBuf> {
        let cores = thread::available_parallelism().map_or(1, usize::from);
        let mut files = Vec::new();
        for (number, unit) in split(self.kernels, cores).iter().enumerate() {
            let path = folder.path().join(format!("unit{number}.c"));
            let text = [&[self.prelude], unit.as_slice(), &[""]].concat().join("\n");
            fs::write(&path, text).map_err(Error::io(format!("write {}", path.display())))?;
            files.push(path);
        }
        let steps = if files.len() > 1 { files.len() + 1 } else { 1 };
        progress(0, steps);
        if files.len() > 1 {
            files = self.objects(folder, &files, cores, &|done, _| progress(done, steps))?;
        }
        let library = folder.path().join("kernels.so");
        let mut link = self.command("-shared", &library, &files);
        link.push("-lm".into());
        self.compiler.run(folder, link)?;
        progress(steps, steps);
        Ok(library)
    }

    fn objects(
        &self,
        folder: &WorkFolder,
        sources: &[PathBuf],
        cores: usize,
        progress: Progress<'_>,
    ) -> Result<Vec<PathBuf>> {
        let objects: Vec<PathBuf> = sources.iter().map(|source| source.with_extension("o")).collect();
        let (next, done) = (AtomicUsize::new(0), AtomicUsize::new(0));
        let work = || loop {
            let unit = next.fetch_add(1, Ordering::Relaxed);
            let Some(object) = objects.get(unit) else { return Ok(()) };
            if let Err(error) = self.compiler.run(folder, self.command("-c", object, &sources[unit..=unit])) {
                next.store(objects.len(), Ordering::Relaxed);
                return Err(error);
            }
            progress(done.fetch_add(1, Ordering::Relaxed) + 1, objects.len());
        };
        thread::scope(|scope| {
            // If the system gives fewer threads than asked for, the rest do the work.
            let spawn = |_| thread::Builder::new().spawn_scoped(scope, work).ok();
            let helpers: Vec<_> = (1..cores.min(sources.len())).filter_map(spawn).collect();
            work()?;
            helpers.into_iter().try_for_each(|helper| helper.join().expect("a build thread panicked"))
        })?;
        Ok(objects)
    }

    fn command(&self, mode: &str, output: &Path, inputs: &[PathBuf]) -> Vec<OsString> {
        let flags = self.flags.iter().map(String::as_str).chain(["-fPIC", mode, "-o"]).map(OsString::from);
        flags.chain([output.into()]).chain(inputs.iter().map(OsString::from)).collect()
    }
}

/// Deals the kernels into units of about equal length, the longest first.
fn split(kernels: &[String], cores: usize) -> Vec<Vec<&str>> {
    let bytes: usize = kernels.iter().map(String::len).sum();
    let rounds = bytes.div_ceil(cores * MOST_UNIT_BYTES);
    let count = (cores * rounds).min(bytes / LEAST_UNIT_BYTES).min(kernels.len()).max(1);
    let mut longest_first: Vec<&str> = kernels.iter().map(String::as_str).collect();
    longest_first.sort_by_key(|kernel| std::cmp::Reverse(kernel.len()));
    let mut units = vec![(0, Vec::new()); count];
    for kernel in longest_first {
        let (bytes, unit) = units.iter_mut().min_by_key(|(bytes, _)| *bytes).expect("there is a unit");
        *bytes += kernel.len();
        unit.push(kernel);
    }
    units.into_iter().map(|(_, unit)| unit).collect()
}

#[cfg(test)]
mod tests {
    use super::split;

    fn unit_kilobytes(kernel_kilobytes: &[usize], cores: usize) -> Vec<usize> {
        let kernels: Vec<String> = kernel_kilobytes.iter().map(|size| "x".repeat(size << 10)).collect();
        split(&kernels, cores).iter().map(|unit| unit.concat().len() >> 10).collect()
    }

    #[test]
    fn units_are_balanced_and_bounded() {
        assert_eq!(unit_kilobytes(&[10, 40, 20, 30], 2), [50, 50]);
        assert_eq!(unit_kilobytes(&[1, 2, 3], 8), [6]);
        assert_eq!(unit_kilobytes(&[], 2), [0]);
        assert_eq!(unit_kilobytes(&[500; 8], 2), [1000; 4]);
    }
}
