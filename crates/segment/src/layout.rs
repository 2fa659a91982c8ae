//! The segment's bytes, free of I/O. Every number is little-endian.

use std::time::Duration;

use crc::{CRC_64_XZ, Crc};
use cvmtune_model::cost::{Access, Curve, Price, PriceTable, ReadCosts};
use cvmtune_model::{OutOfRange, Parameter, Parameters, Setting, Source, Units};

use crate::Heartbeat;

pub(crate) const MAGIC: [u8; 8] = *b"CVMTUNE\0";
/// The version changes only when a field moves or changes meaning, not when one is appended.
const VERSION: u32 = 1;
/// The length of the segment that this release writes.
pub(crate) const LENGTH: usize = 728;
/// The offset of the units. It is also the shortest valid length, as the units are optional.
const UNITS_AT: usize = 136;
/// The offset of the price table, which is optional too.
const TABLE_AT: usize = 176;
/// The offset of the resource that is under pressure, which is optional too.
const PRESSURE_AT: usize = 552;
/// The offset of the rest of the price table: the later accesses, and the costs of reads.
const REST_OF_TABLE_AT: usize = 556;
/// The accesses whose prices come before the pressure.
const FIRST_ACCESSES: usize = 12;
/// No release may write a longer segment than this.
pub(crate) const MAX_LENGTH: usize = 4096;

const UNITS: [Setting; 5] = [
    Setting::SeqPageCost,
    Setting::RandomPageCost,
    Setting::CpuIndexTupleCost,
    Setting::CpuOperatorCost,
    Setting::EffectiveCacheSize,
];
const CHECKSUM_AT: usize = 16;
const BODY_AT: usize = 24;
const NEVER_MEASURED: i64 = i64::MIN;

pub(crate) static CRC: Crc<u64> = Crc::<u64>::new(&CRC_64_XZ);

/// What the daemon publishes.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Contents {
    pub parameters: Parameters,
    pub units: Units,
    pub table: Option<PriceTable>,
    /// When the probes last ran.
    pub measured_at_unix_seconds: Option<i64>,
    /// A resource that the machine is short of, so that replays must wait.
    pub pressure: Option<Resource>,
}

/// The numbers are the ones in the segment.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Resource {
    Cpu = 1,
    Io = 2,
    Memory = 3,
    BouncePool = 4,
    /// A later daemon knows of one that this reader does not.
    Other = 5,
}

impl Resource {
    pub const fn as_str(self) -> &'static str {
        match self {
            Self::Cpu => "CPU",
            Self::Io => "I/O",
            Self::Memory => "memory",
            Self::BouncePool => "the bounce buffer pool",
            Self::Other => "a resource",
        }
    }

    fn of_code(code: u32) -> Option<Self> {
        let mut known = [Self::Cpu, Self::Io, Self::Memory, Self::BouncePool].into_iter();
        (code != 0).then(|| known.find(|&it| it as u32 == code).unwrap_or(Self::Other))
    }
}

/// One whole, valid copy of a segment.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Snapshot {
    pub contents: Contents,
    /// The sequence number, which grows by one with each write.
    pub sequence: u64,
    pub heartbeat: Heartbeat,
}

#[derive(Debug, Clone, Copy, PartialEq, thiserror::Error)]
pub enum DecodeError {
    #[error("the segment is cut short, at {0} bytes; a running daemon rewrites it within a second")]
    Truncated(usize),
    #[error("the file is not a cvmtune segment; check the path, and that the daemon is running")]
    NotASegment,
    #[error(
        "the segment has layout version {0} and this reader knows version {VERSION}; \
         install the daemon and the extension from one release, then restart PostgreSQL"
    )]
    Version(u32),
    #[error("the segment fails its checksum; a running daemon rewrites it within a second")]
    Checksum,
    #[error("the segment holds a bad value: {0}; restart the daemon")]
    Value(#[from] OutOfRange),
}

impl Snapshot {
    pub fn heartbeat_age(&self) -> Duration {
        self.heartbeat.age_at(&Heartbeat::now())
    }

