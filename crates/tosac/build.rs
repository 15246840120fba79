//! Hashes the compiler's own sources, so that a saved model or a result of tuning is never used by a build
//! that may read it differently. A published package has no neighbours, and its version stands for them.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::Path;
use std::{fs, io};

const SOURCES: &[&str] = &[
    "src",
    "../tosac-ir/src",
    "../tosac-interp/src",
    "../tosac-legalize/src",
    "../tosac-onnx/src",
    "../tosac-ops/src",
    "../tosac-formats/src",
    "../tosac-target/src",
    "../tosac-opt/src",
    "../tosac-codegen/src",
    "../tosac-native/src",
    "../tosac-runtime/src",
];

fn hash_tree(path: &Path, hasher: &mut DefaultHasher) -> io::Result<()> {
    if path.is_file() {
        (path, fs::read(path)?).hash(hasher);
        return Ok(());
    }
    let mut children = path.read_dir()?.map(|entry| Ok(entry?.path())).collect::<io::Result<Vec<_>>>()?;
    children.sort();
    children.iter().try_for_each(|child| hash_tree(child, hasher))
}

fn main() -> io::Result<()> {
    let mut hasher = DefaultHasher::new();
    for folder in SOURCES.iter().map(Path::new).filter(|folder| folder.exists()) {
        println!("cargo::rerun-if-changed={}", folder.display());
        hash_tree(folder, &mut hasher)?;
    }
    println!("cargo::rustc-env=TOSAC_BUILD={}-{:016x}", env!("CARGO_PKG_VERSION"), hasher.finish());
    Ok(())
}
