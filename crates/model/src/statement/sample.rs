//! One execution of a statement, with all that it takes to run it again.

use std::ffi::CString;

use super::{Consent, PlanFingerprint};

/// The most that a sample's text, values and settings may take together.
pub const SAMPLE_BYTES: usize = 16 << 10;

/// A replay that prints and hashes its rows can take this many times as long as a client did.
const MOST_SLOWDOWN: f64 = 5.0;
/// A timeout starts a little before the executor does.
const NEARLY: f64 = 0.95;
/// Compiled code is assumed to take this share of the interpreter's time.
const COMPILED_RATIO: f64 = 0.8;

/// The facts of a sample that are no secret.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Sample {
    /// The client's stock plan.
    pub stock: PlanFingerprint,
    pub ms: f64,
    pub call: Call,
    pub was_cancelled: bool,
    /// Whether its client ran the stock plan, and no winner.
    pub is_of_stock: bool,
    pub measured: Measured,
    /// Whether a replay has dealt with it.
    pub is_judged: bool,
    pub(super) taken_at_us: i64,
}

/// What differs between two runs with the same values.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub struct Measured {
    /// The CPU time in which JIT compiled its plan.
    pub jit_ms: f64,
    /// The time of its planning, if that was slow.
    pub planning_ms: f64,
    /// Its time by the wall clock, which is what a timeout or an impatient client goes by.
    pub wall_ms: f64,
    pub unseen: Unseen,
}

/// The transactions whose changes to the catalog a client's run may not have seen.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub struct Unseen {
    /// This one and all later ones.
    pub from: u32,
    /// These older ones, which were still running. No transaction has the id 0.
    pub running: [u32; 8],
}

impl Unseen {
    /// Takes a snapshot's `xmax` and its running transactions. If those are many, more count as unseen.
    pub fn new(xmax: u32, mut running: Vec<u32>) -> Self {
        running.sort_by_key(|&xid| xid.wrapping_sub(xmax) as i32);
        let mut oldest = running.into_iter();
        let running = std::array::from_fn(|_| oldest.next().unwrap_or(0));
        Self {
            from: oldest.next().unwrap_or(xmax),
            running,
        }
    }

    /// `next` is the id that the next transaction will get. Ids wrap around.
    pub fn includes(&self, xid: u32, next: u32) -> bool {
        xid.wrapping_sub(self.from) < next.wrapping_sub(self.from) || self.running.contains(&xid)
    }
}

/// How the statement was called.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub struct Call {
    pub session_user: u32,
    pub consent: Consent,
    /// Whether a security definer function, and not `SET ROLE`, gave the statement its role.
    pub is_in_a_definer: bool,
    /// Whether it bypassed the plan cache, as a SQL function's statements do before PostgreSQL 18.
    pub is_uncached: bool,
    /// The rows that were asked for, or 0 for all.
    pub row_limit: u64,
    pub timeout_ms: Option<f64>,
    /// The options with which a cursor was planned, or 0.
    pub cursor_options: u32,
    /// Whether it writes or locks rows, which a replay leaves out.
    pub writes: bool,
}

/// The user's part of a sample, in the database's encoding.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Replayable {
    pub text: CString,
    /// A hash of the object ids that the names in the text stood for.
    pub objects: u64,
    pub values: Vec<Value>,
    pub settings: Vec<SessionSetting>,
}

#[derive(Debug, Clone, PartialEq)]
pub struct Value {
    /// The n of `$n`.
    pub number: u32,
    pub type_oid: u32,
    /// The text is absent for a null.
    pub text: Option<CString>,
}

#[derive(Debug, Clone, PartialEq)]
pub struct SessionSetting {
    pub name: CString,
    pub value: CString,
    /// The `GucContext` that it was set in, which says whose rights that took.
    pub context: u32,
}

impl Sample {
    /// The longest that a replay of it may run, within the server's own limit of `most_ms`.
    pub fn limit_ms(&self, most_ms: f64) -> f64 {
        let allowed_ms = self.ms.max(self.measured.wall_ms);
        let limit_ms = match (self.was_cancelled, self.call.timeout_ms) {
            (true, Some(timeout_ms)) if allowed_ms >= NEARLY * timeout_ms => timeout_ms,
            // The client never let it run for longer, so nobody knows what it would do then.
            (true, _) => allowed_ms,
            (false, Some(timeout_ms)) => timeout_ms.max(MOST_SLOWDOWN * self.ms),
            (false, None) => most_ms,
        };
        limit_ms.min(most_ms)
    }

    /// Whether the client's run took that long.
    pub fn has_reached(&self, limit_ms: f64) -> bool {
        self.ms >= NEARLY * limit_ms
    }

    /// Estimates what a replay that took `replayed_ms` would have taken with the client's JIT.
    /// A replay cannot use JIT, as compiling cannot be cancelled.
    /// Compiled code is taken to be faster, so that switching JIT off does not win by mistake.
    pub fn with_jit_ms(&self, replayed_ms: f64) -> f64 {
        match self.measured.jit_ms {
            0.0 => replayed_ms,
            jit_ms => COMPILED_RATIO * replayed_ms + jit_ms,
        }
    }
}

const NULL: u32 = 0;
const VALUE: u32 = 1;
const SETTING: u32 = 2;

impl Replayable {
    /// Returns `None` if it is over [`SAMPLE_BYTES`]. The bytes never leave the server's memory, so
    /// their format has no version.
    pub fn encode(&self) -> Option<Vec<u8>> {
        let mut bytes = self.text.as_bytes_with_nul().to_vec();
        bytes.extend(self.objects.to_le_bytes());
        let mut put = |numbers: &[u32], texts: &[&CString]| {
            bytes.extend(numbers.iter().flat_map(|number| number.to_le_bytes()));
            bytes.extend(texts.iter().flat_map(|text| text.as_bytes_with_nul()));
        };
        for value in &self.values {
            let kind = value.text.as_ref().map_or(NULL, |_| VALUE);
            let text = value.text.as_ref();
            put(&[kind, value.number, value.type_oid], text.as_slice());
        }
        for setting in &self.settings {
            put(
                &[SETTING, setting.context],
                &[&setting.name, &setting.value],
            );
        }
        (bytes.len() <= SAMPLE_BYTES).then_some(bytes)
    }

    pub fn decode(mut bytes: &[u8]) -> Option<Self> {
        let rest = &mut bytes;
        let mut sample = Self {
            text: text(rest)?,
            objects: u64::from(number(rest)?) | u64::from(number(rest)?) << 32,
            ..Self::default()
        };
        while !rest.is_empty() {
            match number(rest)? {
                SETTING => sample.settings.push(SessionSetting {
                    context: number(rest)?,
                    name: text(rest)?,
                    value: text(rest)?,
                }),
                kind => sample.values.push(Value {
                    number: number(rest)?,
                    type_oid: number(rest)?,
                    text: if kind == NULL {
                        None
                    } else {
                        Some(text(rest)?)
                    },
                }),
            }
        }
        Some(sample)
    }
}

fn number(bytes: &mut &[u8]) -> Option<u32> {
    let (first, rest) = bytes.split_first_chunk()?;
    *bytes = rest;
    Some(u32::from_le_bytes(*first))
}

fn text(bytes: &mut &[u8]) -> Option<CString> {
    let text = std::ffi::CStr::from_bytes_until_nul(bytes).ok()?;
    *bytes = bytes.get(text.count_bytes() + 1..)?;
    Some(text.into())
}