    pub fn encode(&self) -> Vec<u8> {
        let measured_at = self.contents.measured_at_unix_seconds;
        let mut bytes = Vec::with_capacity(LENGTH);
        bytes.extend(MAGIC);
        bytes.extend(VERSION.to_le_bytes());
        bytes.extend([0; BODY_AT - 12]); // length and checksum, which `seal` fills in
        bytes.extend(self.sequence.to_le_bytes());
        bytes.extend(self.heartbeat.boot_id.to_le_bytes());
        bytes.extend(self.heartbeat.boot_ns.to_le_bytes());
        bytes.extend(self.heartbeat.unix_seconds.to_le_bytes());
        bytes.extend(measured_at.unwrap_or(NEVER_MEASURED).to_le_bytes());
        // The fields are listed here, so that a change in the model's order cannot move them.
        let set = &self.contents.parameters;
        for parameter in [
            set.cache_budget_bytes,
            set.eta_dm,
            set.eta_rmp,
            set.alpha_rmp,
            set.cost_unit_ns,
        ] {
            bytes.extend(parameter.value.to_le_bytes());
            bytes.extend(source_code(parameter.source).to_le_bytes());
        }
        bytes.resize(UNITS_AT, 0);
        for setting in UNITS {
            bytes.extend(self.contents.units[setting].unwrap_or(0.0).to_le_bytes());
        }
        if let Some(table) = &self.contents.table {
            bytes.extend(table.cache_budget_bytes.to_le_bytes());
            bytes.extend(table.included_eta_dm.to_le_bytes());
            bytes.extend(table.miss_shares.0.map(f32::to_le_bytes).as_flattened());
            put_prices(&mut bytes, table, &Access::ALL[..FIRST_ACCESSES]);
        }
        bytes.resize(PRESSURE_AT, 0);
        bytes.extend((self.contents.pressure.map_or(0, |it| it as u32)).to_le_bytes());
        if let Some(table) = &self.contents.table {
            put_prices(&mut bytes, table, &Access::ALL[FIRST_ACCESSES..]);
            bytes.extend(table.memory_eta_dm.to_le_bytes());
            bytes.extend(u32::from(table.reads.is_some()).to_le_bytes());
            let reads = table.reads.unwrap_or_default();
            let costs = [&reads.in_buffers[..], &[reads.kernel_cache], &reads.storage].concat();
            bytes.extend(costs.into_iter().flat_map(f32::to_le_bytes));
        }
        bytes.resize(LENGTH, 0);
        seal(&mut bytes);
        bytes
    }

    pub fn decode(bytes: &[u8]) -> Result<Self, DecodeError> {
        let mut fields = Fields { bytes, at: 0 };
        if fields.next()? != MAGIC {
            return Err(DecodeError::NotASegment);
        }
        let version = u32::from_le_bytes(fields.next()?);
        if version != VERSION {
            return Err(DecodeError::Version(version));
        }
        let length = u32::from_le_bytes(fields.next()?) as usize;
        if bytes.len() < length.max(UNITS_AT) {
            return Err(DecodeError::Truncated(bytes.len()));
        }
        if u64::from_le_bytes(fields.next()?) != checksum(bytes) {
            return Err(DecodeError::Checksum);
        }
        let sequence = u64::from_le_bytes(fields.next()?);
        let heartbeat = Heartbeat {
            boot_id: u128::from_le_bytes(fields.next()?),
            boot_ns: u64::from_le_bytes(fields.next()?),
            unix_seconds: i64::from_le_bytes(fields.next()?),
        };
        let measured_at = i64::from_le_bytes(fields.next()?);
        let parameters = Parameters {
            cache_budget_bytes: fields.parameter()?,
            eta_dm: fields.parameter()?,
            eta_rmp: fields.parameter()?,
            alpha_rmp: fields.parameter()?,
            cost_unit_ns: fields.parameter()?,
        };
        parameters.check()?;
        fields.at = UNITS_AT;
        let unit = |setting| Some((setting, f64::from_le_bytes(fields.next().ok()?)));
        let units = UNITS.into_iter().filter_map(unit).collect();
        fields.at = TABLE_AT;
        let table = fields.table().ok().filter(PriceTable::is_valid);
        fields.at = PRESSURE_AT;
        let pressure = fields.next().map(u32::from_le_bytes).ok();
        let contents = Contents {
            parameters,
            units,
            table,
            pressure: pressure.and_then(Resource::of_code),
            measured_at_unix_seconds: (measured_at != NEVER_MEASURED).then_some(measured_at),
        };
        Ok(Self {
            contents,
            sequence,
            heartbeat,
        })
    }
}

