//! Worker threads that answer within a microsecond, and sleep when the model is idle.
//!
//! A job is cut into pieces, and each thread has a lane of neighbouring pieces. A thread empties its own
//! lane first, so successive kernels find their input in the same core's cache. Then it takes what is
//! left in other lanes, so a worker that is asleep or has lost its core delays nobody.
#![allow(unsafe_code)]

use std::cell::UnsafeCell;
use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

/// How long a waiting thread keeps its core before it offers it to others.
const SPIN: Duration = Duration::from_micros(50);
/// How long an idle worker stays awake. It covers the calls between two shared ones.
const AWAKE: Duration = Duration::from_millis(1);

/// Called with the number of the thread and of the piece. It must not unwind.
pub(crate) type Work<'a> = dyn Fn(usize, usize) + Sync + 'a;

#[derive(Clone, Copy)]
struct Job {
    work: *const Work<'static>,
    pieces_per_lane: usize,
}

/// A counter with cache lines of its own.
#[derive(Default)]
#[repr(align(128))]
struct Counter(AtomicUsize);

struct Shared {
    /// Written while no piece is unfinished, and read only by a thread that holds a piece.
    job: UnsafeCell<Option<Job>>,
    /// The pieces of each lane that nobody has taken.
    lanes: Box<[Counter]>,
    unfinished: Counter,
    closing: AtomicBool,
}

// SAFETY: the counters order every access to `job`, as its comment says, and the work itself is `Sync`.
unsafe impl Sync for Shared {}
// SAFETY: the pointer in `job` is not owned, and is followed only while `Pool::run` is waiting.
unsafe impl Send for Shared {}

impl Shared {
    /// Runs pieces until none is left to take.
    fn work(&self, thread: usize) {
        for lane in (thread..self.lanes.len()).chain(0..thread) {
            while let Ok(left) = self.lanes[lane].0.fetch_update(Acquire, Relaxed, |left| left.checked_sub(1))
            {
                // SAFETY: this thread holds an unfinished piece, so `Pool::run` has written the job and
                // is still borrowing its work.
                let (work, pieces_per_lane) = unsafe {
                    let job = (*self.job.get()).expect("a piece belongs to a job");
                    (&*job.work, job.pieces_per_lane)
                };
                work(thread, (lane + 1) * pieces_per_lane - left);
                self.unfinished.0.fetch_sub(1, Release);
            }
        }
    }

    fn serve(&self, thread: usize) {
        let called = || self.lanes[thread].0.load(Relaxed) > 0 || self.closing.load(Relaxed);
        while !self.closing.load(Relaxed) {
            if wait_until(called, AWAKE) {
                self.work(thread);
            } else {
                thread::park();
            }
        }
    }
}

/// Waits without sleeping. Returns false if the time ran out first.
fn wait_until(ready: impl Fn() -> bool, patience: Duration) -> bool {
    let mut start = None;
    loop {
        for _ in 0..64 {
            if ready() {
                return true;
            }
            std::hint::spin_loop();
        }
        match start.get_or_insert_with(Instant::now).elapsed() {
            waited if waited > patience => return false,
            waited if waited > SPIN => thread::yield_now(),
            _ => {}
        }
    }
}

/// The calling thread, which is number 0, and its workers.
pub(crate) struct Pool {
    shared: Arc<Shared>,
    /// Worker `n` is thread `n + 1`.
    workers: Vec<JoinHandle<()>>,
    process: u32,
}

impl Pool {
    pub fn new(threads: usize) -> Self {
        let shared = Arc::new(Shared {
            job: UnsafeCell::new(None),
            lanes: (0..threads).map(|_| Counter::default()).collect(),
            unfinished: Counter::default(),
            closing: AtomicBool::new(false),
        });
        let spawn = |thread| {
            let shared = Arc::clone(&shared);
            thread::Builder::new().name(format!("tosac-{thread}")).spawn(move || shared.serve(thread)).ok()
        };
        // The lanes of workers that the system refuses are emptied by the others.
        let workers = (1..threads).map_while(spawn).collect();
        Self { shared, workers, process: std::process::id() }
    }

    /// Starts new workers in the child of a `fork`, which has none of its parent's threads.
    pub fn revive(&mut self) {
        if self.process != std::process::id() {
            *self = Self::new(self.shared.lanes.len());
        }
    }

    /// Calls `work` once for each of `lanes * pieces_per_lane` pieces, and returns when all are done.
    pub fn run(&mut self, lanes: usize, pieces_per_lane: usize, work: &Work<'_>) {
        let shared = &*self.shared;
        let lanes = &shared.lanes[..lanes];
        // SAFETY: only the lifetime changes, and this function outlasts every use. No piece is
        // unfinished, so no other thread reads the job.
        unsafe {
            let work = std::mem::transmute::<*const Work<'_>, *const Work<'static>>(work);
            *shared.job.get() = Some(Job { work, pieces_per_lane });
        }
        shared.unfinished.0.store(lanes.len() * pieces_per_lane, Relaxed);
        for lane in lanes {
            lane.0.store(pieces_per_lane, Release);
        }
        for worker in self.workers.iter().take(lanes.len() - 1) {
            worker.thread().unpark();
        }
        shared.work(0);
        wait_until(|| shared.unfinished.0.load(Acquire) == 0, Duration::MAX);
    }
}

impl Drop for Pool {
    fn drop(&mut self) {
        let workers = std::mem::take(&mut self.workers);
        if self.process != std::process::id() {
            // These handles name the parent's threads, and joining them would never end.
            std::mem::forget(workers);
            return;
        }
        self.shared.closing.store(true, Relaxed);
        for worker in workers {
            worker.thread().unpark();
            let _ = worker.join();
        }
    }
}
