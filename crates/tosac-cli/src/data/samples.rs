//! The inputs of one run or of many: from files, folders, stacked arrays or a seed.

use std::cell::Cell;
use std::fs::File;
use std::io::{Read, Seek, SeekFrom};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use tosac::{Tensor, TensorInfo};

use super::card::Card;
use super::image::{self, Conversion, Normalisation};
use super::npy;
use crate::exit::usage;
use crate::output;

/// The files in a folder that count as samples.
const EXTENSIONS: [&str; 7] = ["npy", "bin", "raw", "png", "jpg", "jpeg", "bmp"];
const PICTURES: &[&str] = EXTENSIONS.split_at(3).1;

#[derive(clap::Args, Clone, Default)]
#[command(next_help_heading = "Inputs")]
pub struct InputArguments {
    /// A .npy, raw .bin, PNG, JPEG or BMP file; a folder or a stacked .npy gives many samples.
    /// Repeat it for each input. With none, inputs are random
    #[arg(long, short, value_name = "[NAME=]FILE")]
    input: Vec<PathBuf>,
    /// The seed of random inputs, and of an ONNX model's random operators
    #[arg(long, default_value_t = 0)]
    seed: u64,
    #[command(flatten)]
    normalisation: Normalisation,
}

impl InputArguments {
    pub fn is_given(&self) -> bool {
        !self.input.is_empty()
    }

    pub fn seed(&self) -> u64 {
        self.seed
    }

