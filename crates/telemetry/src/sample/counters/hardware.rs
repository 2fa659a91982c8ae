//! The machine's hardware events: as many as fit the PMU, while no other cvmtune has it.

use std::path::Path;
use std::time::Duration;

use super::capacity::{BY_PRIORITY, Capacity};
use super::claim::Claim;
use super::group::Group;
use super::self_test;
use crate::sample::perf::PerfTarget;
use crate::sample::{Counts, Reading};

pub struct Hardware {
    pub group: Group,
    /// The events that do not fit, each with that reason.
    left_out: Counts,
    /// The claim comes after the group, so that it is dropped after the events are closed.
    _claim: Claim,
}

impl Hardware {
    /// Call it only while none of our hardware events is enabled: the self-test takes a counter.
    pub fn open(root: &Path, cpus: &Reading<Vec<usize>>) -> Reading<Self> {
        let cpus = cpus.as_ref().map_err(Clone::clone)?;
        let capacity = Capacity::read(root);
        let (mut admitted, mut left_out) = (Vec::new(), Counts::new());
        for event in BY_PRIORITY {
            match capacity.admit(event) {
                Ok(()) => admitted.push(event),
                Err(why) if admitted.is_empty() => return Err(why),
                Err(why) => drop(left_out.insert(event, Err(why))),
            }
        }
        // Open before claiming: stopped events use no counter, and a refusal is the deeper cause.
        let mut group = Group::open(root, &admitted, PerfTarget::Machine(cpus))?;
        let claim = Claim::for_sampler(root)?;
        self_test::run()?;
        group.start()?;
        Ok(Self {
            group,
            left_out,
            _claim: claim,
        })
    }

    pub fn read(&mut self, interval: Duration) -> Reading<Counts> {
        let mut counts = self.group.read(interval)?;
        counts.extend(self.left_out.clone());
        Ok(counts)
    }
}
