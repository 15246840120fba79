//! A streaming reader that works out a table's separator, header row and decimal mark
//! from its first bytes.

use std::fs::File;
use std::io::{self, Cursor, Read};
use std::path::Path;

use anyhow::{Context, Result, anyhow, bail, ensure};
use csv::ByteRecord;

use super::number::{DecimalMark, Votes, is_blank};
use super::writer::looks_like_formula;
use crate::text::{NOT_UTF8, decoder};

/// The header must lie within this many bytes and rows of the start.
const SAMPLE_BYTES: u64 = 1 << 20;
const SAMPLE_ROWS: usize = 50;
/// How many cells vote on the decimal mark.
const SAMPLE_CELLS: usize = 20_000;
const SEPARATORS: [u8; 4] = *b",;\t|";

/// Lower case, letters and digits only: the form in which column names are compared.
pub fn simplify(name: &str) -> String {
    name.chars().filter(|c| c.is_alphanumeric()).flat_map(char::to_lowercase).collect()
}

fn clean(cell: &str) -> &str {
    let cell = cell.trim_matches(|c: char| c.is_whitespace() || matches!(c, '\u{feff}' | '\u{200b}'));
    // Excel's way to protect leading zeros.
    let cell = cell.strip_prefix("=\"").and_then(|rest| rest.strip_suffix('"')).unwrap_or(cell);
    cell.strip_prefix('\'').filter(|rest| looks_like_formula(rest)).unwrap_or(cell)
}

/// Empty if it is not text, which [`TableReader::next_row`] refuses.
fn cell_text(bytes: &[u8]) -> &str {
    clean(str::from_utf8(bytes).unwrap_or_default())
}

/// A table's column names.
#[derive(Clone, Debug, Default)]
pub struct Header {
    names: Vec<String>,
    simplified: Vec<String>,
}

impl Header {
    fn of(record: &ByteRecord) -> Self {
        let names: Vec<String> = record.iter().map(|cell| cell_text(cell).to_owned()).collect();
        Self { simplified: names.iter().map(|name| simplify(name)).collect(), names }
    }

    /// As the file spells them.
    pub fn names(&self) -> &[String] {
        &self.names
    }

    /// The first column called `name`, ignoring case, spaces and punctuation.
    pub fn find(&self, name: &str) -> Option<usize> {
        let wanted = simplify(name);
        self.simplified.iter().position(|name| *name == wanted)
    }

    /// The column of the first of `names` that the table has.
    pub fn find_any(&self, names: &[&str]) -> Option<usize> {
        names.iter().find_map(|name| self.find(name))
    }

    /// The header with these columns nameless.
    pub(crate) fn without(&self, columns: &[usize]) -> Self {
        let mut header = self.clone();
        for &column in columns {
            header.names[column].clear();
            header.simplified[column].clear();
        }
        header
    }

    fn width(&self) -> usize {
        self.names.iter().filter(|name| !name.is_empty()).count()
    }

    fn is_repeated_by(&self, record: &ByteRecord) -> bool {
        record.len() == self.names.len()
            && record.iter().zip(&self.names).all(|(cell, name)| cell_text(cell) == name)
    }
}

fn csv_reader<R: Read>(input: R, separator: u8) -> csv::Reader<R> {
    csv::ReaderBuilder::new()
        .delimiter(separator)
        .has_headers(false)
        .flexible(true)
        .buffer_capacity(1 << 16)
        .from_reader(input)
}

/// The separator, the number of records before the header, and the header. A row that the caller
/// recognises wins; failing that the first of the widest, so that a missing column can be named.
fn find_header(sample: &[u8], is_header: impl Fn(&Header) -> bool) -> Option<(u8, usize, Header)> {
    let mut best = None;
    let mut best_score = (false, 0);
    for separator in SEPARATORS {
        let records = csv_reader(sample, separator).into_byte_records().map_while(Result::ok);
        for (index, record) in records.take(SAMPLE_ROWS).enumerate() {
            let header = Header::of(&record);
            let score = (is_header(&header), header.width());
            if score > best_score {
                best_score = score;
                best = Some((separator, index, header));
            }
            if score.0 {
                break;
            }
        }
    }
    best
}

/// Gives every line a `\n`, and nothing else, as its end, so that line numbers come out right.
struct UnixLines<R> {
    input: R,
    after_return: bool,
}

