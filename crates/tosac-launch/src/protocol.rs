//! The messages between the launcher and the runner.
//!
//! A request is five little-endian 32-bit words and the bytes of every input. The runner answers in lines
//! of text, which survive any console, with numbers in hexadecimal. Other lines are the device's log.
//!
//! | line | meaning |
//! |---|---|
//! | `@tosac ready 0` | the runner has started |
//! | `@tosac enter LAYER` | a traced run has reached this layer |
//! | `@tosac count N` | the counter's steps in one run |
//! | `@tosac stack BYTES` | the stack that one run used |
//! | `@tosac probe LAYER PLACE ENTRIES TOTAL` | the sum over the runs for a layer (place 0) or a loop in it |
//! | `@tosac data BYTES` | the next bytes of the outputs |
//! | `@tosac log LEVEL TEXT` | a line of the log |
//! | `@tosac fault CAUSE` | the processor has stopped the runner |
//! | `@tosac done STATUS` | the request is answered |

use crate::Level;

const PREFIX: &str = "@tosac ";

#[derive(Clone, Copy, Default)]
pub(crate) struct Request {
    /// Resets the state first.
    pub reset: bool,
    pub runs: u32,
    /// Reports each layer as it starts.
    pub trace: bool,
    pub wants_outputs: bool,
    pub timeout_s: u32,
}

impl Request {
    pub fn encode(self, inputs: &[&[u8]]) -> Vec<u8> {
        let words =
            [self.reset.into(), self.runs, self.trace.into(), self.wants_outputs.into(), self.timeout_s];
        [words.map(u32::to_le_bytes).as_flattened(), &inputs.concat()].concat()
    }
}

/// What a device measured.
#[derive(Clone, Debug, Default)]
pub struct Reply {
    /// One for each run, in the session's unit.
    pub counts: Vec<u64>,
    /// Those that were entered, summed over the runs.
    pub probes: Vec<Probe>,
    /// The most stack that a run used, where the device can tell.
    pub stack_bytes: Option<u64>,
    /// All outputs, one after another.
    pub(crate) outputs: Vec<u8>,
}

/// What was counted between the two ends of one probe.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Probe {
    pub layer: usize,
    /// The number of a loop in that layer, or `None` for the whole of it.
    pub inner_loop: Option<usize>,
    pub entries: u64,
    pub total: u64,
}

#[derive(Debug, PartialEq, Eq)]
pub(crate) enum Message {
    Ready,
    Enter(usize),
    Count(u64),
    Stack(u64),
    Probe(Probe),
    Data(Vec<u8>),
    Log(Level, String),
    Fault(u64),
    Done(u32),
    /// A line with the prefix that is none of the above.
    Garbled(String),
}

impl Message {
    /// A console may put a time or a name in front of each line. A line that is not the runner's
    /// own is logged at `level`.
    pub fn parse(line: &str, level: Level) -> Self {
        match line.trim_end().split_once(PREFIX) {
            Some((_, message)) => Self::known(message).unwrap_or_else(|| Self::Garbled(message.to_owned())),
            None => Self::Log(level, line.trim_end().to_owned()),
        }
    }

    fn known(message: &str) -> Option<Self> {
        let (kind, rest) = message.split_once(' ')?;
        let mut numbers = rest.split(' ').map(|field| u64::from_str_radix(field, 16).ok());
        let mut number = || numbers.next().flatten();
        Some(match kind {
            "ready" => Self::Ready,
            "enter" => Self::Enter(number()? as usize),
            "count" => Self::Count(number()?),
            "stack" => Self::Stack(number()?),
            "probe" => Self::Probe(Probe {
                layer: number()? as usize,
                inner_loop: (number()? as usize).checked_sub(1),
                entries: number()?,
                total: number()?,
            }),
            "fault" => Self::Fault(number()?),
            "done" => Self::Done(number()? as u32),
            "log" => {
                let levels = [Level::Error, Level::Warning, Level::Info, Level::Debug];
                Self::Log(
                    *levels.get(number()? as usize)?,
                    rest.split_once(' ').unwrap_or_default().1.to_owned(),
                )
            }
            "data" => {
                let byte = |at: usize| u8::from_str_radix(rest.get(at..at + 2)?, 16).ok();
                Self::Data((0..rest.len()).step_by(2).map(byte).collect::<Option<_>>()?)
            }
            _ => return None,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(line: &str) -> Message {
        Message::parse(line, Level::Info)
    }

    #[test]
    fn lines_survive_a_console_and_damage_is_noticed() {
        assert_eq!(parse("[0.12] @tosac data 00ff7f\r\n"), Message::Data(vec![0, 255, 127]));
        assert_eq!(
            parse("@tosac probe 2 0 1 1f"),
            Message::Probe(Probe { layer: 2, inner_loop: None, entries: 1, total: 31 })
        );
        assert_eq!(parse("@tosac log 1 low battery"), Message::Log(Level::Warning, "low battery".into()));
        assert_eq!(parse("booting\n"), Message::Log(Level::Info, "booting".into()));
        for damaged in ["data 00f", "data 0é", "count", "probe 1 2", "log 9 x", "unknown 1"] {
            assert_eq!(parse(&format!("{PREFIX}{damaged}")), Message::Garbled(damaged.into()));
        }
    }
}
