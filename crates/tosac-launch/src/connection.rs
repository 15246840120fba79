//! A child process whose pipes never block the caller.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::process::{Child, Command, ExitStatus, Stdio};
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender, SyncSender};
use std::thread;
use std::time::{Duration, Instant};

use crate::Level;
use crate::protocol::Message;

/// A longer line is read as several.
const LONGEST_LINE: u64 = 4096;
/// Lines that may wait to be read before the child has to.
const QUEUED_LINES: usize = 4096;
/// How long a child has to end by itself, or when asked to, before it is killed.
const GRACE: Duration = Duration::from_secs(1);

pub(crate) struct Connection {
    child: Child,
    /// Dropping it closes the child's stdin.
    outgoing: Option<Sender<Vec<u8>>>,
    incoming: Receiver<Message>,
}

impl Connection {
    pub fn open(mut command: Command) -> io::Result<Self> {
        let mut child =
            command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn()?;
        let (Some(mut stdin), Some(stdout), Some(stderr)) =
            (child.stdin.take(), child.stdout.take(), child.stderr.take())
        else {
            unreachable!("all three are piped");
        };
        let (outgoing, to_write) = mpsc::channel::<Vec<u8>>();
        let (read, incoming) = mpsc::sync_channel(QUEUED_LINES);
        let connection = Self { child, outgoing: Some(outgoing), incoming };
        thread::Builder::new()
            .spawn(move || to_write.iter().try_for_each(|bytes| stdin.write_all(&bytes)))?;
        relay(stdout, Level::Info, read.clone())?;
        // Debuggers print a board's semihosting output on either stream.
        relay(stderr, Level::Warning, read)?;
        Ok(connection)
    }

    /// If the child has gone, `receive` says so.
    pub fn send(&self, bytes: Vec<u8>) {
        let _ = self.outgoing.as_ref().map(|outgoing| outgoing.send(bytes));
    }

    pub fn receive(&self, deadline: Instant) -> Result<Message, RecvTimeoutError> {
        let left = deadline.checked_duration_since(Instant::now()).ok_or(RecvTimeoutError::Timeout)?;
        self.incoming.recv_timeout(left)
    }

    /// Closes the child's input, and gives its status if it ends soon.
    pub fn close(&mut self) -> Option<ExitStatus> {
        self.outgoing = None;
        let start = Instant::now();
        while start.elapsed() < GRACE {
            match self.child.try_wait() {
                Ok(None) => thread::sleep(Duration::from_millis(1)),
                ended => return ended.ok().flatten(),
            }
        }
        None
    }
}

impl Drop for Connection {
    fn drop(&mut self) {
        if self.close().is_some() {
            return;
        }
        // A board's script gets the chance to stop its debugger.
        #[cfg(unix)]
        let _ = rustix::process::kill_process(
            rustix::process::Pid::from_child(&self.child),
            rustix::process::Signal::TERM,
        );
        if self.close().is_none() {
            let _ = self.child.kill();
            let _ = self.child.wait();
        }
    }
}

/// Passes on a stream's lines. Those that are not the runner's own are logged at `level`.
fn relay(stream: impl Read + Send + 'static, level: Level, messages: SyncSender<Message>) -> io::Result<()> {
    let (mut reader, mut line) = (BufReader::new(stream), Vec::new());
    let work = move || {
        while reader.by_ref().take(LONGEST_LINE).read_until(b'\n', &mut line).is_ok_and(|bytes| bytes > 0) {
            if messages.send(Message::parse(&String::from_utf8_lossy(&line), level)).is_err() {
                break;
            }
            line.clear();
        }
    };
    thread::Builder::new().spawn(work).map(drop)
}
