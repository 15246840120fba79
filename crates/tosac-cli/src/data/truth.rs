//! The true class of each sample.

use std::collections::{HashMap, HashSet};
use std::path::{Component, Path};

use anyhow::{Context, Result, bail, ensure};
use tosac::DType;

use super::labels::Labels;
use super::samples::Samples;
use super::text::{self, Line, MOST_TITLE_LINES, SEPARATORS};
use super::{files, npy};

/// Reads a .npy file of integers, text with one class a line, or rows of a sample and its class in any order.
pub fn read(path: &Path, labels: &Labels, samples: &Samples<'_>) -> Result<Vec<usize>> {
    let file = files::read(path, text::MOST_BYTES)?;
    let parse = || {
        let truth = if file.starts_with(npy::MAGIC) {
            in_array(&file, labels.classes)?
        } else {
            let mut lines = text::lines(&file)?;
            lines.retain(|line| !line.is_blank());
            in_lines(&lines, labels, samples)?
        };
        ensure!(
            truth.len() == samples.count(),
            "it has {} classes for {} samples",
            truth.len(),
            samples.count()
        );
        Ok(truth)
    };
    parse().with_context(|| path.display().to_string())
}

fn in_array(mut file: &[u8], classes: usize) -> Result<Vec<usize>> {
    let header = npy::Header::read(&mut file)?;
    let types = [DType::I8, DType::U8, DType::I16, DType::U16, DType::I32, DType::U32];
    let dtype = types.into_iter().find(|&dtype| header.holds(dtype)).unwrap_or(DType::I64);
    let class = |value: i64| {
        let class = usize::try_from(value).ok().filter(|&class| class < classes);
        class.with_context(|| format!("{value} is not a class below {classes}"))
    };
    header.read_all(&mut file, dtype)?.ints().into_iter().map(class).collect()
}

fn in_lines(lines: &[Line], labels: &Labels, samples: &Samples<'_>) -> Result<Vec<usize>> {
    let class = |line: &Line| {
        labels.class(&text::unquoted(&line.text)).with_context(|| format!("line {}", line.number))
    };
    let spare = lines.len().saturating_sub(samples.count()).min(MOST_TITLE_LINES);
    let is_heading = |line: &Line| text::is_class_heading(&line.text) && class(line).is_err();
    let start = lines[..spare].iter().rposition(is_heading).map_or(0, |heading| heading + 1);
    let listed = lines[start..].iter().map(class).collect::<Result<Vec<_>>>();
    listed.or_else(|error| match Table::find(lines, &Finder::new(samples)) {
        Some(table) => table.classes(labels, samples),
        None if lines.iter().all(|line| line.text.contains(SEPARATORS)) => {
            Err(error.context(format!("no row names a sample, such as {:?}", samples.name(0))))
        }
        None => Err(error),
    })
}

/// Finds samples by what a row calls them: a path from anywhere, with or without the extension, or a position.
struct Finder {
    /// The samples whose paths end in these parts.
    endings: HashMap<Vec<String>, Vec<usize>>,
    /// By sample: how many parts of its path are inside the folder that was given.
    depths: Vec<usize>,
}

/// The samples that a name fits, and how many of its parts agree.
type Found<'a> = (&'a [usize], usize);

impl Finder {
    fn new(samples: &Samples<'_>) -> Self {
        let (mut endings, mut depths) = (HashMap::<_, Vec<_>>::new(), Vec::new());
        for sample in 0..samples.count() {
            let (path, depth) = match samples.file(sample) {
                Some((path, depth)) => (std::path::absolute(path).unwrap_or(path.to_owned()), depth),
                None => (sample.to_string().into(), 1),
            };
            let mut spellings = vec![parts(&path), parts(&path.with_extension(""))];
            spellings.dedup();
            for parts in spellings {
                (0..parts.len())
                    .for_each(|start| endings.entry(parts[start..].to_vec()).or_default().push(sample));
            }
            depths.push(depth);
        }
        Self { endings, depths }
    }

    /// A name may start with folders of another machine, but must then keep the sample's subfolder.
    fn find(&self, name: &str) -> Option<Found<'_>> {
        let parts = parts(Path::new(&name.replace('\\', "/")));
        let longest = parts.len().saturating_sub(MOST_PARTS)..parts.len();
        let (start, found) =
            longest.into_iter().find_map(|start| Some((start, self.endings.get(&parts[start..])?)))?;
        let agreeing = parts.len() - start;
        (start == 0 || agreeing >= self.depths[found[0]]).then_some((found, agreeing))
    }
}

