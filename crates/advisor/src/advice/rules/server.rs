//! The rules for PostgreSQL's own settings. The statistics behind them are those of about the last
//! hour where a daemon knows it, and else the totals since a reset.

use cvmtune_client::facts::ServerFacts;
use cvmtune_client::settings::advised::Advised;
use cvmtune_report::text::{bytes, nanoseconds, number, percent};

use super::{
    Judged, Ruling, blocked, needs, not_applicable, open, refusal_to_alter, right, server_here,
    unknown,
};
use crate::advice::{Basis, Change, Effect, Facts, Gain, Item, Need, Step, Trial};

const MIB: u64 = 1 << 20;
/// Statistics of less active time than this say nothing of a workload.
const LEAST_ACTIVE_SECONDS: f64 = 10.0;
/// Pages are re-read once the reads add up to the data's size this many times.
const LEAST_READS_OF_THE_DATA: f64 = 2.0;
const LEAST_MISS_SHARE: f64 = 0.01;
/// The totals count parallel and background work, which active time does not, so a larger share is not believed.
const MOST_SAVED_SHARE: f64 = 0.5;
const LEAST_TEMP_FILES: f64 = 100.0;
/// A smaller rise is not worth a change.
const LEAST_RISE: f64 = 1.5;
/// swiotlb copies a write once and a read twice.
const BOUNCES_OF_A_SPILL: &str =
    " What reaches the disk is copied three more times, through bounce buffers.";

fn connected(facts: &Facts) -> Result<&ServerFacts, Box<Judged>> {
    Ok(server_here(facts)?.ok_or_else(|| needs(Need::Connection, "Only the server knows."))?)
}

fn with_a_workload(facts: &Facts) -> Result<&ServerFacts, Box<Judged>> {
    let server =
        Some(connected(facts)?).filter(|it| it.statistics.active_seconds >= LEAST_ACTIVE_SECONDS);
    Ok(server.ok_or_else(|| unknown("The server's statistics cover too little work."))?)
}

fn data_bytes(server: &ServerFacts) -> Result<u64, Box<Judged>> {
    let why = "The databases' sizes could not be read in 3 s, or not without pg_read_all_stats.";
    Ok(server.data_bytes.ok_or_else(|| unknown(why))?)
}

/// The gain of saving `seconds` of the server's active time. `what` names what took them.
fn gain_of(seconds: Option<f64>, server: &ServerFacts, what: &str, caveat: &str) -> Gain {
    let Some(seconds) = seconds else {
        return Gain::without_figure(
            "There is no figure, as this machine's memory has not been measured.",
        );
    };
    let share = (seconds / server.statistics.active_seconds).min(1.0);
    let text = format!(
        "{what} {} of the server's active time. {caveat}",
        percent(share)
    );
    Gain::new(
        Basis::Estimated,
        Some(1.0 / (1.0 - share.min(MOST_SAVED_SHARE))),
        text,
    )
}

