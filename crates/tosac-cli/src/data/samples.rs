//! The inputs of one run or of many: from files, folders, stacked arrays or a seed.

use std::cell::Cell;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use tosac::{Tensor, TensorInfo};

use super::image::{self, Conversion, Normalisation};
use super::npy;
use crate::exit::usage;
use crate::output;

/// The files in a folder that count as samples.
const EXTENSIONS: [&str; 7] = ["npy", "bin", "raw", "png", "jpg", "jpeg", "bmp"];

#[derive(clap::Args, Clone, Default)]
#[command(next_help_heading = "Inputs")]
pub struct InputArguments {
    /// A .npy, raw .bin, PNG, JPEG or BMP file; a folder or a stacked .npy gives many samples.
    /// Repeat it for each input. With none, inputs are random
    #[arg(long, short, value_name = "[NAME=]FILE")]
    input: Vec<PathBuf>,
    /// The seed of random inputs
    #[arg(long, default_value_t = 0)]
    seed: u64,
    #[command(flatten)]
    normalisation: Normalisation,
}

/// Where one input of the model comes from.
enum Feed {
    /// The same for every sample.
    One(Tensor),
    /// The samples' elements, one sample after another.
    Stacked {
        samples: usize,
        elements: Tensor,
    },
    Folder(Vec<SampleFile>),
}

struct SampleFile {
    path: PathBuf,
    /// The subfolder that holds it.
    class: Option<String>,
}

impl Feed {
    fn samples(&self) -> Option<usize> {
        match self {
            Self::One(_) => None,
            Self::Stacked { samples, .. } => Some(*samples),
            Self::Folder(files) => Some(files.len()),
        }
    }
}

/// A list of samples, each with a value for every input of a model.
pub struct Samples<'a> {
    readers: Vec<Reader<'a>>,
    feeds: Vec<Feed>,
    /// The inputs and the seed, if there are no feeds.
    random: Option<(&'a [TensorInfo], u64)>,
    /// Absent for one plain sample.
    count: Option<usize>,
}

impl<'a> Samples<'a> {
    pub fn open(arguments: &'a InputArguments, inputs: &'a [TensorInfo]) -> Result<Self> {
        let normalisation = &arguments.normalisation;
        let reader = |input| Reader { input, normalisation, described: Cell::new(false) };
        let readers: Vec<Reader<'_>> = inputs.iter().map(reader).collect();
        let feeds: Vec<Feed> = if arguments.input.is_empty() {
            if !inputs.is_empty() {
                output::note(format!("no --input given: using random data (--seed {})", arguments.seed));
            }
            Vec::new()
        } else {
            let paths = assign(&arguments.input, inputs, "input")?;
            let open = |(reader, path): (&Reader<'_>, Option<PathBuf>)| {
                reader.feed(&path.ok_or_else(|| usage(format!("no --input for {}", reader.input)))?)
            };
            readers.iter().zip(paths).map(open).collect::<Result<_>>()?
        };
        let random = arguments.input.is_empty().then_some((inputs, arguments.seed));
        let counts: Vec<usize> = feeds.iter().filter_map(Feed::samples).collect();
        let agree = counts.iter().all(|&count| count == counts[0]);
        ensure!(agree, "the inputs have different numbers of samples: {counts:?}");
        Ok(Self { readers, feeds, random, count: counts.first().copied() })
    }

    pub fn count(&self) -> usize {
        self.count.unwrap_or(1)
    }

    /// Whether the samples came as a list, though it may be a list of one.
    pub fn is_list(&self) -> bool {
        self.count.is_some()
    }

    pub fn get(&self, sample: usize) -> Result<Vec<Tensor>> {
        if let Some((inputs, seed)) = self.random {
            return Ok(tosac::unstable::random_inputs(inputs, seed));
        }
        let value = |(reader, feed): (&Reader<'_>, &Feed)| match feed {
            Feed::One(tensor) => Ok(tensor.clone()),
            Feed::Stacked { elements, .. } => {
                let ty = &reader.input.ty;
                Ok(Tensor::from_bytes(ty.clone(), &elements.bytes()[sample * ty.bytes()..][..ty.bytes()])?)
            }
            Feed::Folder(files) => match reader.feed(&files[sample].path)? {
                Feed::One(tensor) => Ok(tensor),
                _ => {
                    bail!("{} holds several samples; a folder's files hold one", files[sample].path.display())
                }
            },
        };
        self.readers.iter().zip(&self.feeds).map(value).collect()
    }

    /// The sample's file, or else its position.
    pub fn name(&self, sample: usize) -> String {
        self.files().map_or_else(|| sample.to_string(), |files| files[sample].path.display().to_string())
    }

    /// The name of each sample's subfolder, if all have one.
    pub fn classes(&self) -> Option<Vec<&str>> {
        self.files()?.iter().map(|file| file.class.as_deref()).collect()
    }

    fn files(&self) -> Option<&[SampleFile]> {
        self.feeds
            .iter()
            .find_map(|feed| if let Feed::Folder(files) = feed { Some(&files[..]) } else { None })
    }
}

