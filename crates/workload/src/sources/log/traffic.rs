//! Turns a log's entries into queries, with their values, their settings and their times.

use std::rc::Rc;

use bytesize::ByteSize;

use super::message::{self, Message};
use super::sessions::{Session, Sessions};
use super::shapes::Shapes;
use super::{ENTRY_LIMIT_BYTES, Entry};
use crate::sources::collector::Collector;
use crate::sources::sampler::{Call, Key, Witness};
use crate::sources::settings::Settings;
use crate::sources::split::{Piece, split};
use crate::sources::tokens::{Shape, hash_of};
use crate::sources::{LogFilter, Origin, Query, REPLAY_MARK, classify};

const NO_PARAMETERS: &str = "its parameters are not in the log; set log_parameter_max_length = -1";
const CUT_VALUE: &str = "a value is cut short, or ends in ... as one that log_parameter_max_length has cut does; \
    set that to -1, or put the query in a SQL file if the value is whole";

pub struct Traffic<'a> {
    file: &'a str,
    filter: &'a LogFilter,
    collector: &'a mut Collector,
    sessions: Sessions,
    shapes: Shapes,
}

/// One execution of one or more statements, as a client sent them.
struct Execution<'a> {
    entry: &'a Entry<'a>,
    text: &'a str,
    parameters: Option<&'a str>,
    witness: Witness,
    is_prepared: bool,
}

impl<'a> Traffic<'a> {
    pub fn new(file: &'a str, filter: &'a LogFilter, collector: &'a mut Collector) -> Self {
        Self {
            file,
            filter,
            collector,
            sessions: Sessions::default(),
            shapes: Shapes::default(),
        }
    }

    pub fn skip(&mut self, line: u64, reason: &str) {
        self.collector
            .skip_alike(format_args!("{}:{line}", self.file), reason, 1);
    }

    pub fn skip_too_long(&mut self, line: u64) {
        self.skip(
            line,
            &format!("the entry is over {}", ByteSize(ENTRY_LIMIT_BYTES)),
        );
    }

    pub fn take(&mut self, entry: &Entry) {
        let (message, ms) = message::parse(entry);
        let id = entry.session.map(hash_of);
        let mut session = match message {
            Message::Other => return,
            // A new session may have the process id of an old one.
            Message::Boundary => return drop(self.sessions.take(id, entry.user)),
            Message::Duration => self.sessions.take(id, entry.user),
            _ if !self.is_wanted(entry) => return,
            _ => self.sessions.take(id, entry.user),
        };
        self.follow(entry, message, ms, &mut session);
        let forgotten = id.map_or(0, |id| self.sessions.put(id, session));
        if forgotten > 0 {
            let reason = "the settings of a session that had long been silent were forgotten; log_disconnections = on avoids that";
            (self.collector).skip_alike(
                format_args!("{}:{}", self.file, entry.line),
                reason,
                forgotten as u64,
            );
        }
    }

    fn is_wanted(&mut self, entry: &Entry) -> bool {
        if entry.application == Some("cvmtune")
            || memchr::memmem::find(entry.message.as_bytes(), REPLAY_MARK.as_bytes()).is_some()
        {
            self.skip(entry.line, "cvmtune itself sent it");
        } else if let Some(other) = entry.database.filter(|&name| name != self.filter.database) {
            self.skip(
                entry.line,
                &format!("it ran in the database {other}; --log-database takes another's"),
            );
        } else {
            return true;
        }
        false
    }

