//! The segment: a small file through which the daemon hands its parameters to PostgreSQL. With a
//! file, no backend ever waits for the daemon, and either can restart without the other. The daemon
//! rewrites it each second. The format is public, as other programs read it.
//!
//! # Files
//!
//! - The directory has mode 0755 if the daemon makes it. PostgreSQL's user must be able to enter
//!   it, and only the daemon's user should be able to write to it, because whoever can replace the
//!   segment chooses the parameters. Containers must share the directory and never the file alone,
//!   as the daemon replaces the file by renaming a new one over it.
//! - `PATH`, with mode 0644, is the segment.
//! - `PATH.lock`, with mode 0600, holds the daemon's pid and its `flock`. It stays after the daemon
//!   exits.
//!
//! # Layout, version 1
//!
//! All numbers are little-endian.
//!
//! ```text
//! Offset  Type                 Field
//!      0  8 bytes              Magic: CVMTUNE\0
//!      8  u32                  Version: 1
//!     12  u32                  Length of the file: 728
//!     16  u64                  CRC-64/XZ of every byte of the file except these eight
//!     24  u64                  Sequence number, incremented with each write
//!     32  u128                 The kernel's boot id as a number, or 0 if unknown
//!     48  u64                  Heartbeat on CLOCK_BOOTTIME, in nanoseconds
//!     56  i64                  Heartbeat in Unix seconds
//!     64  i64                  When the probes last ran, in Unix seconds; -2^63 for never
//!     72  f64, u32             cache_budget_bytes: value and source
//!     84  f64, u32             eta_dm
//!     96  f64, u32             eta_rmp
//!    108  f64, u32             alpha_rmp
//!    120  f64, u32             cost_unit_ns
//!    132  4 bytes              Zero
//!    136  4 × f64              seq_page_cost, random_page_cost, cpu_index_tuple_cost and
//!                              cpu_operator_cost, each divided by cpu_tuple_cost
//!    168  f64                  effective_cache_size in bytes
//!    176  f64                  The cache budget that the price table's curves assume
//!    184  f64                  The part of eta_dm that the units and the prices already include
//!    192  6 × f32              The share of loads that miss, at 256 KiB and at each fourfold
//!                              size up to 256 MiB
//!    216  12 × (f32, 6 × f32)  The base, and the misses at those sizes, of hash_build,
//!                              hash_probe, hash_spill, index_descent, heap_fetch, bitmap_probe,
//!                              memoize_lookup, rescan, sort_comparison, merged_row, joined_row
//!                              and text_comparison
//!    552  u32                  What is under pressure: 0 nothing, 1 CPU, 2 I/O, 3 memory, 4 the
//!                              bounce buffer pool. Any other number also counts as pressure.
//!    556  5 × (f32, 6 × f32)   The same as at 216, for scanned_page, wide_row, column,
//!                              variable_value and worker_start
//!    696  f64                  The most of eta_dm that data in memory pays. The rest is for
//!                              bouncing a read.
//!    704  u32                  1 if the next field is valid, so that each table pays for its own
//!                              reads
//!    708  5 × f32              seq_page_cost and random_page_cost in the buffers, in tuples; the
//!                              planner cost of a read from the kernel's cache; that of a read
//!                              from storage, in order and at random
//! ```
//!
//! The source codes are 0 `default`, 1 `measured`, 2 `adjusted`, 3 `tuned`, 4 `config` and 5
//! `setting`.
//!
//! A cost unit that is 0, out of range or past the end of the file is absent. If any part of the
//! price table is out of range or missing, the whole table is absent. A table that ends at 556 is
//! whole, as release 0.2.0 writes it. That release reads the first 556 bytes, and release 0.1.0 the
//! first 176, whose meaning has not changed.
//!
//! # Versions
//!
//! A daemon is often upgraded long before PostgreSQL restarts, so an old reader must understand a
//! new writer.
//!
//! - New fields are appended, up to 4,096 bytes in total. The length grows and the version stays
//!   the same. A reader checks the whole file's checksum, and ignores the fields that it does not
//!   know.
//! - A reader that does not know a value's source code shows it as `adjusted`, and still uses the
//!   value.
//! - The version changes only if a field moves or changes its meaning. A reader refuses another
//!   version, and says so.
//! - Every release must be able to read `samples/v1.segment`, which holds synthetic values.
//!
//! # The heartbeat's age
//!
//! The daemon counts as alive while its heartbeat is younger than 30 seconds.
//!
//! - If the writer's and the reader's boot ids are equal, the boot clock gives the age, so a jump
//!   of the wall clock changes nothing.
//! - If they differ, the wall clock gives it, but as at least 30 seconds, so a file from an earlier
//!   boot is never live. In a container that fakes the boot id, the extension therefore shows the
//!   state `holding`, but still picks up new values.
//! - If either is unknown, as under systemd's `ProcSubset=pid`, the wall clock gives it.
//!
//! # Reading
//!
//! The reader opens the file with `O_NONBLOCK | O_NOFOLLOW`, so a FIFO cannot stall it and a
//! symbolic link cannot redirect it. It accepts only a regular file within the size limit that
//! neither group nor others can write to. It copies the file, and checks the magic, version,
//! length, checksum and each value's range. A copy made during a write fails the checksum, so the
//! reader tries up to four times.
//!
//! Read with `pread`, never with `mmap`. Accessing a mapped file after someone has truncated it
//! raises SIGBUS, which would kill a backend and so restart the whole cluster.
//!
//! # Writing
//!
//! Before each write the daemon checks that the directory, the lock file and the segment are in
//! place, and recreates any that is missing or damaged. It never removes a directory that is not
//! empty. At startup it takes over `PATH` only if that does not exist, is an empty file, begins
//! with the magic, or has cvmtune's lock file next to it. Anything else is refused and left
//! untouched, so a mistyped `--segment` destroys no data.

#![forbid(unsafe_code)]

mod heartbeat;
mod held;
mod layout;
mod lock;
mod mirror;
mod reader;
mod write_error;
mod writer;

pub use heartbeat::{Heartbeat, LIVE_WITHIN};
pub use held::{Held, SegmentState};
pub use layout::{Contents, DecodeError, Resource, Snapshot};
pub use mirror::Mirror;
pub use reader::{ReadError, read};
pub use write_error::WriteError;
pub use writer::Writer;
