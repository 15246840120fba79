//! A conversation with a runner, and the account of how it ended if it did.

use std::collections::VecDeque;
use std::process::ExitStatus;
use std::sync::Arc;
use std::sync::mpsc::RecvTimeoutError;
use std::time::{Duration, Instant};

use crate::connection::Connection;
use crate::protocol::{Message, Request};
use crate::runner::{MOST_RUNS, Program};
use crate::{Device, Error, Level, Log, Reply, Result, Runner, Unit};

/// The lines of the log that an error repeats.
const LAST_WORDS: usize = 8;
/// A runner that can end itself at the timeout is given this long to do so.
const WATCHDOG_GRACE: Duration = Duration::from_secs(2);
/// Connecting, booting or flashing may take this long, however short the timeout of a run is.
const LEAST_START_TIME: Duration = Duration::from_secs(30);
/// Longer timeouts are cut to this, which a device's 32-bit timer can hold.
const LONGEST_TIMEOUT: Duration = Duration::from_secs(1 << 24);
const ALARM_SIGNAL: i32 = 14;

/// One instance of a model on a device. After a failure the next run starts afresh, in the initial state.
pub struct Session {
    runner: Arc<Runner>,
    timeout: Duration,
    log: Log,
    live: Option<(Connection, Program)>,
    needs_reset: bool,
    /// For a device that starts anew with each request: the requests that led to the present state.
    history: Vec<Vec<u8>>,
    /// Where the runner is, if it has started, and what it last logged.
    started: bool,
    layer: Option<usize>,
    last_words: VecDeque<String>,
}

impl Session {
    /// Nothing starts until the first run. `timeout` bounds each request.
    pub fn new(runner: Arc<Runner>, timeout: Duration, log: Log) -> Self {
        Self {
            runner,
            timeout: timeout.min(LONGEST_TIMEOUT),
            log,
            live: None,
            needs_reset: true,
            history: Vec::new(),
            started: false,
            layer: None,
            last_words: VecDeque::new(),
        }
    }

    pub fn unit(&self) -> Unit {
        self.runner.unit()
    }

    pub fn reset(&mut self) {
        self.needs_reset = true;
    }

    /// Runs the model once. The runner reports each layer as it starts, so that a failure can name it.
    pub fn run(&mut self, inputs: &[&[u8]], outputs: &mut [&mut [u8]]) -> Result<()> {
        let request = Request { runs: 1, trace: true, wants_outputs: true, ..Request::default() };
        let reply = self.exchange(request, inputs)?;
        let (got, wanted) = (reply.outputs.len(), outputs.iter().map(|output| output.len()).sum::<usize>());
        if got != wanted {
            return Err(self.failure(&format!("sent {got} bytes of output instead of {wanted}")));
        }
        let mut rest = &reply.outputs[..];
        for output in outputs {
            output.copy_from_slice(&rest[..output.len()]);
            rest = &rest[output.len()..];
        }
        Ok(())
    }

    /// Runs the model in silence for about `duration`, or once where every run gives the same count.
    pub fn measure(&mut self, inputs: &[&[u8]], duration: Duration) -> Result<Reply> {
        let mut all = Reply::default();
        let (mut runs, mut spent) = (1, Duration::ZERO);
        loop {
            let start = Instant::now();
            let reply = self.exchange(Request { runs, ..Request::default() }, inputs)?;
            let took = match self.unit() {
                Unit::Nanoseconds => Duration::from_nanos(reply.counts.iter().sum()),
                _ => start.elapsed(),
            };
            spent += start.elapsed();
            all.add(reply);
            if self.unit().is_exact() || (spent >= duration && all.counts.len() > 1) {
                return Ok(all);
            }
            let budget = duration.saturating_sub(spent).min(self.timeout / 4);
            runs = (budget.div_duration_f64(took / runs) as u32).clamp(1, MOST_RUNS);
        }
    }

    fn exchange(&mut self, request: Request, inputs: &[&[u8]]) -> Result<Reply> {
        if std::mem::take(&mut self.needs_reset) || !self.runner.model.stateful {
            self.history.clear();
        }
        let timeout_s = self.timeout.as_secs_f64().ceil().max(1.0) as u32;
        let request = Request { reset: self.history.is_empty(), timeout_s, ..request };
        let result = self.deliver(request, inputs);
        if self.runner.device.is_scripted() || self.history.is_empty() {
            self.history.push(Request { trace: false, wants_outputs: false, ..request }.encode(inputs));
        }
        let broken = matches!(result, Err(Error::Device(_) | Error::Toolchain(_)));
        self.needs_reset = broken;
        if broken || self.runner.device.is_scripted() {
            self.live = None;
        }
        result
    }

    fn deliver(&mut self, request: Request, inputs: &[&[u8]]) -> Result<Reply> {
        let bytes = request.encode(inputs);
        if self.runner.device.is_scripted() {
            self.start(Some(&[self.history.concat(), bytes].concat()))?;
            for _ in 0..self.history.len() {
                self.await_reply()?;
            }
        } else {
            if self.live.is_none() {
                self.start(None)?;
            }
            self.connection().send(bytes);
        }
        match self.await_reply()? {
            (reply, 0) if reply.counts.len() == request.runs as usize => Ok(reply),
            (_, 0) => Err(self.failure("left some counts out of its reply")),
            (_, status) => Err(Error::Status(status)),
        }
    }

