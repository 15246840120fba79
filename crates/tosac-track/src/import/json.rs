//! A place in a JSON document, so that errors can name it.

use std::borrow::Cow;

use anyhow::{Context, Result, anyhow};
use jiff::Timestamp;
use serde_json::Value;

use super::dates::parse_date;

/// Parses JSON, taking for null the `NaN` and `Infinity` that Python and Google Benchmark write.
pub(super) fn parse(text: &str) -> Result<Value> {
    serde_json::from_str(text)
        .or_else(|error| match without_non_finite(text) {
            Cow::Owned(mended) => serde_json::from_str(&mended),
            Cow::Borrowed(_) => Err(error),
        })
        .context("it is not valid JSON")
}

fn without_non_finite(text: &str) -> Cow<'_, str> {
    let mut mended = String::new();
    let (mut copied, mut in_string, mut escaped) = (0, false, false);
    for (index, character) in text.char_indices() {
        if in_string {
            in_string = escaped || character != '"';
            escaped = !escaped && character == '\\';
        } else if character == '"' {
            in_string = true;
        } else if index >= copied
            && let Some(word) =
                ["NaN", "-NaN", "Infinity", "-Infinity"].iter().find(|word| text[index..].starts_with(**word))
        {
            mended.extend([&text[copied..index], "null"]);
            copied = index + word.len();
        }
    }
    if copied == 0 { Cow::Borrowed(text) } else { Cow::Owned(mended + &text[copied..]) }
}

/// What is absent reads as null.
pub struct Node<'a> {
    pub value: &'a Value,
    path: String,
}

impl<'a> Node<'a> {
    pub fn root(value: &'a Value) -> Self {
        Self { value, path: String::new() }
    }

    pub fn get(&self, key: &str) -> Self {
        Self { value: &self.value[key], path: format!("{}.{key}", self.path) }
    }

    pub fn has(&self, key: &str) -> bool {
        !self.value[key].is_null()
    }

    fn expected(&self, what: &str) -> anyhow::Error {
        let found: String = self.value.to_string().chars().take(60).collect();
        anyhow!(
            "{} should be {what}, and is {}",
            self.path,
            if self.value.is_null() { "missing" } else { &found }
        )
    }

    pub fn items(&self) -> Result<Vec<Self>> {
        let items = self.value.as_array().ok_or_else(|| self.expected("a list"))?;
        let node = |(index, value)| Self { value, path: format!("{}[{index}]", self.path) };
        Ok(items.iter().enumerate().map(node).collect())
    }

    pub fn entries(&self) -> Result<Vec<(&'a str, Self)>> {
        let entries = self.value.as_object().ok_or_else(|| self.expected("an object"))?;
        Ok(entries.keys().map(|key| (key.as_str(), self.get(key))).collect())
    }

    pub fn number(&self) -> Result<f64> {
        let in_text = || self.value.as_str()?.trim().parse().ok().filter(|number: &f64| number.is_finite());
        self.value.as_f64().or_else(in_text).ok_or_else(|| self.expected("a number"))
    }

    pub fn numbers(&self) -> Result<Vec<f64>> {
        self.items()?.iter().map(Self::number).collect()
    }

    pub fn text(&self) -> Result<&'a str> {
        self.value.as_str().ok_or_else(|| self.expected("text"))
    }

    pub fn optional_text(&self) -> Option<&'a str> {
        self.value.as_str().filter(|text| !text.is_empty())
    }

    pub fn optional_date(&self) -> Result<Option<Timestamp>> {
        self.optional_text()
            .map(|text| parse_date(text, None).map_err(|_| self.expected("a date")))
            .transpose()
    }
}