pub fn shared_buffers(facts: &Facts) -> Ruling {
    let server = with_a_workload(facts)?;
    let (data_bytes, buffers_bytes) = (data_bytes(server)?, server.shared_buffers_bytes);
    let times_read = server.statistics.read_bytes / data_bytes.max(1) as f64;
    let miss_share = server.statistics.read_bytes
        / (server.statistics.read_bytes + server.statistics.hit_bytes).max(1.0);
    let mut measured = format!(
        "shared_buffers is {} and misses {} of accesses, so the {} of data has been read {} times over.",
        bytes(buffers_bytes),
        percent(miss_share),
        bytes(data_bytes),
        number(times_read)
    );
    // A quarter of the memory is PostgreSQL's own advice. The rise must also be there to be had.
    let wanted_bytes = (facts.memory_bytes() / 4)
        .min(
            data_bytes
                .saturating_add(data_bytes / 4)
                .div_ceil(128 * MIB)
                .saturating_mul(128 * MIB),
        )
        .min(buffers_bytes.saturating_add(facts.kernel.available_bytes / 2));
    if times_read < LEAST_READS_OF_THE_DATA
        || miss_share < LEAST_MISS_SHARE
        || data_bytes <= buffers_bytes
    {
        return Ok(right(measured));
    }
    if facts.is_bouncing {
        measured += &match facts.storage_share {
            Some(share) => format!(
                " Of those reads, {} reach storage, and are copied twice through bounce buffers.",
                percent(share)
            ),
            None => " A read that reaches storage is copied twice through bounce buffers.".into(),
        };
    }
    if (wanted_bytes as f64) < LEAST_RISE * buffers_bytes as f64 {
        return Ok(blocked(format!(
            "{measured} The memory allows it to grow little, so only a larger VM would help."
        )));
    }
    // track_io_timing may have been on for only a part of the time that the statistics cover.
    let copy_seconds = facts
        .copy_bytes_per_second
        .map(|rate| server.statistics.read_bytes / rate);
    let gain = match server
        .statistics
        .read_seconds
        .filter(|&seconds| Some(seconds) > copy_seconds)
    {
        seconds @ Some(_) => gain_of(
            seconds,
            server,
            "By track_io_timing, reading took",
            "That includes background work, and not all of it will be saved.",
        ),
        None => gain_of(
            copy_seconds,
            server,
            "At this machine's speed, copying those pages from the kernel's cache took",
            "Reads from storage cost more.",
        ),
    };
    let step = Step::alter(Advised::SharedBuffers, format!("{}MB", wanted_bytes / MIB));
    let risk = "The kernel's cache shrinks by as much, and checkpoints can have more to write.";
    let change = Change {
        refusal: refusal_to_alter(facts, server, "shared_buffers")
            .or_else(|| refusal_to_grow(facts, server)),
        ..Change::new([step], Effect::Restart, gain, risk)
    };
    Ok(open(measured, change))
}

/// Why a larger shared memory might not be granted at the next start.
fn refusal_to_grow(facts: &Facts, server: &ServerFacts) -> Option<String> {
    let has_pool = facts.kernel.huge_pages.is_some_and(|pool| pool.pages > 0)
        || facts.kernel.nr_hugepages_file.is_some()
        || facts.has_drop_in(Item::HugePages);
    let why = if has_pool || server.huge_pages == "on" {
        "vm.nr_hugepages must rise with it"
    } else if facts.kernel.is_overcommit_strict {
        "under vm.overcommit_memory = 2 the server might not get the memory, and so not start"
    } else if server.shared_memory_type != "mmap" {
        "kernel.shmmax might keep the server from starting"
    } else if server
        .pending_restart
        .iter()
        .any(|name| name != "shared_buffers")
    {
        "other settings wait for a restart, and they may need memory too"
    } else {
        return None;
    };
    Some(why.into())
}

pub fn work_mem(facts: &Facts) -> Ruling {
    let server = with_a_workload(facts)?;
    let current_bytes = server.work_mem_bytes.ok_or_else(|| {
        unknown("This role, database or DSN has its own work_mem, which hides the server's.")
    })?;
    if server.statistics.temp_files < LEAST_TEMP_FILES {
        return Ok(right(format!(
            "Only {:.0} temporary files have been written.",
            server.statistics.temp_files
        )));
    }
    let spill_bytes = (server.statistics.temp_bytes / server.statistics.temp_files) as u64;
    let mut measured = format!(
        "With work_mem at {}, the server has spilled {} to {:.0} temporary files, of {} on average.",
        bytes(current_bytes),
        bytes(server.statistics.temp_bytes as u64),
        server.statistics.temp_files,
        bytes(spill_bytes)
    );
    // Rows take more room in memory than in a file.
    let wanted_bytes = spill_bytes.saturating_mul(3);
    if (wanted_bytes as f64) < LEAST_RISE * current_bytes as f64 {
        return Ok(unknown(format!(
            "{measured} Such small files are a hash's batches, or date from a lower work_mem; log_temp_files names the statements."
        )));
    }
    // Each connection may run a few sorts and hashes at once, and a hash may take twice work_mem.
    let safe_bytes = facts
        .memory_bytes()
        .saturating_sub(server.shared_buffers_bytes)
        / server.max_connections.max(1).saturating_mul(6);
    let wanted_mib = wanted_bytes.div_ceil(MIB).min(safe_bytes / MIB);
    if (wanted_mib as f64 * MIB as f64) < LEAST_RISE * current_bytes as f64 {
        let fix = "At max_connections the memory allows no more, so raise it only for the roles that spill.";
        return Ok(blocked(format!("{measured} {fix}")));
    }
    if facts.is_bouncing {
        measured += BOUNCES_OF_A_SPILL;
    }
    let gain = gain_of(
        facts
            .copy_bytes_per_second
            .map(|rate| 2.0 * server.statistics.temp_bytes / rate),
        server,
        "At this machine's speed, copying the spills out and back took",
        "The disk and the merging cost more, and the largest spills will remain.",
    );
    let step = Step::alter(Advised::WorkMem, format!("{wanted_mib}MB"));
    let risk = "Each sort or hash of each backend may take that much, and plans can change. Index builds write temporary files too, and work_mem does not help those.";
    let change = Change {
        refusal: refusal_to_alter(facts, server, "work_mem"),
        ..Change::new([step], Effect::Reload, gain, risk)
    };
    Ok(open(measured, change))
}

