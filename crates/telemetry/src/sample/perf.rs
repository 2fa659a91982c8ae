//! What counters and the tracepoint share: whom an event observes, and on which CPUs.

use std::fs::File;
use std::path::Path;

use perf_event::Builder;
use perf_event::events::Event;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

use super::{Reading, Unavailable};
use crate::platform::parse_cpu_list;

#[derive(Clone, Copy)]
pub enum Task {
    Running {
        thread_id: i32,
    },
    /// The programs that the calling thread goes on to start, but not the thread itself.
    NextProgram,
}

#[derive(Clone, Copy)]
pub enum PerfTarget<'a> {
    /// The calling thread in user mode, which needs no privilege up to `perf_event_paranoid=2`.
    OwnUserCode,
    #[cfg(test)]
    OwnThread,
    /// A thread and all that it starts from now on.
    Task {
        task: Task,
        includes_kernel: bool,
    },
    Machine(&'a [usize]),
    Cgroup(&'a File, &'a [usize]),
}

impl<'a> PerfTarget<'a> {
    /// Returns a builder for each descriptor of the scope. Only a running task's starts enabled.
    pub fn builders(self, event: impl Event) -> Vec<Builder<'a>> {
        let mut builder = Builder::new(event);
        if matches!(self, Self::OwnUserCode) {
            return vec![builder];
        }
        // The crate leaves the kernel out by default, and a tracepoint would then count nothing.
        builder.include_kernel().include_hv();
        let cpus = match self {
            Self::Machine(cpus) => {
                builder.any_pid();
                cpus
            }
            Self::Cgroup(directory, cpus) => {
                builder.observe_cgroup(directory);
                cpus
            }
            Self::Task {
                task,
                includes_kernel,
            } => {
                builder
                    .inherit(true)
                    .exclude_kernel(!includes_kernel)
                    .exclude_hv(!includes_kernel);
                match task {
                    Task::Running { thread_id } => builder.observe_pid(thread_id).enabled(true),
                    Task::NextProgram => builder.enable_on_exec(true),
                };
                return vec![builder];
            }
            _ => return vec![builder],
        };
        cpus.iter()
            .map(|&cpu| builder.one_cpu(cpu).clone())
            .collect()
    }
}

pub fn online_cpus(root: &Path) -> Reading<Vec<usize>> {
    let path = root.join("sys/devices/system/cpu/online");
    let list = std::fs::read_to_string(&path).ok();
    list.and_then(|list| parse_cpu_list(&list)).ok_or_else(|| {
        Unavailable::new(
            format!("cannot read the list of CPUs from {}", path.display()),
            "mount sysfs at /sys",
        )
    })
}

/// Raises the limit on open files, as one for each event and CPU can exceed the usual 1,024.
pub fn raise_descriptor_limit() {
    let maximum = getrlimit(Resource::Nofile).maximum;
    // If this fails and it matters, opening an event says so.
    let _ = setrlimit(
        Resource::Nofile,
        Rlimit {
            current: maximum,
            maximum,
        },
    );
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_soft_descriptor_limit_reaches_the_hard_one() {
        let maximum = getrlimit(Resource::Nofile).maximum;
        let current = maximum.map(|limit| limit - 1);
        setrlimit(Resource::Nofile, Rlimit { current, maximum }).unwrap();
        raise_descriptor_limit();
        assert_eq!(getrlimit(Resource::Nofile).current, maximum);
    }
}
