//! Tells a run's work from its waiting, and prices the reads that a replay was spared.
//!
//! Waiting for storage is work, as the plan causes it. Waiting for a core or a client is not.

use crate::cost::Prices;

/// A few time slices.
const USUAL_WAIT_MS: f64 = 10.0;

/// The clocks of one process over one run.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub struct Spent {
    pub wall_ms: f64,
    pub cpu_ms: f64,
    /// The time in the kernel's run queue.
    pub queued_ms: f64,
}

/// What runs have read from storage, past the buffers and the kernel's cache.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub struct Reads {
    pub pages: f64,
    pub waited_ms: f64,
}

/// The different pages that a plan asks for.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub struct Pages {
    /// The pages of the tables that it scans in order, and those of them that were not in memory.
    pub sequential: f64,
    pub absent: f64,
    pub random: f64,
}

/// What it costs a statement's clients that its data is not all in memory.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Coldness {
    pub share: f64,
    /// The time to read a page in order, and at random.
    pub read_ms: [f64; 2],
    /// What bouncing adds to either.
    pub bounce_ms: f64,
}

impl Spent {
    /// The time that a serial run would have taken with a core to itself, and a client that keeps up.
    ///
    /// A run also sleeps on locks whose holders wait for a core. No clock shows that, so where
    /// its own wait is long, it is taken to be as long.
    pub fn work_ms(self, sending_ms: f64) -> f64 {
        let others_ms = (self.queued_ms - USUAL_WAIT_MS).max(0.0);
        (self.wall_ms - self.queued_ms - others_ms - sending_ms).max(self.cpu_ms)
    }

    /// The same for the leader of a parallel run, whose gain is in elapsed time. Its workers are
    /// taken to wait as it does. Their waiting for each other on too few cores is the plan's doing.
    pub fn parallel_work_ms(self, sending_ms: f64, processes_per_core: f64) -> f64 {
        let elapsed_ms = (self.wall_ms - sending_ms).max(self.cpu_ms);
        let running = self.cpu_ms / (self.cpu_ms + self.queued_ms).max(f64::EPSILON);
        elapsed_ms * (running * processes_per_core.max(1.0)).min(1.0)
    }
}

impl Pages {
    /// Splits a run's page `accesses`. `sizes` has the whole tables and indexes that its scans read.
    pub fn of(accesses: f64, sizes: Self) -> Self {
        let sequential = sizes.sequential.min(accesses);
        Self {
            sequential,
            absent: sizes.absent * sequential / sizes.sequential.max(1.0),
            random: sizes.random.min(accesses - sequential),
        }
    }
}

impl Coldness {
    /// `clients` is what a mean run of the `stock` plan has read. Without measured costs of a read,
    /// a page costs what those runs have waited for one.
    pub fn of(clients: Reads, stock: Pages, prices: Option<(&Prices, f64)>) -> Option<Self> {
        let in_ms = prices.map_or(0.0, |(_, cost_unit_ns)| cost_unit_ns / 1e6);
        let measured = prices.and_then(|(it, _)| Some(it.page_reads()?.map(|cost| cost * in_ms)));
        (clients.pages >= 1.0).then(|| Self {
            share: (clients.pages / (stock.sequential + stock.random).max(1.0)).min(1.0),
            read_ms: measured.unwrap_or([clients.waited_ms / clients.pages; 2]),
            bounce_ms: prices.map_or(0.0, |(it, _)| it.page_bounce() * in_ms),
        })
    }

    /// What a client would pay beyond a replay that has read only `read_pages` from storage.
    pub fn charge_ms(self, plan: Pages, read_pages: f64) -> f64 {
        let sequential = plan.absent.max(self.share * plan.sequential);
        let random = self.share * plan.random;
        let unpaid = (1.0 - read_pages / (sequential + random).max(1.0)).max(0.0);
        let [in_order_ms, random_ms] = self.read_ms.map(|ms| ms + self.bounce_ms);
        unpaid * (sequential * in_order_ms + random * random_ms)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn spent([wall_ms, cpu_ms, queued_ms]: [f64; 3]) -> Spent {
        Spent {
            wall_ms,
            cpu_ms,
            queued_ms,
        }
    }

    #[test]
    fn waiting_for_storage_is_work_and_waiting_for_a_core_or_a_client_is_not() {
        assert_eq!(spent([100.0, 8.0, 0.0]).work_ms(0.0), 100.0);
        assert_eq!(spent([109.0, 8.0, 101.0]).work_ms(0.0), 8.0);
        assert_eq!(spent([300.0, 1.0, 180.0]).work_ms(0.0), 1.0);
        assert_eq!(spent([5000.0, 8.0, 0.0]).work_ms(4995.0), 8.0);
    }

    #[test]
    fn a_parallel_plan_gains_only_what_the_cores_allow() {
        let on = |clocks, cores: f64| spent(clocks).parallel_work_ms(0.0, 3.0 / cores).round();
        assert_eq!(on([30.0, 30.0, 0.0], 8.0), 30.0);
        assert_eq!(on([90.0, 30.0, 60.0], 1.0), 90.0);
        assert_eq!(on([900.0, 30.0, 870.0], 8.0), 30.0);
    }

    #[test]
    fn a_plan_pays_for_the_pages_that_its_replay_found_warm() {
        let sizes = |sequential, random| Pages {
            sequential,
            absent: 0.0,
            random,
        };
        let clients = Reads {
            pages: 500.0,
            waited_ms: 50.0,
        };
        let stock = Pages::of(1000.0, sizes(1000.0, 0.0));
        let cold = Coldness::of(clients, stock, None).unwrap();
        let probes = Pages::of(1e6, sizes(0.0, 4000.0));
        assert_eq!(cold.charge_ms(stock, 0.0), 50.0);
        assert_eq!(
            [0.0, 1000.0, 3000.0].map(|read| cold.charge_ms(probes, read)),
            [200.0, 100.0, 0.0]
        );
        let bouncing = Coldness {
            bounce_ms: 0.1,
            ..cold
        };
        assert_eq!(bouncing.charge_ms(probes, 0.0), 400.0);
        assert_eq!(Coldness::of(Reads::default(), stock, None), None);
    }
}
