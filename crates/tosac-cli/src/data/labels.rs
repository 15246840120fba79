//! The names of a classifier's classes.

use std::collections::HashMap;
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};

use super::files;
use super::text::{self, Line, MOST_TITLE_LINES, SEPARATORS};

/// A model's classes. Without names, they go by their numbers.
pub struct Labels {
    pub classes: usize,
    names: Vec<String>,
    /// By the name in lower case.
    found: HashMap<String, Vec<usize>>,
}

impl Labels {
    pub fn unnamed(classes: usize) -> Self {
        Self { classes, names: Vec::new(), found: HashMap::new() }
    }

    pub fn read(path: &Path, classes: usize) -> Result<Self> {
        Self::parse(&files::read(path, text::MOST_BYTES)?, classes)
            .with_context(|| path.display().to_string())
    }

    /// Reads one name a line, in order or each with its index.
    pub fn parse(file: &[u8], classes: usize) -> Result<Self> {
        let mut lines = text::lines(file)?;
        if lines.len() > classes {
            drop_other_columns(&mut lines);
        }
        let mut names = match numbered(&lines, classes)? {
            Some(names) => names,
            None => {
                // A class may have no name.
                if lines.len() != classes {
                    lines.retain(|line| !line.text.is_empty());
                }
                let is_heading = |line: &Line| text::is_class_heading(&line.text);
                let spare = lines.len().saturating_sub(classes).min(MOST_TITLE_LINES);
                let start = lines[..spare].iter().rposition(is_heading).map_or(0, |heading| heading + 1);
                lines[start..].iter().map(|line| text::unquoted(&line.text)).collect()
            }
        };
        // Half of ImageNet's classifiers have an extra first class, and label files follow either half.
        if names.len() == classes + 1 && names[0].eq_ignore_ascii_case("background") {
            names.remove(0);
        }
        ensure!(
            names.len() == classes,
            "it has {} labels, but the model scores {classes} classes",
            names.len()
        );
        let mut found = HashMap::<_, Vec<_>>::new();
        for (class, name) in names.iter().enumerate() {
            found.entry(name.to_lowercase()).or_default().push(class);
        }
        Ok(Self { classes, names, found })
    }

    pub fn name(&self, class: usize) -> Option<&str> {
        self.names.get(class).map(String::as_str)
    }

    /// The class that a name or a number stands for.
    pub fn class(&self, text: &str) -> Result<usize> {
        let similar = self.found.get(&text.to_lowercase()).map_or(&[][..], Vec::as_slice);
        let equal: Vec<usize> = similar.iter().copied().filter(|&class| self.names[class] == text).collect();
        match *if equal.is_empty() { similar } else { &equal } {
            [class] => Ok(class),
            [first, second, ..] => {
                bail!("{text:?} names both class {first} and class {second}; give its number")
            }
            [] => text::whole_number(text).filter(|&class| class < self.classes).with_context(|| {
                format!("{text:?} is neither one of the labels nor a class below {}", self.classes)
            }),
        }
    }
}

/// Turns a table with a header into a plain list, with the indices if it has a column of them.
fn drop_other_columns(lines: &mut Vec<Line>) {
    const INDEX_HEADINGS: [&str; 7] = ["index", "idx", "id", "no", "number", "classid", "labelid"];
    let is_header = |(at, separator): &(usize, char)| {
        let cells = lines[*at].cells(*separator);
        let has_number = cells.iter().any(|cell| text::whole_number(cell).is_some());
        cells.len() > 1 && !has_number && cells.iter().any(|cell| text::is_class_heading(cell))
    };
    let mut places =
        (0..lines.len().min(MOST_TITLE_LINES)).flat_map(|at| SEPARATORS.map(|separator| (at, separator)));
    let Some((at, separator)) = places.find(is_header) else { return };
    let header = lines[at].cells(separator);
    let rows = lines[at + 1..].iter().filter(|line| !line.is_blank());
    let rows: Vec<_> = rows.map(|line| (line.number, line.cells(separator))).collect();
    // A row of another width may have lost a cell, or gained one from a comma in its name.
    let (rows, others): (Vec<_>, Vec<_>) = rows.into_iter().partition(|(_, cells)| cells.len() > 1);
    let cell = |cells: &[String], column: usize| cells.get(column).cloned().unwrap_or_default();
    let is_numeric =
        |column: usize| rows.iter().all(|(_, cells)| text::whole_number(&cell(cells, column)).is_some());
    let may_be_index = |heading: &str| {
        text::is_class_heading(heading)
            || INDEX_HEADINGS.contains(&heading.replace(['_', ' ', '.'], "").to_lowercase().as_str())
    };
    let index = (0..header.len()).find(|&column| may_be_index(&header[column]) && is_numeric(column));
    let name =
        (0..header.len()).find(|&column| text::is_class_heading(&header[column]) && Some(column) != index);
    let is_regular =
        rows.iter().all(|(_, cells)| cells.len() <= header.len()) && (others.is_empty() || index.is_some());
    let Some(name) = name.filter(|_| is_regular) else { return };
    let line = |(number, cells): &(usize, Vec<String>)| {
        let index = index.map(|index| cell(cells, index) + "\t").unwrap_or_default();
        Line { number: *number, text: index + &cell(cells, name) }
    };
    *lines = rows.iter().map(line).collect();
}

/// A line's index and name.
type Split = fn(&str) -> Option<(usize, String)>;

fn index_first(line: &str) -> Option<(usize, String)> {
    let separates =
        |character: char| character.is_whitespace() || character == ':' || SEPARATORS.contains(&character);
    let (index, name) = line.split_once(separates)?;
    let name = name.trim_start();
    let name = name.strip_prefix(separates).unwrap_or(name);
    Some((text::whole_number(&text::unquoted(index))?, text::unquoted(name)))
}

/// A space does not count here, or `level 2` would have an index.
fn index_last(line: &str) -> Option<(usize, String)> {
    let (name, index) = line.rsplit_once(SEPARATORS)?;
    Some((text::whole_number(&text::unquoted(index))?, text::unquoted(name)))
}

/// The names in the order of their indices, if the lines have those.
fn numbered(lines: &[Line], classes: usize) -> Result<Option<Vec<String>>> {
    let lines: Vec<&Line> = lines.iter().filter(|line| !line.is_blank()).collect();
    for split in [index_first as Split, index_last] {
        let entries = lines.iter().filter_map(|line| Some((line.number, split(&line.text)?)));
        let mut entries: Vec<(usize, (usize, String))> = entries.collect();
        // In `30 km/h` and `50 km/h`, the numbers are part of the names.
        if 2 * entries.iter().filter(|(_, (index, _))| *index <= classes).count() <= lines.len().min(classes)
        {
            continue;
        }
        // Titles above the list and remarks below it do no harm if the list is whole.
        let count = entries.len();
        let mut plain = lines.iter().filter(|line| line.number > entries[0].0 && split(&line.text).is_none());
        if let Some(line) = plain.next().filter(|line| count < classes || line.number < entries[count - 1].0)
        {
            bail!("line {} has no index, though others have", line.number);
        }
        entries.sort_by_key(|(_, (index, _))| *index);
        let first = usize::from(entries[0].1.0 == 1 && count == classes);
        for (position, (line, (index, _))) in entries.iter().enumerate() {
            let wanted = first + position;
            ensure!(
                *index >= wanted,
                "lines {} and {line} both have the index {index}",
                entries[position - 1].0
            );
            ensure!(*index == wanted, "no line has the index {wanted}");
        }
        return Ok(Some(entries.into_iter().map(|(_, (_, name))| name).collect()));
    }
    Ok(None)
}
