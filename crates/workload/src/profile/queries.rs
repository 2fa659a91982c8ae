//! One run of a file's queries, counting the backend and its workers.

use anyhow::Result;

use super::backend::{self, Workers};
use super::joins::Join;
use super::measure::Measure;
use super::recorder::Recorder;
use super::{Phase, Run, Span};
use crate::runner::{Planner, Runner};
use crate::sources::Query;
use cvmtune_telemetry::sample::{ProcessCounters, Unavailable};

pub struct Queries {
    pub runner: Runner,
    pub queries: Vec<Query>,
    /// With none each query is a phase; otherwise each method is, and runs them all.
    pub joins: Vec<Join>,
    /// On what the file holds besides.
    pub notes: Vec<String>,
}

impl Queries {
    /// `prepare` says whether it did anything, as that may have restarted the server.
    pub(super) fn run(
        &mut self,
        recorder: &mut Recorder,
        prepare: impl Fn() -> Result<bool>,
    ) -> Result<Run> {
        self.notes.drain(..).for_each(|note| recorder.note(note));
        let mut phases = Vec::new();
        let queries = self.queries.clone();
        if self.joins.is_empty() {
            self.prepare(&prepare)?;
            for query in &queries {
                let span =
                    self.measure(recorder, std::slice::from_ref(query), &Planner::stock())?;
                phases.push(Phase {
                    name: query.name.clone(),
                    span,
                });
            }
        }
        for join in self.joins.clone() {
            self.prepare(&prepare)?;
            let span = self.measure(recorder, &queries, &join.alone())?;
            // Afterwards, as planning warms caches.
            for query in &queries {
                self.check_plan(recorder, query, join)?;
            }
            phases.push(Phase {
                name: join.label().into(),
                span,
            });
        }
        let total = Span::sum(&phases.iter().map(|phase| &phase.span).collect::<Vec<_>>());
        if phases.len() == 1 && self.joins.is_empty() {
            phases.clear();
        }
        Ok(Run {
            total,
            phases,
            ..Run::default()
        })
    }

    fn prepare(&mut self, prepare: impl Fn() -> Result<bool>) -> Result<()> {
        if prepare()? {
            self.runner.reconnect()?;
        }
        Ok(())
    }

    fn measure(
        &mut self,
        recorder: &mut Recorder,
        queries: &[Query],
        planner: &Planner,
    ) -> Result<Span> {
        let runner = &mut self.runner;
        let pid = runner.ask(|client| client.query_one("SELECT pg_backend_pid()", &[])?.try_get(0));
        let pid: i32 = pid.map_err(|failure| failure.into_error("the server"))?;
        let mut counters = (runner.is_near && backend::is_ours(pid)).then(ProcessCounters::new);
        match &mut counters {
            Some(counters) => {
 counters.follow_thread(pid);
 recorder.follow(pid as u32);
}
            None => recorder.work_is_elsewhere(Unavailable {
                cause: "the backend is not among this machine's processes".into(),
                fix: Some("run this where PostgreSQL runs, in its container if it has one, and connect without a pooler".into()),
            }),
        }
        let (mut spans, mut moments) = (Vec::new(), Vec::new());
        for query in queries {
            let earlier = moments.len();
            // The counts must cover what the time does, and not the transaction's set-up.
            let count = |execute: &mut dyn FnMut()| {
                let mut workers = Workers::of(pid);
                moments.push(recorder.moment(counters.as_mut()));
                match &mut counters {
                    Some(counters) => workers.follow_during(counters, execute),
                    None => execute(),
                }
                moments.push(recorder.moment(counters.as_mut()));
                if workers.count > 0 {
                    recorder.note("Parallel workers are counted with the backend.".into());
                }
            };
            let run = (runner.run_inside(query, planner, runner.options.timeout, count))
                .map_err(|failure| failure.into_error(&query.name))?;
            let mut span = match &moments[earlier..] {
                [start, end] => recorder.span(start, end),
                _ => Span::default(),
            };
            span.timed_out = run.rows.is_none();
            span.measures.insert(Measure::Seconds, run.ms / 1e3);
            spans.push(span);
        }
        let mut sum = Span::sum(&Vec::from_iter(&spans));
        if let [start, .., end] = &moments[..] {
            sum.bounced_bytes_each_second = recorder.span(start, end).bounced_bytes_each_second;
        }
        Ok(sum)
    }

    /// PostgreSQL uses a method that is switched off where no other will do.
    fn check_plan(&mut self, recorder: &mut Recorder, query: &Query, join: Join) -> Result<()> {
        let Query { name, .. } = query;
        let plan = self
            .runner
            .plan(query, &join.alone())
            .map_err(|failure| failure.into_error(name))?;
        let used = Join::in_plan(&plan.text);
        if used.is_empty() {
            recorder.note(format!("{name} has no join in its plan."));
        }
        for other in used.into_iter().filter(|&other| other != join) {
            recorder.note(format!(
                "Under {}, {name} still has a {} join, as PostgreSQL has no other way to run it.",
                join.label(),
                other.label()
            ));
        }
        Ok(())
    }
}
