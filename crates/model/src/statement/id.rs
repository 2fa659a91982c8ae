//! What tells one statement from another.

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
pub struct StatementId {
    pub dbid: u32,
    pub userid: u32,
    /// For a statement with `IN` lists, it is the query id that it has with one value in each.
    pub queryid: i64,
    /// A hash of the tables and views that the statement names. It is 0 before PostgreSQL 18,
    /// where the query id includes them.
    #[cfg_attr(feature = "serde", serde(default, skip_serializing_if = "is_zero"))]
    pub relations: u64,
}

#[cfg(feature = "serde")]
fn is_zero(number: &u64) -> bool {
    *number == 0
}

impl StatementId {
    pub(super) fn hash(self) -> u64 {
        let owner = u64::from(self.dbid) << 32 | u64::from(self.userid);
        let mixed =
            (owner.wrapping_mul(0x9E37_79B9_7F4A_7C15) ^ self.queryid as u64 ^ self.relations)
                .wrapping_mul(0xD6E8_FEB8_6659_FD93);
        mixed ^ mixed >> 32
    }
}