/// Gives each `[NAME=]FILE` to its input or output. Those without a name fill the free places in order.
pub fn assign(words: &[PathBuf], ends: &[TensorInfo], kind: &str) -> Result<Vec<Option<PathBuf>>> {
    let known = || ends.iter().map(ToString::to_string).collect::<Vec<_>>().join(", ");
    let mut paths = vec![None; ends.len()];
    let mut unnamed = Vec::new();
    for word in words {
        let text = word.to_str().unwrap_or_default();
        let file_for = |position: usize| text.strip_prefix(&ends[position].name)?.strip_prefix('=');
        let matches = (0..ends.len()).filter_map(|position| Some((position, file_for(position)?)));
        if let Some((position, file)) =
            matches.min_by_key(|(position, file)| (paths[*position].is_some(), file.len()))
        {
            if paths[position].replace(PathBuf::from(file)).is_some() {
                return Err(usage(format!("--{kind} names {:?} twice", ends[position].name)));
            }
        } else if let Some((name, _)) = text.split_once('=').filter(|_| !is_plain_path(word)) {
            return Err(usage(format!("the model has no {kind} {name:?}; it has {}", known())));
        } else {
            unnamed.push(word.clone());
        }
    }
    if words.len() > ends.len() {
        let (given, count) = (words.len(), ends.len());
        return Err(usage(format!(
            "--{kind} is given {given} times, but the model has {count}: {}",
            known()
        )));
    }
    for (place, path) in paths.iter_mut().filter(|place| place.is_none()).zip(unnamed) {
        *place = Some(path);
    }
    Ok(paths)
}

/// Whether a word with `=` in it is a path all the same.
fn is_plain_path(word: &Path) -> bool {
    word.exists() || word.parent().is_some_and(Path::is_dir)
}

/// Reads files for one input.
struct Reader<'a> {
    input: &'a TensorInfo,
    normalisation: &'a Normalisation,
    /// Whether the user has been told what is done to pictures.
    described: Cell<bool>,
}

impl Reader<'_> {
    fn feed(&self, path: &Path) -> Result<Feed> {
        if path.is_dir() {
            return list(path).map(Feed::Folder);
        }
        let file = super::read(path)?;
        let feed = match extension(path).as_str() {
            "npy" => self.array(&file),
            _ if file.starts_with(npy::MAGIC) => self.array(&file),
            "bin" | "raw" => {
                Tensor::from_bytes(self.input.ty.clone(), &file).map(Feed::One).map_err(Into::into)
            }
            known if EXTENSIONS.contains(&known) || image::is_picture(&file) => self.picture(&file),
            _ => Err(anyhow::anyhow!("it is not a .npy, PNG, JPEG or BMP file; name raw elements .bin")),
        };
        feed.with_context(|| format!("{}, for input {}", path.display(), self.input))
    }

    fn array(&self, file: &[u8]) -> Result<Feed> {
        let elements = npy::Array::parse(file)?.to_tensor(self.input.ty.dtype)?;
        let wanted = &self.input.ty.shape[..];
        match elements.shape() {
            shape if shape == wanted => Ok(Feed::One(elements)),
            shape if wanted.strip_prefix(&[1]) == Some(shape) => Ok(Feed::One(elements.reshaped(wanted))),
            &[samples, ref shape @ ..] if shape == wanted || wanted.strip_prefix(&[1]) == Some(shape) => {
                ensure!(samples > 0, "the array holds no samples");
                Ok(Feed::Stacked { samples, elements })
            }
            shape => bail!("the array's shape is {shape:?}, not {wanted:?} or a stack of that"),
        }
    }

    fn picture(&self, file: &[u8]) -> Result<Feed> {
        let conversion = Conversion::new(self.input, self.normalisation)?;
        let tensor = conversion.apply(file)?;
        if !self.described.replace(true) {
            output::note(format!("pictures are {}", conversion.describe()));
        }
        Ok(Feed::One(tensor))
    }
}

fn extension(path: &Path) -> String {
    path.extension().unwrap_or_default().to_string_lossy().to_lowercase()
}

/// The samples in a folder and in its subfolders, one level down.
fn list(folder: &Path) -> Result<Vec<SampleFile>> {
    let mut files = Vec::new();
    for entry in entries(folder)? {
        if entry.is_dir() {
            let class = entry.file_name().map(|name| name.to_string_lossy().into_owned());
            files.extend(entries(&entry)?.into_iter().map(|path| SampleFile { path, class: class.clone() }));
        } else {
            files.push(SampleFile { path: entry, class: None });
        }
    }
    let found = files.len();
    files.retain(|file| !file.path.is_dir() && EXTENSIONS.contains(&extension(&file.path).as_str()));
    let (folder, kinds) = (folder.display(), EXTENSIONS.join(", "));
    ensure!(!files.is_empty(), "{folder} holds no samples ({kinds})");
    if files.len() < found {
        output::note(format!(
            "passed over {} entries of {folder} that are none of {kinds}",
            found - files.len()
        ));
    }
    Ok(files)
}

/// What a folder holds, hidden files aside. Numbers in names sort by value, so `step2` precedes `step10`.
fn entries(folder: &Path) -> Result<Vec<PathBuf>> {
    let read = || folder.read_dir()?.map(|entry| Ok(entry?.file_name())).collect::<std::io::Result<Vec<_>>>();
    let mut names = read().with_context(|| format!("cannot read {}", folder.display()))?;
    names.retain(|name| !name.as_encoded_bytes().starts_with(b"."));
    names.sort_by_cached_key(|name| {
        let runs = name.as_encoded_bytes().chunk_by(|a, b| a.is_ascii_digit() && b.is_ascii_digit());
        let padded = |run: &[u8]| {
            let width: usize = if run[0].is_ascii_digit() { 20 } else { 0 };
            [&vec![b'0'; width.saturating_sub(run.len())], run].concat()
        };
        (runs.flat_map(padded).collect::<Vec<u8>>(), name.clone())
    });
    Ok(names.into_iter().map(|name| folder.join(name)).collect())
}
