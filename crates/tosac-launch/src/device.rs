//! The places where a model can run, and the command that reaches each.

use std::fmt;
use std::path::Path;
use std::process::Command;
use std::str::FromStr;

use tosac_runtime::split_words;
use tosac_target::Target;

use crate::board::Board;
use crate::{Error, Result};

/// The status with which ssh and adb report a failure of their own.
const LINK_FAILED: i32 = 255;

/// The value of `--device`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Device {
    /// This process. It needs no launcher.
    Local,
    Qemu,
    /// `[user@]host[:port]`.
    Ssh(String),
    /// A serial number, which may be empty if there is one device.
    Adb(String),
    /// A command that is given the runner's path, runs it somewhere and prints what it prints.
    Exec(String),
}

impl FromStr for Device {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let is_plain = |name: &str| !name.starts_with('-') && !name.contains(char::is_whitespace);
        match text.split_once(':') {
            None if text == "local" => Some(Self::Local),
            None if text == "qemu" => Some(Self::Qemu),
            Some(("exec", command)) if !command.trim().is_empty() => Some(Self::Exec(command.into())),
            Some((scheme, rest)) => match (scheme, rest.strip_prefix("//").filter(|name| is_plain(name))) {
                ("ssh", Some(host)) if !host.is_empty() => Some(Self::Ssh(host.into())),
                ("adb", Some(serial)) => Some(Self::Adb(serial.into())),
                _ => None,
            },
            None => None,
        }
        .ok_or_else(|| {
            Error::Unsuitable("expected local, qemu, ssh://USER@HOST, adb://SERIAL or exec:COMMAND".into())
        })
    }
}

impl fmt::Display for Device {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Local => write!(formatter, "local"),
            Self::Qemu => write!(formatter, "qemu"),
            Self::Ssh(host) => write!(formatter, "ssh://{host}"),
            Self::Adb(serial) => write!(formatter, "adb://{serial}"),
            Self::Exec(command) => write!(formatter, "exec:{command}"),
        }
    }
}

impl Device {
    /// Fails with the reason if the device cannot run the target.
    pub fn check(&self, target: &Target) -> Result<()> {
        Board::new(target, self).map(drop)
    }

    /// Whether the runner is sent through the command's stdin, ahead of the requests.
    pub(crate) fn is_remote(&self) -> bool {
        matches!(self, Self::Ssh(_) | Self::Adb(_))
    }

    /// Whether the requests are linked into the runner, because the device can only write.
    pub(crate) fn is_scripted(&self) -> bool {
        matches!(self, Self::Exec(_))
    }

    /// Whether this exit status of the command means that the link broke, not the runner.
    pub(crate) fn lost_link(&self, status: i32) -> bool {
        self.is_remote() && status == LINK_FAILED
    }

    /// The command that starts `program`, which is `bytes` long.
    pub(crate) fn command(&self, board: &Board, program: &Path, bytes: usize) -> Result<Command> {
        let path = program.to_string_lossy().into_owned();
        let words: Vec<String> = match self {
            Self::Local => vec![path],
            Self::Qemu => board.emulator.iter().map(ToString::to_string).chain([path]).collect(),
            Self::Exec(command) => [split_words(command)?, vec![path]].concat(),
            Self::Ssh(_) => {
                let ssh = std::env::var("TOSAC_SSH").ok().filter(|command| !command.trim().is_empty());
                let options = ["-T", "-oBatchMode=yes", "-oServerAliveInterval=5", "--"].map(String::from);
                let remote = [self.to_string(), receive_and_run("${TMPDIR:-/tmp}", bytes)];
                [&split_words(ssh.as_deref().unwrap_or("ssh"))?[..], &options, &remote].concat()
            }
            Self::Adb(serial) => {
                let choice = if serial.is_empty() { vec![] } else { vec!["-s", serial] };
                let script = receive_and_run("${TMPDIR:-/data/local/tmp}", bytes);
                [&["adb"], &choice[..], &["shell", "-T", &script]]
                    .concat()
                    .into_iter()
                    .map(String::from)
                    .collect()
            }
        };
        let mut command = Command::new(&words[0]);
        command.args(&words[1..]);
        Ok(command)
    }
}

/// A command for any login shell that saves a program from stdin and runs it. The file is removed if the
/// transfer breaks off, and otherwise by the program as it starts. A crash shows as a status above 128.
fn receive_and_run(folder: &str, bytes: usize) -> String {
    let script = [
        format!("file=$(mktemp \"{folder}/tosac.XXXXXX\") || exit"),
        "trap \"rm -f \\\"\\$file\\\"\" EXIT".to_owned(),
        "trap exit HUP INT PIPE TERM".to_owned(),
        "ulimit -c 0".to_owned(),
        format!("head -c {bytes} >\"$file\" && [ $(wc -c <\"$file\") -eq {bytes} ] || exit"),
        "chmod 700 \"$file\" && \"$file\" --remove-self".to_owned(),
    ];
    format!("sh -c '{}'", script.join("; "))
}
