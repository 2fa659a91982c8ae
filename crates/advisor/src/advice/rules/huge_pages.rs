//! Advises huge pages for `shared_buffers`.
//!
//! Two things could harm the server. A pool is lost to everything else, so it must leave memory
//! enough. And `huge_pages = try` succeeds in a cgroup that may not touch the pages, where backends
//! then die of SIGBUS, so no pool is advised while any server has such a limit.

use cvmtune_client::facts::ServerFacts;
use cvmtune_client::settings::advised::Advised;
use cvmtune_report::text::bytes;
use cvmtune_telemetry::platform::HugePagePool;

use super::{
    Judged, Ruling, blocked, drop_in, needs, not_applicable, open, refusal_to_alter, right,
    server_here, unknown,
};
use crate::advice::{Change, Effect, Facts, Gain, Item, Need, Step, Trial, initramfs, patroni};
use crate::findings::machine::huge_page_saving;

/// A pool may take at most this share of the machine's memory.
const LARGEST_SHARE: f64 = 2.0 / 3.0;
/// With no server in sight, less shared memory than this may well be tmpfs alone.
const LEAST_UNSEEN_BYTES: u64 = 512 << 20;
const SPARE_BYTES: u64 = 16 << 20;
const RISK: &str = "Reserved pages are lost to everything else, also if the VM or shared_buffers shrinks later. \
    A PostgreSQL whose cgroup has too low a hugetlb limit crashes once there is a pool.";

pub fn judge(facts: &Facts) -> Ruling {
    let pool =
        (facts.kernel.huge_pages).ok_or_else(|| not_applicable("The kernel has no huge pages."))?;
    let (server, process) = (server_here(facts)?, facts.process.as_ref());
    let is_on_huge_pages = (process.map(|process| process.is_on_huge_pages))
        .or(server.and_then(|server| server.is_on_huge_pages))
        .or(server
            .filter(|server| server.huge_pages != "try")
            .map(|it| it.huge_pages == "on"))
        .or(server.and_then(|server| Some(pool.used_pages() >= server.huge_pages_needed?)))
        .or((pool.used_pages() == 0).then_some(false));
    match is_on_huge_pages {
        Some(true) => return Ok(right("PostgreSQL's shared memory is on huge pages.")),
        None => {
            return Ok(needs(
                Need::Root,
                "Huge pages are in use, but cvmtune cannot see which process uses them.",
            ));
        }
        Some(false) => {}
    }
    if server.is_none() && process.is_none() && facts.kernel.shared_bytes < LEAST_UNSEEN_BYTES {
        return Ok(needs(
            Need::Connection,
            "cvmtune sees no running PostgreSQL here, or more than one.",
        ));
    }
    server.map(check_settings).transpose()?;

    let needed = (server.and_then(|server| server.huge_pages_needed))
        .or_else(|| Some(process?.shared_memory_bytes? / pool.page_bytes + 1));
    let Some(needed) = needed else {
        return Ok(without_count(facts, pool));
    };
    // A new extension or a few more connections must not make the server fall back to small pages.
    let wanted = (pool.used_pages().saturating_add(needed))
        .saturating_add(needed / 32 + SPARE_BYTES / pool.page_bytes);
    let needed_bytes = needed.saturating_mul(pool.page_bytes);
    if let Some(limit) = facts
        .least_hugetlb_limit_bytes
        .filter(|&limit| limit < needed_bytes)
    {
        return Ok(blocked(format!(
            "A PostgreSQL here may touch only {} of huge pages in its cgroup, and would crash on the {} that are needed.",
            bytes(limit),
            bytes(needed_bytes)
        )));
    }
    let wanted_bytes = wanted.saturating_mul(pool.page_bytes);
    let has_room = pool.spare_pages >= needed;
    if !has_room && wanted_bytes as f64 > LARGEST_SHARE * facts.kernel.memory_bytes as f64 {
        return Ok(blocked(format!(
            "A pool of {} would leave too little of the {} of memory.",
            bytes(wanted_bytes),
            bytes(facts.kernel.memory_bytes)
        )));
    }

    let is_off = server.is_some_and(|server| server.huge_pages == "off");
    let mut steps = Vec::from_iter(is_off.then(|| Step::alter(Advised::HugePages, "try")));
    steps.extend(if has_room {
        let how = if facts.is_under_patroni() {
            ", through `patronictl restart`"
        } else {
            ""
        };
        vec![Step::by_hand(format!(
            "The pool has room now, so restart PostgreSQL with huge_pages = try{how}."
        ))]
    } else {
        reserving(facts, wanted)
    });
    let effect = if has_room {
        Effect::Restart
    } else {
        Effect::Boot
    };
    let measured = format!(
        "PostgreSQL's {} of shared memory is on small pages. It needs {needed} huge pages, and the pool has {} spare.{}",
        bytes(needed_bytes),
        pool.spare_pages,
        translation(facts)
    );
    let buffers_bytes = server.map_or(needed_bytes, |server| server.shared_buffers_bytes);
    let change = Change {
        refusal: refusal(facts, server),
        trial: Some(Trial::of_huge_pages(buffers_bytes)),
        ..Change::new(steps, effect, gain(facts), RISK)
    };
    Ok(Judged {
        needs: server.is_none().then_some(Need::Connection),
        ..open(measured, change)
    })
}