/// The most parts of a row's path that are compared.
const MOST_PARTS: usize = 32;

fn parts(path: &Path) -> Vec<String> {
    let named = path.components().filter(|part| matches!(part, Component::Normal(_)));
    named.map(|part| part.as_os_str().to_string_lossy().to_lowercase()).collect()
}

/// The rows that name samples.
struct Table {
    rows: Vec<Row>,
    /// The column of the samples, and that of the classes if a header names it.
    key: usize,
    headed: Option<usize>,
}

struct Row {
    line: usize,
    cells: Vec<String>,
    samples: Vec<usize>,
    agreeing: usize,
}

impl Table {
    /// Takes the separator and the column that name the most samples.
    fn find(lines: &[Line], finder: &Finder) -> Option<Self> {
        const MOST_COLUMNS: usize = 8;
        let mut best: Option<(usize, Self)> = None;
        for separator in SEPARATORS.into_iter().chain([' ']) {
            let split = lines.iter().filter(|line| line.text.contains(separator));
            let split: Vec<_> = split.map(|line| (line.number, line.cells(separator))).collect();
            let headed = split.iter().take(MOST_TITLE_LINES).find_map(|(_, cells)| {
                // `name` may head the files.
                cells
                    .iter()
                    .rposition(|cell| text::is_class_heading(cell) && !cell.eq_ignore_ascii_case("name"))
            });
            for key in (0..MOST_COLUMNS).filter(|&key| Some(key) != headed) {
                let row = |(line, cells): &(usize, Vec<String>)| {
                    let (samples, agreeing) = finder.find(cells.get(key)?)?;
                    let samples = samples.iter().copied().take(2).collect();
                    Some(Row { line: *line, cells: cells.clone(), samples, agreeing })
                };
                let rows: Vec<Row> = split.iter().filter_map(row).collect();
                let named = rows.iter().map(|row| row.samples[0]).collect::<HashSet<_>>().len();
                if named > best.as_ref().map_or(0, |(most, _)| *most) {
                    best = Some((named, Self { rows, key, headed }));
                }
            }
        }
        best.map(|(_, table)| table)
    }

    fn classes(&self, labels: &Labels, samples: &Samples<'_>) -> Result<Vec<usize>> {
        let mut chosen: Vec<Option<(&Row, usize)>> = vec![None; samples.count()];
        for row in &self.rows {
            let (line, name, sample) = (row.line, &row.cells[self.key], row.samples[0]);
            if let Some(&other) = row.samples.get(1) {
                bail!("line {line}: {name:?} may be {} or {}", samples.name(sample), samples.name(other));
            }
            let class = self.class(row, labels).with_context(|| format!("line {line}"))?;
            match chosen[sample] {
                Some((earlier, _)) if earlier.agreeing > row.agreeing => {}
                Some((earlier, other)) if earlier.agreeing == row.agreeing && other != class => {
                    bail!("lines {} and {line} give {} different classes", earlier.line, samples.name(sample))
                }
                _ => chosen[sample] = Some((row, class)),
            }
        }
        let class = |(sample, chosen): (usize, Option<(&Row, usize)>)| {
            chosen
                .map(|(_, class)| class)
                .with_context(|| format!("no row names the sample {}", samples.name(sample)))
        };
        chosen.into_iter().enumerate().map(class).collect()
    }

    fn class(&self, row: &Row, labels: &Labels) -> Result<usize> {
        if let Some(column) = self.headed {
            return labels.class(row.cells.get(column).map_or("", String::as_str));
        }
        let others =
            row.cells.iter().enumerate().filter(|(column, cell)| *column != self.key && !cell.is_empty());
        match others.map(|(_, cell)| cell.as_str()).collect::<Vec<_>>()[..] {
            [only] => labels.class(only),
            [] => bail!("the row has no class"),
            // Many of ImageNet's names have commas in them.
            ref several => labels.class(&several.join(", ")).ok().context(
                "the row has more than a sample and a class; add a header that calls one column `label`",
            ),
        }
    }
}
