//! Keeps what the last status poll saw of the extension.

use std::collections::BTreeMap;
use std::path::Path;
use std::time::Instant;

use anyhow::{Result, anyhow};

use super::Cluster;
use crate::daemon::places;
use crate::daemon::status_poll::{FACTS_PERIOD, Look, PERIOD, Request, Seen};
use cvmtune_advisor::health::{Health, Link};
use cvmtune_client::extension::{Extension, UNREADABLE_FIX};
use cvmtune_client::facts::ServerFacts;
use cvmtune_model::Setting;

#[derive(Default)]
pub struct Polled {
    pub extension: Option<Extension>,
    pub settings: BTreeMap<Setting, f64>,
    pub facts: Option<ServerFacts>,
    pub next_poll: Option<Instant>,
    /// When a status poll next reads the facts for the advice too.
    pub next_facts: Option<Instant>,
}

impl Cluster {
    pub fn due_status_poll(&mut self) -> Option<Request> {
        let now = Instant::now();
        if self.server.next_poll.is_some_and(|next| now < next) {
            return None;
        }
        self.server.next_poll = Some(now + PERIOD);
        Some(Request {
            dsn: self.config.chosen().dsn.clone()?,
            wants_facts: self.server.next_facts.is_none_or(|next| next <= now),
        })
    }

    pub fn take_status_poll(&mut self, seen: Result<Seen>) {
        // A reload has taken the connection away meanwhile.
        if self.config.chosen().dsn.is_none() {
            return;
        }
        let fix = format!(
            "start PostgreSQL, or fix {}.dsn; the daemon tries again by itself",
            self.name.section()
        );
        self.note_task(Link::POSTGRES, Health::of_outcome(&seen, &fix));
        let seen = seen.ok().map(|seen| seen.map_err(|cause| anyhow!(cause)));
        match &seen {
            Some(seen) => self.note_task(Link::EXTENSION, Health::of_outcome(seen, UNREADABLE_FIX)),
            None => self.forget_task(Link::EXTENSION),
        }
        let look = seen.and_then(Result::ok);
        match &look {
            // A restart may have changed the settings, so the next look reads them again.
            None => self.server.next_facts = None,
            Some(Look { facts: Some(_), .. }) => {
                self.server.next_facts = Some(Instant::now() + FACTS_PERIOD)
            }
            Some(_) => {}
        }
        self.take_look(look);
    }

    /// Forgets what was learnt of one server, so that it is not shown for another.
    pub(super) fn forget_server(&mut self) {
        for task in [Link::POSTGRES, Link::EXTENSION, Link::MEASURE, Link::FEED] {
            self.forget_task(task);
        }
        self.take_look(None);
        self.overhead = Default::default();
    }

    fn take_look(&mut self, look: Option<Look>) {
        self.plan_verdict_copy(look.as_ref());
        self.check_segment(look.as_ref().and_then(|look| look.segment.as_deref()));
        match look.as_ref().map(|look| &look.facts) {
            None => self.server.facts = None,
            Some(Some(facts)) => {
                self.server.facts = facts.clone().ok();
                facts
                    .iter()
                    .for_each(|it| self.overhead.take_statistics(it.statistics));
            }
            Some(None) => {}
        }
        let (extension, settings) = look.map(|look| (look.extension, look.settings)).unzip();
        self.server.extension = extension;
        self.server.settings = settings.unwrap_or_default();
    }

    /// A server that reads another cluster's segment is live, but plans with that cluster's units.
    fn check_segment(&mut self, read: Option<&str>) {
        let is_wrong =
            |read: &&str| places::is_another_clusters_segment(Path::new(read), &self.segment);
        let Some(read) = read.filter(is_wrong) else {
            return self.forget_task(Link::SEGMENT_PATH);
        };
        let cause = anyhow!("PostgreSQL reads {read}, which is another cluster's segment");
        let fix = format!(
            "set its cvmtune.segment to {}, and reload it",
            self.segment.display()
        );
        self.note_task(
            Link::SEGMENT_PATH,
            Health::of_outcome::<()>(&Err(cause), &fix),
        );
    }
}