struct Fields<'a> {
    bytes: &'a [u8],
    at: usize,
}

impl Fields<'_> {
    fn next<const N: usize>(&mut self) -> Result<[u8; N], DecodeError> {
        let field = self.bytes.get(self.at..).and_then(<[u8]>::first_chunk);
        self.at += N;
        field
            .copied()
            .ok_or(DecodeError::Truncated(self.bytes.len()))
    }

    fn parameter(&mut self) -> Result<Parameter, DecodeError> {
        let value = f64::from_le_bytes(self.next()?);
        let source = source_of(u32::from_le_bytes(self.next()?));
        Ok(Parameter::new(value, source))
    }

    fn table(&mut self) -> Result<PriceTable, DecodeError> {
        let mut table = PriceTable::empty(f64::from_le_bytes(self.next()?));
        table.included_eta_dm = f64::from_le_bytes(self.next()?);
        table.miss_shares = Curve(self.floats()?);
        self.prices(&mut table, &Access::ALL[..FIRST_ACCESSES])?;
        // Release 0.2.0's segment ends here.
        if self.bytes.len() > REST_OF_TABLE_AT {
            self.at = REST_OF_TABLE_AT;
            self.prices(&mut table, &Access::ALL[FIRST_ACCESSES..])?;
            table.memory_eta_dm = f64::from_le_bytes(self.next()?);
            let has_reads = u32::from_le_bytes(self.next()?) != 0;
            let reads = ReadCosts {
                in_buffers: self.floats()?,
                kernel_cache: f32::from_le_bytes(self.next()?),
                storage: self.floats()?,
            };
            table.reads = has_reads.then_some(reads);
        }
        Ok(table)
    }

    fn prices(&mut self, table: &mut PriceTable, accesses: &[Access]) -> Result<(), DecodeError> {
        for &access in accesses {
            table.prices[access] = Price {
                base: f32::from_le_bytes(self.next()?),
                misses: Curve(self.floats()?),
            };
        }
        Ok(())
    }

    fn floats<const N: usize>(&mut self) -> Result<[f32; N], DecodeError> {
        let mut values = [0.0; N];
        for value in &mut values {
            *value = f32::from_le_bytes(self.next()?);
        }
        Ok(values)
    }
}

fn put_prices(bytes: &mut Vec<u8>, table: &PriceTable, accesses: &[Access]) {
    for price in accesses.iter().map(|&access| table.prices[access]) {
        bytes.extend(price.base.to_le_bytes());
        bytes.extend(price.misses.0.map(f32::to_le_bytes).as_flattened());
    }
}

fn seal(bytes: &mut [u8]) {
    let length = bytes.len() as u32;
    bytes[12..CHECKSUM_AT].copy_from_slice(&length.to_le_bytes());
    let sum = checksum(bytes);
    bytes[CHECKSUM_AT..BODY_AT].copy_from_slice(&sum.to_le_bytes());
}

/// The checksum covers every byte but its own, including fields that a later release appends.
fn checksum(bytes: &[u8]) -> u64 {
    let mut digest = CRC.digest();
    digest.update(&bytes[..CHECKSUM_AT]);
    digest.update(&bytes[BODY_AT..]);
    digest.finalize()
}

fn source_code(source: Source) -> u32 {
    match source {
        Source::Default => 0,
        Source::Measured => 1,
        Source::Adjusted => 2,
        Source::Tuned => 3,
        Source::Config => 4,
        Source::Setting => 5,
    }
}

fn source_of(code: u32) -> Source {
    match code {
        0 => Source::Default,
        1 => Source::Measured,
        3 => Source::Tuned,
        4 => Source::Config,
        5 => Source::Setting,
        // An unknown source from a later daemon reads as `Adjusted`, so that its value is kept.
        _ => Source::Adjusted,
    }
}

#[cfg(test)]
pub(crate) mod tests;
