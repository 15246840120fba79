//! The tokens of MLIR text, read on demand.

use tosac_ir::{Error, Result, bail, ensure};

/// The deepest nesting of regions, lists and dictionaries together.
const MAX_DEPTH: usize = 64;

pub struct Cursor<'a> {
    rest: &'a str,
    line: usize,
    depth: usize,
}

fn is_word_byte(byte: u8) -> bool {
    byte.is_ascii_alphanumeric() || b"_.$".contains(&byte)
}

impl<'a> Cursor<'a> {
    pub fn new(text: &'a str) -> Self {
        Self { rest: text.strip_prefix('\u{feff}').unwrap_or(text), line: 1, depth: 0 }
    }

    pub fn line(&self) -> usize {
        self.line
    }

    /// Skips spaces and comments, and shows what follows.
    pub fn ahead(&mut self) -> &'a str {
        loop {
            match self.rest.as_bytes() {
                [b'\n', ..] => self.line += 1,
                [b' ' | b'\t' | b'\r', ..] => {}
                [b'/', b'/', ..] => {
                    self.advance(self.rest.find(['\n', '\r']).unwrap_or(self.rest.len()));
                    continue;
                }
                _ => return self.rest,
            }
            self.advance(1);
        }
    }

    /// Takes some bytes, which must hold no line's end.
    pub fn advance(&mut self, length: usize) -> &'a str {
        let (taken, rest) = self.rest.split_at(length);
        self.rest = rest;
        taken
    }

    pub fn sees(&mut self, token: &str) -> bool {
        self.ahead().starts_with(token)
    }

    pub fn eat(&mut self, token: &str) -> bool {
        self.sees(token) && !self.advance(token.len()).is_empty()
    }

    pub fn expect(&mut self, token: &str) -> Result<()> {
        if self.eat(token) { Ok(()) } else { Err(self.unexpected(&format!("`{token}`"))) }
    }

    pub fn unexpected(&mut self, expected: &str) -> Error {
        let found: String = self.ahead().chars().take_while(|c| !matches!(c, '\n' | '\r')).take(30).collect();
        let found = if found.is_empty() { "the end of the file".into() } else { format!("{found:?}") };
        Error::new(format!("expected {expected}, found {found}"))
    }

    pub fn take_while(&mut self, fits: impl Fn(u8) -> bool) -> &'a str {
        let length = self.ahead().bytes().take_while(|&byte| fits(byte)).count();
        self.advance(length)
    }

    /// The bare identifier that comes next, which may be empty.
    pub fn peek_word(&mut self) -> &'a str {
        let ahead = self.ahead();
        &ahead[..ahead.bytes().take_while(|&byte| is_word_byte(byte)).count()]
    }

    pub fn word(&mut self) -> &'a str {
        self.take_while(is_word_byte)
    }

    pub fn eat_word(&mut self, word: &str) -> bool {
        self.peek_word() == word && self.eat(word)
    }

    /// A name with a sign in front, such as `%0`, `^bb0`, `#loc` or `!tosa.shape`.
    pub fn prefixed(&mut self, sign: char) -> Result<&'a str> {
        let length = self
            .ahead()
            .strip_prefix(sign)
            .map(|name| name.bytes().take_while(|&b| is_word_byte(b) || b == b'-').count());
        match length {
            Some(length @ 1..) => Ok(self.advance(length + 1)),
            _ => Err(self.unexpected(&format!("a name that starts with `{sign}`"))),
        }
    }

    /// The text of an integer, a float or a hexadecimal number.
    pub fn number(&mut self) -> &'a str {
        let bytes = self.ahead().as_bytes();
        let continues = |at: &usize| match bytes[*at] {
            b'+' | b'-' => *at == 0 || matches!(bytes[*at - 1], b'e' | b'E'),
            byte => byte.is_ascii_alphanumeric() || byte == b'.',
        };
        self.advance((0..bytes.len()).take_while(continues).count())
    }

    pub fn integer<T: std::str::FromStr>(&mut self) -> Result<T> {
        let text = self.number();
        text.parse().map_err(|_| {
            if text.is_empty() { self.unexpected("an integer") } else { unfit(text, "an integer") }
        })
    }

    /// The text between quotes, with its escapes as they stand.
    pub fn raw_string(&mut self) -> Result<&'a str> {
        self.expect("\"")?;
        let (bytes, mut length) = (self.rest.as_bytes(), 0);
        loop {
            match bytes.get(length) {
                Some(b'"') => break,
                Some(b'\\') if bytes.get(length + 1) != Some(&b'\n') => length += 2,
                Some(b'\n') | None => bail!("a string has no end"),
                Some(_) => length += 1,
            }
        }
        Ok(&self.advance(length + 1)[..length])
    }

    pub fn string(&mut self) -> Result<String> {
        let (mut rest, mut bytes) = (self.raw_string()?.as_bytes(), Vec::new());
        while !rest.is_empty() {
            let (byte, length) = match *rest {
                [b'\\', b'n', ..] => (b'\n', 2),
                [b'\\', b't', ..] => (b'\t', 2),
                [b'\\', byte @ (b'"' | b'\\'), ..] => (byte, 2),
                [b'\\', ..] => match rest.get(1..3).and_then(hex_byte) {
                    Some(byte) => (byte, 3),
                    None => bail!("a string has an unknown escape"),
                },
                _ => (rest[0], 1),
            };
            bytes.push(byte);
            rest = &rest[length..];
        }
        Ok(String::from_utf8_lossy(&bytes).into_owned())
    }

    /// A bare identifier or a string.
    pub fn name(&mut self) -> Result<String> {
        match self.word() {
            "" if self.sees("\"") => self.string(),
            "" => Err(self.unexpected("a name")),
            word => Ok(word.into()),
        }
    }

    /// Skips from an opening bracket of any kind to the one that closes it, and returns all that text.
    pub fn skip_brackets(&mut self) -> Result<&'a str> {
        let (start, mut open) = (self.ahead(), 0_usize);
        loop {
            match self.ahead().as_bytes() {
                [] => bail!("a bracket is never closed"),
                [b'"', ..] => drop(self.raw_string()?),
                [b'-', b'>', ..] | [b'>', b'=', ..] => drop(self.advance(2)),
                [byte, ..] => {
                    open = (open + usize::from(b"([{<".contains(byte)))
                        .saturating_sub(usize::from(b")]}>".contains(byte)));
                    self.advance(self.rest.ceil_char_boundary(1));
                }
            }
            if open == 0 {
                return Ok(&start[..start.len() - self.rest.len()]);
            }
        }
    }

    pub fn descend(&mut self) -> Result<()> {
        self.depth += 1;
        ensure!(self.depth <= MAX_DEPTH, "brackets nest deeper than the limit of {MAX_DEPTH}");
        Ok(())
    }

    pub fn ascend(&mut self) {
        self.depth -= 1;
    }
}

pub fn unfit(text: &str, expected: &str) -> Error {
    Error::new(format!("{:?} is not {expected} that fits here", &text[..text.floor_char_boundary(40)]))
}

pub fn hex_byte(digits: &[u8]) -> Option<u8> {
    let &[high, low] = digits else { return None };
    Some((char::from(high).to_digit(16)? << 4 | char::from(low).to_digit(16)?) as u8)
}
