//! Reads the clocks that tell a run's [work](cvmtune_model::work) from its waiting for a core.
//!
//! Only the wall clock can be read without a system call. So a client's backend keeps a recent
//! reading of the others, which can only make a run's work look smaller.

#![allow(unsafe_code)]

use std::cell::Cell;
use std::os::fd::OwnedFd;
use std::sync::OnceLock;

use cvmtune_model::work::{Reads, Spent};
use pgrx::pg_sys;
use rustix::fs::{Mode, OFlags};
use rustix::time::{ClockId, clock_gettime};

const BASELINE_LIFE_MS: f64 = 100.0;
/// A shorter run has not waited long enough to be worth a system call.
const LEAST_WAIT_MS: f64 = 1.0;
const NOTABLE_WAIT_RATIO: f64 = 1.05;
const SECTORS_OF_A_PAGE: f64 = pg_sys::BLCKSZ as f64 / 512.0;

static SCHEDSTAT: OnceLock<Option<OwnedFd>> = OnceLock::new();
static CORES: OnceLock<f64> = OnceLock::new();

thread_local! {
    static BASELINE: Cell<Option<Reading>> = const { Cell::new(None) };
}

#[derive(Clone, Copy)]
struct Reading {
    clocks: Spent,
    sectors: f64,
}

/// No method panics or raises an error.
#[derive(Clone, Copy)]
pub struct Stopwatch {
    pub began: Spent,
    sectors: f64,
    pages_past_buffers: i64,
    has_exact_cpu: bool,
}

#[derive(Clone, Copy)]
pub struct Work {
    pub ms: f64,
    pub cpu_ms: f64,
    pub wall_ms: f64,
}

impl Stopwatch {
    /// It nearly always costs one look at the wall clock.
    #[inline]
    pub fn rough() -> Self {
        let wall_ms = now_ms(ClockId::Monotonic);
        let recent = BASELINE
            .get()
            .filter(|it| wall_ms - it.clocks.wall_ms < BASELINE_LIFE_MS);
        recent.map_or_else(Self::exact, |Reading { clocks, sectors }| Self {
            began: Spent {
                wall_ms,
                cpu_ms: clocks.cpu_ms + (wall_ms - clocks.wall_ms),
                ..clocks
            },
            sectors,
            pages_past_buffers: pages_past_buffers(),
            has_exact_cpu: false,
        })
    }

    pub fn with_exact_cpu() -> Self {
        let mut stopwatch = Self::rough();
        if !std::mem::replace(&mut stopwatch.has_exact_cpu, true) {
            stopwatch.began.cpu_ms = now_ms(ClockId::ThreadCPUTime);
        }
        stopwatch
    }

    #[cold]
    pub fn exact() -> Self {
        SCHEDSTAT.get_or_init(|| {
            let flags = OFlags::RDONLY | OFlags::CLOEXEC;
            rustix::fs::open(c"/proc/self/schedstat", flags, Mode::empty()).ok()
        });
        let (sectors, queued_ms) = (sectors_read(), queued_ms().unwrap_or_default());
        let clocks = Spent {
            queued_ms,
            cpu_ms: now_ms(ClockId::ThreadCPUTime),
            wall_ms: now_ms(ClockId::Monotonic),
        };
        BASELINE.set(Some(Reading { clocks, sectors }));
        Self {
            began: clocks,
            sectors,
            pages_past_buffers: pages_past_buffers(),
            has_exact_cpu: true,
        }
    }

    #[inline]
    pub fn wall_ms(&self) -> f64 {
        now_ms(ClockId::Monotonic) - self.began.wall_ms
    }

    pub fn cpu_ms(&self) -> f64 {
        (now_ms(ClockId::ThreadCPUTime) - self.began.cpu_ms).max(0.0)
    }

    /// A signal handler may call this, once [`cores`] has run.
    pub fn work(&self, workers: u32, sending_ms: f64) -> Work {
        let wall_ms = self.wall_ms();
        let cpu_ms = match self.has_exact_cpu || wall_ms >= LEAST_WAIT_MS {
            true => self.cpu_ms().min(wall_ms),
            false => wall_ms,
        };
        // A kernel without these statistics cannot show that a wait was not for a core.
        let waited = || queued_ms().map_or(wall_ms - cpu_ms, |ms| ms - self.began.queued_ms);
        let spent = Spent {
            wall_ms,
            cpu_ms,
            queued_ms: match wall_ms > NOTABLE_WAIT_RATIO * cpu_ms {
                true => waited(),
                false => 0.0,
            },
        };
        let ms = match workers {
            0 => spent.work_ms(sending_ms),
            _ => spent.parallel_work_ms(sending_ms, f64::from(1 + workers) / cores()),
        };
        Work {
            ms,
            cpu_ms,
            wall_ms,
        }
    }

    /// The kernel counts only this process's reads, so each parallel worker is taken to read as much.
    pub fn reads(&self, work: Work, workers: u32) -> Reads {
        let past_buffers = (pages_past_buffers() - self.pages_past_buffers) as f64;
        let own = || (sectors_read() - self.sectors) / SECTORS_OF_A_PAGE;
        match past_buffers > 0.0 && work.ms >= LEAST_WAIT_MS {
            true => Reads {
                pages: past_buffers.min(own() * f64::from(1 + workers)),
                waited_ms: (work.ms - work.cpu_ms).max(0.0),
            },
            false => Reads::default(),
        }
    }
}

/// Keeps a slow run's waits from being taken off the next run too.
pub fn forget_baseline() {
    BASELINE.set(None);
}

pub fn cores() -> f64 {
    *CORES.get_or_init(|| std::thread::available_parallelism().map_or(1.0, |it| it.get() as f64))
}

#[inline]
pub fn now_ms(clock: ClockId) -> f64 {
    let time = clock_gettime(clock);
    time.tv_sec as f64 * 1e3 + time.tv_nsec as f64 / 1e6
}

/// Another process's CPU time, which is a tick old at most.
pub fn cpu_ms_of(pid: i32) -> Option<f64> {
    let (mut clock, mut time) = (
        0,
        libc::timespec {
            tv_sec: 0,
            tv_nsec: 0,
        },
    );
    // SAFETY: each call fills what it is given.
    let has_read = unsafe {
        libc::clock_getcpuclockid(pid, &mut clock) == 0
            && libc::clock_gettime(clock, &mut time) == 0
    };
    has_read.then(|| time.tv_sec as f64 * 1e3 + time.tv_nsec as f64 / 1e6)
}

/// The times that this process has asked for a page of a table or an index.
pub fn page_accesses() -> i64 {
    // SAFETY: a plain global.
    pages_past_buffers() + unsafe { pg_sys::pgBufferUsage.shared_blks_hit }
}

#[inline]
fn pages_past_buffers() -> i64 {
    // SAFETY: a plain global.
    unsafe { pg_sys::pgBufferUsage.shared_blks_read }
}

fn queued_ms() -> Option<f64> {
    let mut text = [0; 64];
    let length = rustix::io::pread(SCHEDSTAT.get()?.as_ref()?, &mut text, 0).ok()?;
    let ns = str::from_utf8(text.get(..length)?)
        .ok()?
        .split(' ')
        .nth(1)?;
    Some(ns.parse::<u64>().ok()? as f64 / 1e6)
}

fn sectors_read() -> f64 {
    // SAFETY: the struct is all numbers, and the call fills it.
    unsafe {
        let mut usage: libc::rusage = std::mem::zeroed();
        libc::getrusage(libc::RUSAGE_SELF, &mut usage);
        usage.ru_inblock as f64
    }
}
