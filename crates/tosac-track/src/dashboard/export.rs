//! The dashboard as files, in a folder that may also hold the user's own.

use std::collections::HashSet;
use std::fs::{self, File};
use std::io::{ErrorKind, Read};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};

use super::{ASSET_FOLDER, ASSETS, PAGE, Site};

/// Marks the page of a static site, which has no server to ask.
const STATIC_MARK: &str = "<html data-static";
/// A file's mark lies within this many bytes of its start.
const MARK_BYTES: u64 = 256;

/// Browsers let a page on disk load scripts, and not JSON. A piece's script starts with its own
/// name, which also tells it from any other file.
fn opening(piece: &str) -> String {
    format!("receive({piece:?}, ")
}

/// `None` if there is no such file.
fn has_mark(path: &Path, mark: &str) -> Result<Option<bool>> {
    let mut start = Vec::new();
    match File::open(path).and_then(|file| file.take(MARK_BYTES).read_to_end(&mut start)) {
        Ok(_) => Ok(Some(String::from_utf8_lossy(&start).contains(mark))),
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
        Err(error) => Err(error).with_context(|| format!("cannot read {}", path.display())),
    }
}

/// Each file appears whole, and one that is up to date is left alone.
fn write(path: &Path, contents: &str) -> Result<()> {
    if fs::read(path).is_ok_and(|old| old == contents.as_bytes()) {
        return Ok(());
    }
    tosac_files::write(path, contents.as_bytes()).with_context(|| format!("cannot write {}", path.display()))
}

/// Removes the pieces of earlier exports, which would keep removed results published.
fn remove_others(data: &Path, kept: &[String]) -> Result<()> {
    let kept: HashSet<&str> = kept.iter().map(String::as_str).collect();
    for entry in fs::read_dir(data)? {
        let path = entry?.path();
        let piece = path.file_name().and_then(|name| name.to_str()?.strip_suffix(".js"));
        if let Some(piece) = piece.filter(|piece| !kept.contains(piece) && path.is_file())
            && has_mark(&path, &opening(piece))? == Some(true)
        {
            fs::remove_file(&path)?;
        }
    }
    Ok(())
}

/// Writes a read-only site that works from any web server, and straight from the disk. It replaces an
/// earlier one, and writes nothing if any other file is in its way.
pub fn write_static_site(site: &mut Site, folder: &Path) -> Result<()> {
    let (page, assets, data) = (folder.join("index.html"), folder.join(ASSET_FOLDER), folder.join("data"));
    let script = |piece: &str| data.join(format!("{piece}.js"));
    site.refresh()?;
    let pieces = site.names();
    let marked = pieces.iter().map(|piece| (script(piece), opening(piece)));
    let marked: Vec<(PathBuf, String)> = marked.chain([(page.clone(), STATIC_MARK.to_owned())]).collect();
    for (path, mark) in &marked {
        let is_free = has_mark(path, mark)? != Some(false);
        ensure!(is_free, "{} is not a file of the dashboard; choose another folder", path.display());
    }

    for folder in [&assets, &data] {
        fs::create_dir_all(folder).with_context(|| format!("cannot make {}", folder.display()))?;
    }
    for name in &pieces {
        let piece = site.piece(name)?.with_context(|| format!("the dashboard has no data {name}"))?;
        write(&script(name), &format!("{}{piece});\n", opening(name)))?;
    }
    ASSETS.iter().try_for_each(|(name, _, contents)| write(&assets.join(name), contents))?;
    write(&page, &PAGE.replacen("<html", STATIC_MARK, 1))?;
    remove_others(&data, &pieces)
        .with_context(|| format!("cannot remove old results from {}", data.display()))
}