impl<R: Read> Read for UnixLines<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        loop {
            let count = self.input.read(buffer)?;
            if count == 0 || !(self.after_return || buffer[..count].contains(&b'\r')) {
                return Ok(count);
            }
            let mut kept = 0;
            for index in 0..count {
                let byte = buffer[index];
                if !(self.after_return && byte == b'\n') {
                    buffer[kept] = if byte == b'\r' { b'\n' } else { byte };
                    kept += 1;
                }
                self.after_return = byte == b'\r';
            }
            if kept > 0 {
                return Ok(kept);
            }
        }
    }
}

fn read_sample(input: &mut impl Read) -> io::Result<Vec<u8>> {
    let mut sample = Vec::new();
    input.take(SAMPLE_BYTES).read_to_end(&mut sample)?;
    Ok(sample)
}

pub(crate) fn refuse_workbook(name: &str, start: &[u8]) -> Result<()> {
    ensure!(
        !start.starts_with(b"PK\x03\x04") && !start.starts_with(b"\xd0\xcf\x11\xe0"),
        "{name} is a workbook or an archive; save the table as CSV"
    );
    Ok(())
}

/// Reads the rows under a table's header, skipping blank rows and repeats of the header.
pub struct TableReader<'a> {
    csv: csv::Reader<Box<dyn Read + 'a>>,
    record: ByteRecord,
    name: String,
    preamble: Vec<String>,
    header: Header,
    has_commas_between_cells: bool,
    /// For each column, what its first cells show of the decimal mark.
    votes: Vec<Votes>,
    /// What the columns of numbers show together.
    shown: Option<DecimalMark>,
    stated: Option<DecimalMark>,
}

impl<'a> TableReader<'a> {
    /// Opens a file. `is_header` recognises the header among any title lines before it.
    pub fn open(path: &Path, is_header: impl Fn(&Header) -> bool) -> Result<Self> {
        let file = File::open(path).with_context(|| format!("cannot read {}", path.display()))?;
        Self::new(&path.display().to_string(), file, is_header)
    }

    /// Reads from `input`, which errors call `name`.
    pub fn new(name: &str, input: impl Read + 'a, is_header: impl Fn(&Header) -> bool) -> Result<Self> {
        let mut text = UnixLines { input: decoder(input, None), after_return: false };
        let sample = read_sample(&mut text).with_context(|| format!("cannot read {name}"))?;
        refuse_workbook(name, &sample)?;
        ensure!(!sample.contains(&0), "{name} {NOT_UTF8}");
        if let Err(error) = str::from_utf8(&sample)
            && error.error_len().is_some()
        {
            let line = sample[..error.valid_up_to()].iter().filter(|&&byte| byte == b'\n').count() + 1;
            bail!("{name}, line {line} {NOT_UTF8}");
        }
        let (separator, skipped, header) =
            find_header(&sample, is_header).with_context(|| format!("{name} is empty"))?;

        let body =
            csv_reader(&sample[..], separator).into_byte_records().map_while(Result::ok).skip(skipped + 1);
        let mut votes = vec![Votes::default(); header.names.len()];
        let mut voters = 0;
        for record in body {
            for (votes, cell) in votes.iter_mut().zip(&record) {
                if cell.len() < 40 && (cell.contains(&b'.') || cell.contains(&b',')) {
                    votes.count(cell_text(cell));
                    voters += 1;
                }
            }
            if voters >= SAMPLE_CELLS {
                break;
            }
        }

        // The extra line break ends a last line that lacks one, which `Row::line` relies on.
        let input: Box<dyn Read> = Box::new(Cursor::new(sample).chain(text).chain(&b"\n"[..]));
        let mut csv = csv_reader(input, separator);
        let mut record = ByteRecord::new();
        let mut preamble = Vec::new();
        for _ in 0..skipped {
            csv.read_byte_record(&mut record)?;
            preamble.push(Header::of(&record).names.join(","));
        }
        csv.read_byte_record(&mut record)?;
        Ok(Self {
            csv,
            record,
            name: name.to_owned(),
            preamble,
            header,
            has_commas_between_cells: separator == b',',
            shown: Votes::total(votes.iter().copied()).winner(),
            votes,
            stated: None,
        })
    }