    fn follow(&mut self, entry: &Entry, message: Message, ms: Option<f64>, session: &mut Session) {
        let (witness, key) = match message {
            // One role's function can write to the log in another's session, as during ANALYZE.
            Message::Statement { .. } if entry.has_context => {
                return self.skip(entry.line, "a function wrote it to the log");
            }
            Message::Statement { text, is_prepared } => {
                let parameters = entry.detail.and_then(message::parameters);
                let execution = Execution {
                    entry,
                    text,
                    parameters,
                    witness: Witness::Server,
                    is_prepared,
                };
                let key = self.execute(&execution, &mut session.settings);
                session.untimed = ms.is_none().then_some(key);
                (Witness::Server, key)
            }
            Message::Plan(_) if entry.has_context => {
                return self.skip(
                    entry.line,
                    "auto_explain logged it from inside a function or a parallel worker",
                );
            }
            Message::Plan(Ok(plan)) => {
                let (text, parameters) = (&plan.text, plan.parameters.as_deref());
                let execution = Execution {
                    entry,
                    text,
                    parameters,
                    witness: Witness::AutoExplain,
                    is_prepared: true,
                };
                (
                    Witness::AutoExplain,
                    self.execute(&execution, &mut session.settings),
                )
            }
            Message::Plan(Err(reason)) => {
                self.skip(entry.line, reason);
                (Witness::AutoExplain, None)
            }
            Message::Unusable(reason) => {
                self.skip(entry.line, reason);
                session.untimed = ms.is_none().then_some(None);
                (Witness::Server, None)
            }
            Message::Duration => match session.untimed.take() {
                Some(key) => (Witness::Server, key),
                None => return,
            },
            Message::Fetch | Message::Boundary | Message::Other => (Witness::Server, None),
        };
        if let Some(ms) = ms {
            self.collector.sampler.add_time(key, witness, ms);
        }
    }

    /// Returns the query that the execution's time belongs to, if it is one query's alone.
    fn execute(&mut self, execution: &Execution, settings: &mut Rc<Settings>) -> Option<Key> {
        let line = execution.entry.line;
        // Nearly every entry is one plain statement, which one pass of the lexer settles.
        if let Some(reason) = classify::refusal_of_a_lone_write(execution.text) {
            self.skip(line, &reason);
            return None;
        }
        let shape = match execution.parameters {
            Some(_) => self.shapes.of(execution.text),
            None => Shape::of(execution.text),
        };
        if shape.is_lone_plain_query {
            return self.sample(execution, &shape, settings);
        }
        let values = execution
            .parameters
            .and_then(message::values)
            .unwrap_or_default();
        let (mut key, mut working_statements) = (None, 0);
        for (_, piece) in split(execution.text) {
            let Piece::Statement(sql) = piece else {
                continue;
            };
            match Rc::make_mut(settings).take(&sql, &values) {
                Ok(false) => continue,
                Ok(true) => key = self.sample(execution, &Shape::of(&sql), settings),
                Err(reason) => self.skip(line, &reason),
            }
            working_statements += usize::from(!classify::controls_a_transaction(&sql));
        }
        key.filter(|_| working_statements == 1)
    }

    fn sample(&mut self, execution: &Execution, shape: &Shape, settings: &Settings) -> Option<Key> {
        let (entry, file) = (execution.entry, self.file);
        let parameters = execution.parameters.filter(|_| shape.parameters > 0);
        if shape.parameters > 0 && parameters.is_none() {
            self.skip(entry.line, NO_PARAMETERS);
            return None;
        }
        let call = Call {
            key: Key {
                // Each role's calls count apart, because only some may be replayed.
                statement: hash_of((shape.fingerprint, entry.user)),
                constants: hash_of((shape.sql, parameters, settings)),
            },
            witness: execution.witness,
            // The application may bind other types than we would, and so have another id.
            // auto_explain writes its entry late, when the id can be the next statement's.
            query_id: entry.query_id.filter(|&id| {
                id != 0 && shape.parameters > 0 && execution.witness == Witness::Server
            }),
            is_prepared: execution.is_prepared,
        };
        let query = || {
            let values = parameters.map_or(Some(Vec::new()), message::values);
            let mut values = values.filter(|values| values.len() >= shape.parameters)?;
            values.truncate(shape.parameters);
            Some(Query {
                name: format!("{file}:{}", entry.line),
                values,
                origin: Origin::Logged(entry.user.map(Into::into)),
                ..settings.query(shape.sql)
            })
        };
        let place = self.collector.next_place();
        let is_taken =
            (self.collector.sampler).add(&call, place, self.filter.constants_per_statement, query);
        if !is_taken {
            self.skip(entry.line, CUT_VALUE);
        }
        is_taken.then_some(call.key)
    }
}
