//! One rule for each item.

mod allocator;
mod dm_crypt;
mod flaws;
mod guest;
mod halt_polling;
mod huge_pages;
mod server;

pub use allocator::VARIABLES as ALLOCATOR_VARIABLES;

use cvmtune_client::facts::ServerFacts;

use super::{AdviceState, Change, Facts, Item, Need, Step};

/// The folders that hold cvmtune's drop-in files. Those for a unit are one folder further down.
pub const DROP_IN_FOLDERS: [&str; 5] = [
    "/etc/sysctl.d",
    "/etc/tmpfiles.d",
    "/etc/modules-load.d",
    "/etc/modprobe.d",
    "/etc/systemd/system",
];

/// The item that a drop-in file of this name belongs to.
pub fn drop_in_item(file_name: &str) -> Option<Item> {
    (Item::ALL.into_iter()).find(|&item| drop_in_name(item) == file_name)
}

/// The number sorts it before an administrator's own files, so that those win.
fn drop_in_name(item: Item) -> String {
    format!("60-cvmtune-{}.conf", item.as_str().replace('_', "-"))
}

fn drop_in(folder: &str, item: Item, text: impl Into<String>) -> Step {
    Step::WriteFile {
        path: format!("{folder}/{}", drop_in_name(item)),
        text: text.into(),
    }
}

pub struct Judged {
    pub state: AdviceState,
    pub measured: String,
    pub needs: Option<Need>,
    pub change: Option<Change>,
}

/// A rule leaves early with its verdict, by `?`, where there is nothing to change.
type Ruling = Result<Judged, Box<Judged>>;

pub fn judge(item: Item, facts: &Facts) -> Judged {
    let rule = match item {
        Item::BouncePool => guest::bounce_pool,
        Item::HugePages => huge_pages::judge,
        Item::HaltPolling => halt_polling::judge,
        Item::Allocator => allocator::judge,
        Item::SharedBuffers => server::shared_buffers,
        Item::WorkMem => server::work_mem,
        Item::DmCrypt => dm_crypt::judge,
        Item::UnacceptedMemory => guest::unaccepted_memory,
        Item::ClockSource => guest::clock_source,
        Item::IoMethod => server::io_method,
        Item::CostUnits => server::cost_units,
    };
    rule(facts).unwrap_or_else(|judged| *judged)
}

fn verdict(state: AdviceState, measured: impl Into<String>) -> Judged {
    Judged {
        state,
        measured: measured.into(),
        needs: None,
        change: None,
    }
}

fn open(measured: impl Into<String>, change: Change) -> Judged {
    Judged {
        change: Some(change),
        ..verdict(AdviceState::Open, measured)
    }
}

fn right(measured: impl Into<String>) -> Judged {
    verdict(AdviceState::Right, measured)
}

fn blocked(measured: impl Into<String>) -> Judged {
    verdict(AdviceState::Blocked, measured)
}

fn not_applicable(measured: impl Into<String>) -> Judged {
    verdict(AdviceState::NotApplicable, measured)
}

fn unknown(measured: impl Into<String>) -> Judged {
    verdict(AdviceState::Unknown, measured)
}

fn needs(need: Need, measured: impl Into<String>) -> Judged {
    Judged {
        needs: Some(need),
        ..unknown(measured)
    }
}

/// The connected server, if there is one. This machine's memory says nothing of another's server.
fn server_here(facts: &Facts) -> Result<Option<&ServerFacts>, Box<Judged>> {
    match &facts.server {
        Some(server) if !server.is_near => {
            Err(unknown("The server is on another machine; run cvmtune there.").into())
        }
        server => Ok(server.as_ref()),
    }
}

/// Why a setting is not for `--apply` to change, whatever its value.
fn refusal_to_alter(facts: &Facts, server: &ServerFacts, name: &str) -> Option<String> {
    if server.on_command_line.contains(name) {
        return Some(format!(
            "the server's command line sets {name}, and overrides ALTER SYSTEM"
        ));
    }
    (facts.process.is_none()).then(|| {
        "the server's process, and so its cgroup's limits, cannot be seen from here".into()
    })
}
