//! The parser's state, and the lists that types, attributes and operations are all written in.

use std::collections::HashMap;

use tosac_ir::Result;

use super::cursor::Cursor;
use crate::tosa::program::Declared;

/// The most bytes that tensors given by one repeated element may add up to, since they take no room in the file.
pub const MAX_REPEATED_BYTES: usize = 256 << 20;

pub struct Parser<'a> {
    pub cursor: Cursor<'a>,
    pub type_aliases: HashMap<&'a str, Declared>,
    pub repeated_bytes_left: usize,
    pub operations: usize,
}

impl<'a> Parser<'a> {
    pub fn new(text: &'a str) -> Self {
        Self {
            cursor: Cursor::new(text),
            type_aliases: HashMap::new(),
            repeated_bytes_left: MAX_REPEATED_BYTES,
            operations: 0,
        }
    }

    /// One or more items with commas between them.
    pub fn separated<T>(&mut self, mut item: impl FnMut(&mut Self) -> Result<T>) -> Result<Vec<T>> {
        let mut items = vec![item(self)?];
        while self.cursor.eat(",") {
            items.push(item(self)?);
        }
        Ok(items)
    }

    pub fn enclosed<T>(
        &mut self,
        open: &str,
        close: &str,
        item: impl FnMut(&mut Self) -> Result<T>,
    ) -> Result<Vec<T>> {
        self.cursor.expect(open)?;
        self.cursor.descend()?;
        let items = if self.cursor.sees(close) { Vec::new() } else { self.separated(item)? };
        self.cursor.ascend();
        self.cursor.expect(close)?;
        Ok(items)
    }
}