    pub fn header(&self) -> &Header {
        &self.header
    }

    /// The lines above the header, with commas between their cells.
    pub fn preamble(&self) -> &[String] {
        &self.preamble
    }

    /// The column called `name`, or an error that names it.
    pub fn require(&self, name: &str) -> Result<usize> {
        self.header.find(name).with_context(|| format!("{} has no column {name:?}", self.name))
    }

    /// Settles how to read a number such as `1,234`.
    pub fn set_decimal_mark(&mut self, mark: DecimalMark) {
        self.stated = Some(mark);
    }

    /// Lets only these columns show the decimal mark. A version such as `1.2` says nothing about it.
    pub fn set_number_columns(&mut self, columns: &[usize]) {
        self.shown =
            Votes::total(columns.iter().filter_map(|&column| self.votes.get(column)).copied()).winner();
    }

    pub fn next_row(&mut self) -> Result<Option<Row<'_, 'a>>> {
        while self
            .csv
            .read_byte_record(&mut self.record)
            .with_context(|| format!("cannot read {}", self.name))?
        {
            let is_empty = self.record.as_slice().iter().all(u8::is_ascii_whitespace);
            if !is_empty && !self.header.is_repeated_by(&self.record) {
                let row = Row { table: self };
                let is_text = str::from_utf8(self.record.as_slice()).is_ok();
                ensure!(is_text, "{}, line {} {NOT_UTF8}", self.name, row.line());
                return Ok(Some(row));
            }
        }
        Ok(None)
    }
}

/// One row. Cells past its end are empty.
#[derive(Clone, Copy)]
pub struct Row<'r, 'a> {
    table: &'r TableReader<'a>,
}

impl<'r> Row<'r, '_> {
    /// The line of the file on which the row ends, from 1.
    pub fn line(&self) -> u64 {
        self.table.csv.position().line().saturating_sub(1)
    }

    /// How many cells the row has, which may differ from the header's count.
    pub fn width(&self) -> usize {
        self.table.record.len()
    }

    /// The cell, trimmed.
    pub fn text(&self, column: usize) -> &'r str {
        cell_text(self.table.record.get(column).unwrap_or_default())
    }

    /// The cell as a number, or `None` if it is empty or says `n/a`, `NaN`, `-` or the like.
    pub fn number(&self, column: usize) -> Result<Option<f64>> {
        self.number_in(column, self.text(column))
    }

    /// As [`Row::number`], for a part of the cell such as the `1,5` of `1,5 ms`.
    pub fn number_in(&self, column: usize, text: &str) -> Result<Option<f64>> {
        if let Ok(whole) = text.parse::<i64>() {
            return Ok(Some(whole as f64));
        }
        if is_blank(text) {
            return Ok(None);
        }
        let (with_point, with_comma) = match (DecimalMark::Point.parse(text), DecimalMark::Comma.parse(text))
        {
            (Some(with_point), Some(with_comma)) if with_point != with_comma => (with_point, with_comma),
            (None, None) => bail!(self.error(column, "is not a number")),
            (with_point, with_comma) => return Ok(with_point.or(with_comma)),
        };
        let table = self.table;
        // Whoever writes decimal commas separates cells with something else, or quotes them.
        let is_plain = table.has_commas_between_cells && !text.contains(',');
        let in_column = || table.votes.get(column)?.winner();
        match table.stated.or_else(in_column).or(table.shown).or(is_plain.then_some(DecimalMark::Point)) {
            Some(DecimalMark::Point) => Ok(Some(with_point)),
            Some(DecimalMark::Comma) => Ok(Some(with_comma)),
            None => {
                let remedy = "write it without digit groups, or import it with --decimal point or comma";
                bail!(self.error(column, &format!("could be {with_point} or {with_comma}; {remedy}")))
            }
        }
    }

    /// An error that gives the file, line, column and cell, followed by `problem`.
    pub fn error(&self, column: usize, problem: &str) -> anyhow::Error {
        let cell: String = self.text(column).chars().take(60).collect();
        let title = self.table.header.names.get(column).cloned().unwrap_or_else(|| (column + 1).to_string());
        anyhow!("{}, line {}, column {title:?}: {cell:?} {problem}", self.table.name, self.line())
    }
}
