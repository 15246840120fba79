//! Numbers with either decimal mark and with digit groups.

/// The character between the whole part and the fraction.
#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum DecimalMark {
    Point,
    Comma,
}

impl DecimalMark {
    fn other(self) -> Self {
        match self {
            Self::Point => Self::Comma,
            Self::Comma => Self::Point,
        }
    }

    fn symbol(self) -> char {
        match self {
            Self::Point => '.',
            Self::Comma => ',',
        }
    }

    /// Reads `text` under this convention. Groups must be well formed, so `1,5` is never 15.
    pub(crate) fn parse(self, text: &str) -> Option<f64> {
        let (sign, unsigned) = match text.strip_prefix(['-', '\u{2212}']) {
            Some(rest) => ("-", rest),
            None => ("", text.strip_prefix('+').unwrap_or(text)),
        };
        let (digits, exponent) = unsigned.split_once(['e', 'E']).unwrap_or((unsigned, "0"));
        let (whole, fraction) = digits.split_once(self.symbol()).unwrap_or((digits, ""));
        let separators = [self.other().symbol(), ' ', '\u{a0}', '\u{202f}', '\u{2009}', '\'', '’', '_'];
        let groups: Vec<&str> = whole.split(separators).collect();
        if let [first, middle @ .., last] = groups.as_slice() {
            // Indian groups have two digits, bar the last.
            let well_formed = (1..=3).contains(&first.len())
                && !first.starts_with('0')
                && middle.iter().all(|group| matches!(group.len(), 2 | 3))
                && last.len() == 3;
            if !well_formed {
                return None;
            }
        }
        let whole = groups.concat();
        if !whole.bytes().chain(fraction.bytes()).all(|byte| byte.is_ascii_digit()) {
            return None;
        }
        format!("{sign}{whole}.{fraction}e{exponent}").parse().ok().filter(|x: &f64| x.is_finite())
    }
}

/// How many cells make sense under only one of the conventions.
#[derive(Clone, Copy, Default)]
pub(super) struct Votes {
    point: usize,
    comma: usize,
}

impl Votes {
    pub fn count(&mut self, cell: &str) {
        let number = cell.trim_end_matches(|c: char| c.is_alphabetic() || " /%".contains(c));
        match (DecimalMark::Point.parse(number), DecimalMark::Comma.parse(number)) {
            (Some(_), None) => self.point += 1,
            (None, Some(_)) => self.comma += 1,
            _ => {}
        }
    }

    /// A few odd cells do not spoil it.
    pub fn winner(self) -> Option<DecimalMark> {
        let wins = |own: usize, other: usize| own > 10 * other;
        (wins(self.point, self.comma).then_some(DecimalMark::Point))
            .or(wins(self.comma, self.point).then_some(DecimalMark::Comma))
    }

    pub fn total(all: impl Iterator<Item = Self>) -> Self {
        all.fold(Self::default(), |a, b| Self { point: a.point + b.point, comma: a.comma + b.comma })
    }
}

/// Whether the cell is one of the usual ways to say "no value".
pub(super) fn is_blank(text: &str) -> bool {
    const SPELLINGS: [&str; 13] =
        ["", "-", "--", "–", "—", "na", "n/a", "#n/a", "nan", "null", "none", "skip", "skipped"];
    SPELLINGS.iter().any(|blank| blank.eq_ignore_ascii_case(text))
}