    fn start(&mut self, script: Option<&[u8]>) -> Result<()> {
        let Runner { device, board, .. } = &*self.runner;
        let program = self.runner.link(script)?;
        let image = std::fs::read(&program.path).map_err(tosac_runtime::Error::io("read the runner"))?;
        let command = device.command(board, &program.path, image.len())?;
        (self.log)(Level::Debug, &format!("starting {command:?}"));
        let name = command.get_program().display().to_string();
        let connection = Connection::open(command).map_err(|error| {
            let advice =
                if *device == Device::Qemu { format!("; install {}", board.package) } else { String::new() };
            Error::Device(format!("cannot start {name}: {error}{advice}"))
        })?;
        if device.is_remote() {
            connection.send(image);
        }
        (self.live, self.started, self.layer) = (Some((connection, program)), false, None);
        self.last_words.clear();
        let deadline = Instant::now() + self.timeout.max(LEAST_START_TIME);
        while self.next_message(deadline)? != Message::Ready {}
        self.started = true;
        Ok(())
    }

    fn connection(&mut self) -> &mut Connection {
        &mut self.live.as_mut().expect("the runner was started").0
    }

    /// The reply to one request, and the model's status.
    fn await_reply(&mut self) -> Result<(Reply, u32)> {
        let grace = if self.unit() == Unit::Nanoseconds { WATCHDOG_GRACE } else { Duration::ZERO };
        let deadline = Instant::now() + self.timeout + grace;
        let per_thousand = u128::from(self.runner.board.steps_per_thousand);
        let units = |steps: u64| (u128::from(steps) * 1000 / per_thousand) as u64;
        let mut reply = Reply::default();
        loop {
            match self.next_message(deadline)? {
                Message::Enter(layer) => self.layer = Some(layer),
                Message::Count(steps) => {
                    self.layer = None;
                    reply.counts.push(units(steps));
                }
                Message::Stack(bytes) => reply.stack_bytes = reply.stack_bytes.max(Some(bytes)),
                Message::Probe(probe) => {
                    reply.probes.push(crate::Probe { total: units(probe.total), ..probe })
                }
                Message::Data(bytes) => reply.outputs.extend(bytes),
                Message::Done(status) => return Ok((reply, status)),
                Message::Ready => return Err(self.failure("restarted")),
                Message::Fault(cause) => {
                    return Err(self.failure(&format!("crashed (fault status {cause:#x})")));
                }
                Message::Garbled(line) => {
                    return Err(self.failure(&format!("sent the damaged line {line:?}")));
                }
                Message::Log(..) => {}
            }
        }
    }

    fn next_message(&mut self, deadline: Instant) -> Result<Message> {
        match self.connection().receive(deadline) {
            Ok(Message::Log(level, line)) => {
                // QEMU's boards complain of the network that they are not given.
                let level = if line.ends_with("has no peer") { Level::Debug } else { level };
                (self.log)(level, &line);
                if level < Level::Debug {
                    self.last_words.push_back(line.clone());
                    self.last_words.drain(..self.last_words.len().saturating_sub(LAST_WORDS));
                }
                Ok(Message::Log(level, line))
            }
            Ok(message) => Ok(message),
            Err(RecvTimeoutError::Timeout) => Err(self.failure(&self.hang())),
            Err(RecvTimeoutError::Disconnected) => {
                let status = self.connection().close();
                Err(self.failure(&self.ending(status)))
            }
        }
    }

    fn hang(&self) -> String {
        let waited = if self.started { self.timeout } else { self.timeout.max(LEAST_START_TIME) };
        format!("hung (no result in {waited:?}; --timeout sets the limit)")
    }

    /// How the runner ended, from the status of the command that reached it.
    fn ending(&self, status: Option<ExitStatus>) -> String {
        let code = status.and_then(|status| status.code());
        #[cfg(unix)]
        let own_signal = status.and_then(|status| std::os::unix::process::ExitStatusExt::signal(&status));
        #[cfg(not(unix))]
        let own_signal = None;
        let device = &self.runner.device;
        let link_broke = code.map_or(device.is_remote(), |code| device.lost_link(code));
        // A shell reports its child's signal as 128 more.
        match own_signal.or(code.filter(|&code| code > 128).map(|code| code - 128)) {
            _ if link_broke && self.started => "lost its connection".to_owned(),
            _ if link_broke => "could not be reached".to_owned(),
            Some(ALARM_SIGNAL) => self.hang(),
            Some(signal) => format!("crashed ({})", signal_name(signal)),
            None if device.is_remote() && self.started => "lost its connection".to_owned(),
            None => format!("ended{}", code.map(|code| format!(" with status {code}")).unwrap_or_default()),
        }
    }

    fn failure(&self, what: &str) -> Error {
        let place = match self.layer.and_then(|layer| self.runner.model.layers.get(layer)) {
            Some(name) => format!(" in {name}"),
            None if self.started => String::new(),
            None => " before the runner started".to_owned(),
        };
        let log: String = self.last_words.iter().map(|line| format!("\n  {}", line.escape_debug())).collect();
        Error::Device(format!("the device {} {what}{place}{log}", self.runner.device))
    }
}

impl Reply {
    fn add(&mut self, more: Self) {
        self.counts.extend(more.counts);
        self.stack_bytes = self.stack_bytes.max(more.stack_bytes);
        for probe in more.probes {
            match self
                .probes
                .iter_mut()
                .find(|known| (known.layer, known.inner_loop) == (probe.layer, probe.inner_loop))
            {
                Some(known) => {
                    known.entries += probe.entries;
                    known.total += probe.total;
                }
                None => self.probes.push(probe),
            }
        }
    }
}

fn signal_name(signal: i32) -> String {
    match signal {
        4 => "illegal instruction".to_owned(),
        5 => "trap".to_owned(),
        6 => "abort".to_owned(),
        8 => "arithmetic fault".to_owned(),
        9 => "killed".to_owned(),
        11 => "segmentation fault".to_owned(),
        _ => format!("signal {signal}"),
    }
}
