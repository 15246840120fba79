//! A private folder for a compiler's files, which goes even if this process is killed.

use std::path::Path;
use std::process::{Child, Command};

use tempfile::TempDir;

use crate::{Error, Result};

/// Removed when it is dropped. If the process dies first, a sweeper ends the programs that work in it and
/// removes it. No signal handler could do that for `SIGKILL`, and a library must not install any.
pub struct WorkFolder {
    /// Declared first, so that the folder goes while the sweeper still stands by.
    folder: TempDir,
    /// A system without a shell has none.
    sweeper: Option<Sweeper>,
}

impl WorkFolder {
    pub fn new() -> Result<Self> {
        let mut builder = tempfile::Builder::new();
        #[cfg(unix)]
        builder.permissions(std::os::unix::fs::PermissionsExt::from_mode(0o700));
        let folder = builder.prefix("tosac-").tempdir();
        let folder = folder.map_err(Error::io("make a temporary folder (TMPDIR chooses where)"))?;
        Ok(Self { sweeper: Sweeper::start(folder.path()), folder })
    }

    pub fn path(&self) -> &Path {
        self.folder.path()
    }

    /// Has a program keep its own temporary files here, and end when this process does.
    pub(crate) fn adopt(&self, command: &mut Command) {
        command.env("TMPDIR", self.path());
        #[cfg(unix)]
        if let Some(Sweeper(leader)) = &self.sweeper {
            std::os::unix::process::CommandExt::process_group(command, leader.id() as i32);
        }
    }
}

/// A shell that leads a process group of its own, and waits for the end of a pipe that only this process holds.
struct Sweeper(Child);

impl Sweeper {
    #[cfg(unix)]
    fn start(folder: &Path) -> Option<Self> {
        use std::os::unix::process::CommandExt;
        use std::process::Stdio;

        // A program may write once more before it ends, so a removal that fails is repeated.
        const SCRIPT: &str = r#"trap '' TERM HUP INT; read -r line; kill -TERM 0
            command -p rm -rf -- "$1" || { command -p sleep 1; command -p rm -rf -- "$1"; }; kill -KILL 0"#;
        let mut shell = Command::new("/bin/sh");
        shell.args(["-c", SCRIPT, "tosac-sweeper"]).arg(folder).process_group(0);
        shell.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null()).spawn().ok().map(Self)
    }

    #[cfg(not(unix))]
    fn start(_: &Path) -> Option<Self> {
        None
    }
}

impl Drop for Sweeper {
    fn drop(&mut self) {
        // Closing the pipe would not do: the child of a `fork` may hold it too.
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}