    /// The file that is given for each of `inputs`.
    pub fn paths(&self, inputs: &[TensorInfo]) -> Result<Vec<Option<PathBuf>>> {
        assign(&self.input, inputs, "input")
    }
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
    /// The same, left in the file, so that it may be of any size.
    Stored {
        samples: usize,
        file: File,
        header: npy::Header,
        start: u64,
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
            Self::Stacked { samples, .. } | Self::Stored { samples, .. } => Some(*samples),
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
    /// What the first input was read from.
    first: Option<PathBuf>,
}

impl<'a> Samples<'a> {
    pub fn open(arguments: &'a InputArguments, inputs: &'a [TensorInfo], card: &'a Card) -> Result<Self> {
        let normalisation = &arguments.normalisation;
        let reader =
            |(position, input)| Reader { position, input, card, normalisation, described: Cell::new(false) };
        let readers: Vec<Reader<'_>> = inputs.iter().enumerate().map(reader).collect();
        let paths = arguments.paths(inputs)?;
        let first = paths.first().cloned().flatten();
        let feeds: Vec<Feed> = if arguments.input.is_empty() {
            if !inputs.is_empty() {
                output::note(format!("no --input given: using random data (--seed {})", arguments.seed));
            }
            Vec::new()
        } else {
            let open = |(reader, path): (&Reader<'_>, Option<PathBuf>)| {
                reader.feed(&path.ok_or_else(|| usage(format!("no --input for {}", reader.input)))?)
            };
            readers.iter().zip(paths).map(open).collect::<Result<_>>()?
        };
        let random = arguments.input.is_empty().then_some((inputs, arguments.seed));
        let counts: Vec<usize> = feeds.iter().filter_map(Feed::samples).collect();
        let agree = counts.iter().all(|&count| count == counts[0]);
        ensure!(agree, "the inputs have different numbers of samples: {counts:?}");
        Ok(Self { readers, feeds, random, count: counts.first().copied(), first })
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
            return Ok(tosac::measure::random_inputs(inputs, seed));
        }
        let value = |(reader, feed): (&Reader<'_>, &Feed)| match feed {
            Feed::One(tensor) => Ok(tensor.clone()),
            Feed::Stacked { elements, .. } => {
                let ty = &reader.input.ty;
                Ok(Tensor::from_bytes(ty.clone(), &elements.bytes()[sample * ty.bytes()..][..ty.bytes()])?)
            }
            Feed::Stored { file, header, start, .. } => {
                let (ty, mut file) = (&reader.input.ty, file);
                file.seek(SeekFrom::Start(start + sample as u64 * ty.bytes() as u64))?;
                let data = npy::next(&mut file, ty.bytes())?;
                header.decode(ty.clone(), data).with_context(|| format!("for input {}", reader.input))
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

    /// The file that holds only this sample, and how many parts of its path name it: two in a subfolder.
    pub fn file(&self, sample: usize) -> Option<(&Path, usize)> {
        match self.files() {
            Some(files) => Some((&files[sample].path, 1 + usize::from(files[sample].class.is_some()))),
            None => Some((self.first.as_deref().filter(|_| !self.is_list())?, 1)),
        }
    }

    pub fn has_pictures(&self) -> bool {
        let is_picture = |file: &SampleFile| PICTURES.contains(&extension(&file.path).as_str());
        self.readers.iter().any(|reader| reader.described.get())
            || self.files().is_some_and(|files| files.iter().any(is_picture))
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
    position: usize,
    input: &'a TensorInfo,
    card: &'a Card,
    normalisation: &'a Normalisation,
    /// Whether the user has been told what is done to pictures.
    described: Cell<bool>,
}

impl Reader<'_> {
    fn feed(&self, path: &Path) -> Result<Feed> {
        if path.is_dir() {
            return list(path).map(Feed::Folder);
        }
        let file = File::open(path).with_context(|| format!("cannot read {}", path.display()))?;
        self.by_kind(file, &extension(path))
            .with_context(|| format!("{}, for input {}", path.display(), self.input))
    }

    /// Reads no more of a file than its kind and the input call for.
    fn by_kind(&self, mut file: File, extension: &str) -> Result<Feed> {
        const SIGNATURE_BYTES: usize = 32;
        let (metadata, opening) = (file.metadata()?, npy::next(&mut file, SIGNATURE_BYTES)?);
        let length = metadata.is_file().then_some(metadata.len());
        if extension == "npy" || opening.starts_with(npy::MAGIC) {
            return self.array(&opening, file, length);
        }
        let mut whole = |limit: u64, too_long: String| {
            ensure!(length.unwrap_or(0) <= limit, too_long);
            let content = npy::next(&mut opening.chain(&mut file), limit as usize + 1)?;
            ensure!(content.len() as u64 <= limit, too_long);
            Ok(content)
        };
        let ty = &self.input.ty;
        if matches!(extension, "bin" | "raw") {
            let found = length.map_or("more".to_owned(), |length| length.to_string());
            let too_long = format!("{ty} takes {} bytes, but the file holds {found}", ty.bytes());
            return Ok(Feed::One(Tensor::from_bytes(ty.clone(), &whole(ty.bytes() as u64, too_long)?)?));
        }
        let is_picture = PICTURES.contains(&extension) || image::is_picture(&opening);
        ensure!(is_picture, "it is not a .npy, PNG, JPEG or BMP file; name raw elements .bin");
        let too_long = format!("the picture is larger than the limit of {} bytes", image::MOST_BYTES);
        self.picture(&whole(image::MOST_BYTES, too_long)?)
    }

    /// `opening` has been read from the file, whose `length` is known unless it is a pipe.
    fn array(&self, opening: &[u8], mut file: File, length: Option<u64>) -> Result<Feed> {
        let (ty, mut content) = (&self.input.ty, opening.chain(&mut file));
        let header = npy::Header::read(&mut content)?;
        header.require(ty.dtype)?;
        let fits = |shape: &[usize]| shape == ty.shape || ty.shape.strip_prefix(&[1]) == Some(shape);
        let samples = match header.shape[..] {
            ref shape if fits(shape) => {
                return Ok(Feed::One(header.read_all(&mut content, ty.dtype)?.reshaped(&ty.shape[..])));
            }
            [samples, ref shape @ ..] if fits(shape) => samples,
            ref shape => bail!("the array's shape is {shape:?}, not {:?} or a stack of that", ty.shape),
        };
        ensure!(samples > 0, "the array holds no samples");
        let Some(length) = length.filter(|_| !header.column_major && ty.bytes() > 0) else {
            return Ok(Feed::Stacked { samples, elements: header.read_all(&mut content, ty.dtype)? });
        };
        // No header is as short as the opening.
        let start = file.stream_position()?;
        let (bytes, found) = (samples as u128 * ty.bytes() as u128, length.saturating_sub(start));
        ensure!(bytes == found.into(), "{samples} of {ty} take {bytes} bytes, but the file holds {found}");
        Ok(Feed::Stored { samples, file, header, start })
    }

    fn picture(&self, file: &[u8]) -> Result<Feed> {
        let stated =
            if self.normalisation.is_given() { None } else { self.card.normalization(self.position)? };
        let conversion = Conversion::new(self.input, self.normalisation, stated)?;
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
