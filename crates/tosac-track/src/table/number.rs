//! Numbers with either decimal mark and with digit groups.

/// The character between the whole part and the fraction.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum DecimalMark {
    Point,
    Comma,
}

impl DecimalMark {
    pub(super) fn other(self) -> Self {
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

    /// The convention that most cells need, counting those that make sense under only one.
    pub(super) fn shown_by<'a>(cells: impl Iterator<Item = &'a str>) -> Option<Self> {
        let mut lead_of_point = 0_i64;
        for cell in cells.filter(|cell| cell.len() < 40 && cell.contains(['.', ','])) {
            let cell = cell.trim().trim_end_matches(|c: char| c.is_alphabetic() || c == ' ');
            lead_of_point += i64::from(Self::Point.parse(cell).is_some());
            lead_of_point -= i64::from(Self::Comma.parse(cell).is_some());
        }
        match lead_of_point {
            0 => None,
            1.. => Some(Self::Point),
            _ => Some(Self::Comma),
        }
    }
}

/// Whether the cell is one of the usual ways to say "no value".
pub(super) fn is_blank(text: &str) -> bool {
    const SPELLINGS: [&str; 10] = ["", "-", "--", "–", "—", "na", "n/a", "#n/a", "nan", "null"];
    SPELLINGS.iter().any(|blank| blank.eq_ignore_ascii_case(text)) || text.eq_ignore_ascii_case("none")
}
