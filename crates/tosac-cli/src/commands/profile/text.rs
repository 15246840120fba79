//! A profile, or a comparison of two, for the terminal.

use tosac_lab::profile::{Comparison, Content, Figure, Profile, Sheet};

use crate::lab::shortened;
use crate::output::printable;
use crate::table::Table;

const NAME_WIDTH: usize = 36;
const SHAPES_WIDTH: usize = 72;

pub fn profile(profile: &Profile, top: Option<usize>) -> String {
    let heading = printable(&format!("{} ({})", profile.name, profile.setting()));
    document(&heading, &profile.sheets(top), &profile.figures())
}

pub fn comparison(comparison: &Comparison, top: Option<usize>) -> String {
    let heading = format!("{}\nagainst {}", printable(&comparison.name), printable(&comparison.baseline));
    document(&heading, &comparison.sheets(top), &comparison.figures())
}

fn document(heading: &str, sheets: &[Sheet], figures: &[Figure]) -> String {
    let tables: String = sheets.iter().map(table).collect();
    let line = |Figure { title, value, remark, .. }: &Figure| match value.as_str() {
        "" => format!("{title:<15} {}\n", printable(remark)),
        value => format!("{title:<15} {value} ({})\n", printable(remark)),
    };
    format!("{heading}\n\n{tables}{}", figures.iter().map(line).collect::<String>())
}

fn table(sheet: &Sheet) -> String {
    let heading = |&(heading, content): &(&str, Content)| match content {
        Content::Number | Content::Change | Content::Share => format!(">{heading}"),
        _ => heading.to_owned(),
    };
    let headings: Vec<String> = sheet.columns.iter().map(heading).collect();
    let mut table = Table::new(headings.iter().map(String::as_str));
    for row in sheet.rows() {
        table.row(row.zip(&sheet.columns).map(|(text, (_, content))| match content {
            Content::Operator | Content::Name => shortened(text, NAME_WIDTH),
            Content::Shapes => shortened(text, SHAPES_WIDTH),
            _ => text.to_owned(),
        }));
    }
    let cut = match sheet.rows().len() {
        listed if listed < sheet.of => {
            format!(": the {} {listed} of {}; --top 0 lists all", sheet.kept, sheet.of)
        }
        _ => String::new(),
    };
    format!("{}{cut}\n{table}\n", sheet.title)
}
