//! Worker threads that answer within a microsecond, and sleep when the model is idle.
//!
//! A job is cut into pieces, and each thread has a lane of neighbouring pieces. A thread empties its own
//! lane first, so successive kernels find their input in the same core's cache. Then it takes what is
//! left in other lanes, so a worker that is asleep or has lost its core delays nobody.
#![allow(unsafe_code)]

use std::cell::UnsafeCell;
use std::mem::MaybeUninit;
use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicU32};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

/// How long a waiting thread keeps its core before it offers it to others.
const SPIN: Duration = Duration::from_micros(50);
/// How long an idle worker stays awake. It covers the calls between two shared ones.
const AWAKE: Duration = Duration::from_millis(1);

/// A copy of the caller's closure, so that a worker finds all that it needs in one cache line.
#[derive(Clone, Copy)]
struct Job {
    closure: MaybeUninit<[usize; 4]>,
    call: unsafe fn(&Job, usize, usize),
    pieces_per_lane: usize,
}

impl Job {
    fn new<Work: Fn(usize, usize) + Copy + Sync>(work: Work, pieces_per_lane: usize) -> Self {
        const {
            assert!(size_of::<Work>() <= size_of::<[usize; 4]>() && align_of::<Work>() <= align_of::<usize>())
        };
        unsafe fn call<Work: Fn(usize, usize)>(job: &Job, thread: usize, piece: usize) {
            // SAFETY: the job was made from a `Work`, and the caller vouches for what that borrows.
            unsafe { (*job.closure.as_ptr().cast::<Work>())(thread, piece) }
        }
        let mut closure = MaybeUninit::<[usize; 4]>::uninit();
        // SAFETY: the assertion shows that it fits.
        unsafe { closure.as_mut_ptr().cast::<Work>().write(work) };
        Self { closure, call: call::<Work>, pieces_per_lane }
    }
}

/// One thread's part of a job. Moving a cache line between cores takes up to 300 ns, so this is the only one
/// that moves.
#[repr(align(128))]
struct Lane {
    /// Written while no piece of the lane is unfinished, and read only by a thread that holds one.
    job: UnsafeCell<Job>,
    /// The range of pieces that nobody has taken: its start in the upper half, and its length in the lower.
    open: AtomicU32,
    unfinished: AtomicU32,
}

const LENGTH_BITS: u32 = 16;

// SAFETY: the counters order every access to `job`, as its comment says, and the work itself is `Sync`.
unsafe impl Sync for Lane {}

impl Lane {
    fn new() -> Self {
        Self { job: UnsafeCell::new(Job::new(|_, _| {}, 0)), open: 0.into(), unfinished: 0.into() }
    }

    fn has_pieces(&self) -> bool {
        self.open.load(Relaxed) as u16 > 0
    }

    /// The owner takes pieces from the start and others from the end, so most stay with the owner every time.
    fn take(&self, own: bool) -> Option<usize> {
        let step = u32::from(own) << LENGTH_BITS;
        let taken = |open: u32| (open as u16 > 0).then(|| open + step - 1);
        let open = self.open.fetch_update(Acquire, Relaxed, taken).ok()? as usize;
        let (start, length) = (open >> LENGTH_BITS, open as u16 as usize);
        Some(if own { start } else { start + length - 1 })
    }
}

struct Shared {
    lanes: Box<[Lane]>,
    closing: AtomicBool,
}

impl Shared {
    /// Runs the pieces of a lane until none is left to take. Says whether the job has several to a lane.
    fn empty(&self, number: usize, thread: usize) -> bool {
        let (lane, mut several) = (&self.lanes[number], false);
        while let Some(piece) = lane.take(number == thread) {
            // SAFETY: this thread holds an unfinished piece, so `Pool::run` has written the job and is still
            // borrowing what it needs.
            unsafe {
                let job = &*lane.job.get();
                several = job.pieces_per_lane > 1;
                (job.call)(job, thread, number * job.pieces_per_lane + piece);
            }
            lane.unfinished.fetch_sub(1, Release);
        }
        several
    }

    fn serve(&self, thread: usize) {
        let called = || self.lanes[thread].has_pieces() || self.closing.load(Relaxed);
        while !self.closing.load(Relaxed) {
            if !wait_until(called, AWAKE) {
                thread::park();
            } else if self.empty(thread, thread) {
                // After a lone piece there is seldom anything to find, and looking slows the other threads.
                (thread + 1..self.lanes.len()).chain(0..thread).for_each(|lane| _ = self.empty(lane, thread));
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
            lanes: (0..threads).map(|_| Lane::new()).collect(),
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

    pub fn threads(&self) -> usize {
        self.shared.lanes.len()
    }

    /// Starts new workers in the child of a `fork`, which has none of its parent's threads.
    pub fn revive(&mut self) {
        if self.process != std::process::id() {
            *self = Self::new(self.shared.lanes.len());
        }
    }

    /// Calls `work` with the number of a thread and of each of `lanes * pieces_per_lane` pieces, and returns when
    /// all are done. It must not unwind.
    pub fn run(&mut self, lanes: usize, pieces_per_lane: usize, work: impl Fn(usize, usize) + Copy + Sync) {
        let (shared, job) = (&*self.shared, Job::new(work, pieces_per_lane));
        let pieces = u16::try_from(pieces_per_lane).expect("a lane has few pieces").into();
        for lane in &shared.lanes[..lanes] {
            // SAFETY: no piece is unfinished, so no other thread reads the job.
            unsafe { lane.job.get().write(job) };
            lane.unfinished.store(pieces, Relaxed);
            lane.open.store(pieces, Release);
        }
        for worker in self.workers.iter().take(lanes - 1) {
            worker.thread().unpark();
        }
        (0..lanes).for_each(|lane| _ = shared.empty(lane, 0));
        for lane in &shared.lanes[..lanes] {
            wait_until(|| lane.unfinished.load(Acquire) == 0, Duration::MAX);
        }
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