pub fn io_method(facts: &Facts) -> Ruling {
    let server = connected(facts)?;
    let method = (server.io_method.as_deref())
        .ok_or_else(|| not_applicable("io_method is new in PostgreSQL 18."))?;
    if method != "worker" {
        return Ok(right(format!("io_method is {method}.")));
    }
    let data_bytes = data_bytes(server)?;
    if data_bytes <= server.shared_buffers_bytes {
        return Ok(right(
            "The data fits shared_buffers, so the I/O workers have little to do.",
        ));
    }
    let is_cached = data_bytes <= facts.memory_bytes() / 2;
    let can_use_io_uring = server.has_io_uring && !facts.kernel.is_io_uring_disabled;
    let (to, risk, refusal) = match (is_cached, can_use_io_uring) {
        (true, _) => (
            "sync",
            "Scans of data that is not in the kernel's cache, as after a boot, get slower.",
            None,
        ),
        (false, true) => (
            "io_uring",
            "It takes more file descriptors and locked memory, and a container's seccomp profile may forbid it.",
            Some("a server that may not use io_uring does not start".into()),
        ),
        (false, false) => {
            return Ok(right(
                "The data does not fit the memory, and there is no io_uring, so workers are best.",
            ));
        }
    };
    let wakeup = |ns| {
        format!(
            " Each hand-over can cost two wake-ups, of {} each.",
            nanoseconds(ns)
        )
    };
    let measured = format!(
        "io_method is worker, and the {} of data {} the kernel's cache.{}",
        bytes(data_bytes),
        if is_cached { "fits" } else { "does not fit" },
        facts.overheads.wakeup_ns.map(wakeup).unwrap_or_default()
    );
    let gain = "On another machine, as reported on pgsql-hackers, concurrent scans of cached data were 30% slower with worker than with sync or io_uring. \
        Other work gains little.";
    let change = Change {
        refusal: refusal.or_else(|| refusal_to_alter(facts, server, "io_method")),
        trial: Some(Trial::IoMethod {
            from: method.into(),
            to: to.into(),
        }),
        ..Change::new(
            [Step::alter(Advised::IoMethod, to)],
            Effect::Restart,
            Gain::new(Basis::Elsewhere, None, gain),
            risk,
        )
    };
    Ok(open(measured, change))
}

pub fn cost_units(facts: &Facts) -> Ruling {
    let measured = match facts.are_units_whole {
        Some(true) => return Ok(right("The planner's cost units are measured.")),
        Some(false) => {
            "The last measurement of the planner's cost units was too noisy for some of them."
        }
        None => "The planner's cost units have not been measured on this machine.",
    };
    let step = Step::run("cvmtune settings measure --dsn DSN --scratch-dir DIR");
    let gain = "The extension finds its faster plans with them. `cvmtune evaluate` measures the gain on your queries.";
    let risk = "Measuring takes one backend for a minute or two, and changes no setting.";
    Ok(open(
        measured,
        Change::new([step], Effect::AtOnce, Gain::without_figure(gain), risk),
    ))
}