/// A pool that the server does not use leaves it that much less memory for its small pages.
fn refusal(facts: &Facts, server: Option<&ServerFacts>) -> Option<String> {
    let Some(server) = server else {
        return Some("without --dsn it cannot tell that the server will use the pool".into());
    };
    let rivals =
        "another PostgreSQL here could take the pool first; reserve enough for all of them";
    refusal_to_alter(facts, server, "huge_pages")
        .or((facts.servers_on_small_pages > 1).then(|| rivals.into()))
}

fn check_settings(server: &ServerFacts) -> Result<(), Box<Judged>> {
    if server.shared_memory_type != "mmap" {
        return Err(not_applicable("Only shared_memory_type = mmap can use huge pages.").into());
    }
    if server.has_own_huge_page_size {
        return Err(unknown(
            "huge_page_size is set, and only the kernel's default size is judged.",
        )
        .into());
    }
    match server
        .pending_restart
        .iter()
        .find(|name| *name != "huge_pages")
    {
        Some(name) => Err(unknown(format!(
            "A new {name} waits for a restart, which may change the size of shared memory."
        ))
        .into()),
        None => Ok(()),
    }
}

/// Reserving the pages while the server still has its small ones would take its memory twice.
fn reserving(facts: &Facts, pages: u64) -> Vec<Step> {
    let line = format!("vm.nr_hugepages = {pages}");
    let own_file = facts
        .drop_ins
        .iter()
        .find(|(_, (item, text))| *item == Item::HugePages && *text != line);
    let outdated = (facts.kernel.nr_hugepages_file.as_ref()).or(own_file.map(|(path, _)| path));
    let mut steps = vec![match &facts.kernel.nr_hugepages_file {
        Some(file) => Step::by_hand(format!("In {file}, set {line}.")),
        None => drop_in("/etc/sysctl.d", Item::HugePages, line),
    }];
    // An old count may be too large for a VM that has shrunk since.
    steps
        .extend(outdated.and_then(|it| initramfs::rebuild_after(it, facts.kernel.initramfs_tools)));
    let reserve = format!("run `sysctl vm.nr_hugepages={pages}`, and start it again.");
    steps.push(Step::by_hand(match facts.is_under_patroni() {
        // Patroni would at once start a server that was stopped behind its back.
        true => format!(
            "To do without a boot, stop Patroni, {reserve} {}",
            patroni::SWITCH_OVER_FIRST
        ),
        false => format!("To do without a boot, stop PostgreSQL, {reserve}"),
    }));
    steps
}

fn without_count(facts: &Facts, pool: HugePagePool) -> Judged {
    let subject = match facts.process {
        Some(_) => "PostgreSQL's shared memory is".into(),
        None => format!(
            "The machine's {} of shared memory is",
            bytes(facts.kernel.shared_bytes)
        ),
    };
    let measured = format!(
        "{subject} on small pages, and the pool has {} huge pages spare.{}",
        pool.spare_pages,
        translation(facts)
    );
    let step = Step::by_hand(
        "Set vm.nr_hugepages a little above PostgreSQL's shared_memory_size_in_huge_pages. \
         With a connection, cvmtune gives the count and checks that it is safe.",
    );
    Judged {
        needs: Some(Need::Connection),
        ..open(
            measured,
            Change::new([step], Effect::Boot, gain(facts), RISK),
        )
    }
}

fn translation(facts: &Facts) -> String {
    let sentence = |ns| format!(" {}", huge_page_saving(ns));
    facts.huge_page_saving_ns.map(sentence).unwrap_or_default()
}

fn gain(facts: &Facts) -> Gain {
    let why_less = if facts.huge_page_saving_ns.is_some_and(|ns| ns.low <= 0.0) {
        " Expect little here, as only the smaller page tables are known to help."
    } else if facts.may_have_small_host_pages {
        " Expect less here, as the probes find that the host's own pages may be small."
    } else {
        ""
    };
    Gain::without_figure(format!(
        "Lookups in large shared_buffers and new connections gain most, and analytical queries little.{why_less}"
    ))
}
