//! Reports and messages as data, so that escaping happens once for each format.

use maud::{DOCTYPE, Markup, PreEscaped, html};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Tone {
    #[default]
    Plain,
    Bad,
    Good,
}

/// A piece of text, perhaps a link. Only configured addresses become links, never imported text.
#[derive(Clone, Debug, Default)]
pub struct Text {
    pub text: String,
    pub link: Option<String>,
    pub tone: Tone,
}

impl<T: Into<String>> From<T> for Text {
    fn from(text: T) -> Self {
        Self { text: text.into(), ..Self::default() }
    }
}

#[derive(Clone, Debug)]
pub enum Block {
    Heading(Text),
    Paragraph(Vec<Text>),
    /// A heading that starts with `>` makes its column flush right.
    Table {
        headings: Vec<&'static str>,
        rows: Vec<Vec<Text>>,
    },
}

#[derive(Clone, Debug, Default)]
pub struct Document {
    pub title: String,
    pub blocks: Vec<Block>,
}

const STYLE: &str = "body{font:15px/1.5 system-ui,sans-serif;max-width:60rem;margin:2rem auto;padding:0 1rem}\
    h1{font-size:1.5rem}h2{font-size:1.1rem;margin:2rem 0 .25rem}table{border-collapse:collapse;margin:.75rem 0}\
    th,td{padding:.25rem 1.25rem .25rem 0;border-bottom:1px solid #8884;text-align:left;overflow-wrap:anywhere}\
    .right{text-align:right;white-space:nowrap}.bad{color:#d1382e}.good{color:#16855a}";

/// Control characters could start a new line, table row or mail header, or steer a terminal.
pub(crate) fn one_line(text: &str) -> String {
    text.chars()
        .map(|c| if c.is_control() || matches!(c, '\u{2028}' | '\u{2029}') { ' ' } else { c })
        .collect()
}

fn escape_markdown(text: &str) -> String {
    let line = one_line(text);
    let mut escaped = String::new();
    for (index, character) in line.char_indices() {
        let rest = &line[index..];
        match character {
            '<' => escaped.push_str("&lt;"),
            '>' => escaped.push_str("&gt;"),
            '&' => escaped.push_str("&amp;"),
            // Forges notify whoever follows an at sign, even an escaped one.
            '@' => escaped.push_str("@&#8203;"),
            '\\' | '`' | '*' | '_' | '[' | ']' | '|' | '~' | '#' | '$' | '!' => {
                escaped.extend(['\\', character])
            }
            // A bare address would become a link.
            ':' if rest.starts_with("://") => escaped.push_str("\\:"),
            '.' if line[..index].ends_with("www") => escaped.push_str("\\."),
            _ => escaped.push(character),
        }
    }
    escaped
}

impl Text {
    fn markdown(&self) -> String {
        let text = escape_markdown(&self.text);
        match &self.link {
            Some(link) => format!("[{text}]({})", link.replace(' ', "%20").replace(')', "%29")),
            None if self.tone == Tone::Bad => format!("**{text}**"),
            None => text,
        }
    }

    fn html(&self) -> Markup {
        html! {
            @match (&self.link, self.tone) {
                (Some(link), _) => a href=(link) { (self.text) },
                (None, Tone::Bad) => strong.bad { (self.text) },
                (None, Tone::Good) => span.good { (self.text) },
                (None, Tone::Plain) => (self.text),
            }
        }
    }
}

impl Document {
    pub fn new(title: impl Into<String>) -> Self {
        Self { title: title.into(), blocks: Vec::new() }
    }

    pub fn heading(&mut self, text: impl Into<Text>) {
        self.blocks.push(Block::Heading(text.into()));
    }

    pub fn paragraph(&mut self, text: impl Into<Text>) {
        self.blocks.push(Block::Paragraph(vec![text.into()]));
    }

    /// Adds the first `limit` rows and says how many more there are. No rows, no table.
    pub fn table(&mut self, headings: &[&'static str], rows: impl Iterator<Item = Vec<Text>>, limit: usize) {
        let mut rows: Vec<Vec<Text>> = rows.collect();
        let left_out = rows.len().saturating_sub(limit);
        rows.truncate(limit);
        if !rows.is_empty() {
            self.blocks.push(Block::Table { headings: headings.to_vec(), rows });
        }
        if left_out > 0 {
            self.paragraph(format!("And {left_out} more."));
        }
    }

    pub fn markdown(&self) -> String {
        let row = |cells: Vec<String>| format!("| {} |\n", cells.join(" | "));
        let mut output = format!("# {}\n", escape_markdown(&self.title));
        for block in &self.blocks {
            output.push('\n');
            match block {
                Block::Heading(text) => output += &format!("## {}\n", text.markdown()),
                Block::Paragraph(texts) => {
                    output += &(texts.iter().map(Text::markdown).collect::<String>() + "\n")
                }
                Block::Table { headings, rows } => {
                    let rule =
                        |heading: &&str| if heading.starts_with('>') { "---:" } else { "---" }.to_owned();
                    output += &row(headings.iter().map(|heading| heading.replace('>', "")).collect());
                    output += &row(headings.iter().map(rule).collect());
                    output.extend(rows.iter().map(|cells| row(cells.iter().map(Text::markdown).collect())));
                }
            }
        }
        output
    }

    /// For mail and chat. Links of headings follow them; others are dropped.
    pub fn plain_text(&self) -> String {
        let line = |texts: &[Text], gap: &str| {
            let parts: Vec<String> = texts.iter().map(|text| one_line(&text.text)).collect();
            parts.join(gap).trim_end().to_owned()
        };
        let mut lines = vec![one_line(&self.title)];
        for block in &self.blocks {
            match block {
                Block::Heading(text) => {
                    lines.extend([String::new(), one_line(&text.text)]);
                    lines.extend(text.link.clone());
                }
                Block::Paragraph(texts) => lines.push(line(texts, "")),
                Block::Table { rows, .. } => {
                    lines.extend(rows.iter().map(|row| format!("  {}", line(row, "  "))))
                }
            }
        }
        lines.join("\n") + "\n"
    }

    /// A whole page that needs nothing else.
    pub fn html(&self) -> String {
        let page = html! {
            (DOCTYPE)
            html lang="en" {
                head {
                    meta charset="utf-8";
                    meta name="viewport" content="width=device-width, initial-scale=1";
                    meta name="color-scheme" content="light dark";
                    title { (self.title) }
                    style { (PreEscaped(STYLE)) }
                }
                body {
                    h1 { (self.title) }
                    @for block in &self.blocks { (block_html(block)) }
                }
            }
        };
        page.into_string() + "\n"
    }
}

fn block_html(block: &Block) -> Markup {
    html! {
        @match block {
            Block::Heading(text) => h2 { (text.html()) },
            Block::Paragraph(texts) => p { @for text in texts { (text.html()) } },
            Block::Table { headings, rows } => table {
                tr { @for heading in headings { th.right[heading.starts_with('>')] { (heading.replace('>', "")) } } }
                @for row in rows {
                    tr { @for (cell, heading) in row.iter().zip(headings) {
                        td.right[heading.starts_with('>')] { (cell.html()) }
                    } }
                }
            },
        }
    }
}
