//! Finds how much of a table or an index is in memory now, without reading any of it.

#![allow(unsafe_code)]

use std::ffi::OsString;
use std::fs::File;
use std::os::unix::ffi::OsStringExt;
use std::ptr::null_mut;

use cvmtune_model::cost::Residency;
use pgrx::IntoDatum;
use pgrx::pg_sys::{self, Oid};
use rustix::mm::{MapFlags, ProtFlags};

use super::catalog;

const SAMPLES: u32 = 32;
/// A relation whose reads miss less often than this is not sampled.
const LEAST_SHARE: f64 = 0.005;

/// Whatever cannot be looked up counts as being in memory, which is the lower charge.
pub fn of(relation: Oid, pages: u32) -> Residency {
    let most = reads_so_far(relation).map_or(1.0, |(all, hits)| Residency::most_for(all, hits));
    let Some(file) = file_of(relation).filter(|_| most >= LEAST_SHARE && pages > 0) else {
        return Residency::default();
    };
    let sampled = super::evenly_spaced(pages, SAMPLES);
    let count = sampled.len() as f64;
    let outside = Vec::from_iter(sampled.filter(|&block| !is_in_the_buffers(file, block)));
    let share = |blocks: usize| (blocks as f64 / count).min(most);
    Residency {
        past_buffers: share(outside.len()),
        from_storage: share(not_in_the_kernel(relation, &outside)),
        // SAFETY: a plain global.
        overflows_buffers: i64::from(pages) > i64::from(unsafe { pg_sys::NBuffers }),
    }
}

/// The relation's page accesses, and those that found the page in the buffers, as in `pg_statio_*`.
fn reads_so_far(relation: Oid) -> Option<(f64, f64)> {
    /// Puts `stats_fetch_consistency` back.
    struct Consistency(i32);
    impl Drop for Consistency {
        fn drop(&mut self) {
            // SAFETY: a plain global.
            unsafe { pg_sys::pgstat_fetch_consistency = self.0 }
        }
    }
    let none = pg_sys::PgStat_FetchConsistency::PGSTAT_FETCH_CONSISTENCY_NONE as i32;
    // SAFETY: the entry is null or a copy in the current memory context.
    unsafe {
        // Any other mode would freeze the statistics that the client's transaction sees later. But
        // if it has frozen them itself, this mode would make the server forget that snapshot.
        let mut has_a_snapshot = false;
        pg_sys::pgstat_get_stat_snapshot_timestamp(&mut has_a_snapshot);
        let _users = (!has_a_snapshot)
            .then(|| Consistency((&raw mut pg_sys::pgstat_fetch_consistency).replace(none)));
        let entry = pg_sys::pgstat_fetch_stat_tabentry(relation).as_ref()?;
        Some((entry.blocks_fetched as f64, entry.blocks_hit as f64))
    }
}

/// The tablespace, database and file number. A temporary table or a mapped catalog gives `None`.
fn file_of(relation: Oid) -> Option<[u32; 3]> {
    catalog::class(relation, |class| {
        let is_plain = class.relfilenode != Oid::INVALID
            && class.relpersistence as u8 != pg_sys::RELPERSISTENCE_TEMP;
        // SAFETY: plain globals.
        let (default, database) = unsafe { (pg_sys::MyDatabaseTableSpace, pg_sys::MyDatabaseId) };
        let own = Some(class.reltablespace).filter(|&it| it != Oid::INVALID);
        is_plain.then(|| [own.unwrap_or(default), database, class.relfilenode].map(u32::from))
    })?
}

fn is_in_the_buffers([tablespace, database, file]: [u32; 3], block: u32) -> bool {
    let fork = pg_sys::ForkNumber::MAIN_FORKNUM as u32;
    // SAFETY: each major names a tag's fields differently, but has these five in this order. The
    // lookup holds the lock of its partition, as the server's own do.
    unsafe {
        let fields = [tablespace, database, file, fork, block];
        let mut tag = std::mem::transmute::<[u32; 5], pg_sys::BufferTag>(fields);
        let hash = pg_sys::BufTableHashCode(&mut tag);
        let partition = pg_sys::BUFFER_MAPPING_LWLOCK_OFFSET + hash % pg_sys::NUM_BUFFER_PARTITIONS;
        let lock = &raw mut (*pg_sys::MainLWLockArray.add(partition as usize)).lock;
        pg_sys::LWLockAcquire(lock, pg_sys::LWLockMode::LW_SHARED);
        let buffer = pg_sys::BufTableLookup(&mut tag, hash);
        pg_sys::LWLockRelease(lock);
        buffer >= 0
    }
}

/// Counts the blocks, which are in order, that the kernel's cache lacks.
fn not_in_the_kernel(relation: Oid, blocks: &[u32]) -> usize {
    let Some(path) = blocks.first().and_then(|_| path_of(relation)) else {
        return 0;
    };
    let segment_of = |block: &u32| block / pg_sys::RELSEG_SIZE;
    let in_segment = |blocks: &[u32]| {
        let mut path = path.clone();
        match segment_of(blocks.first()?) {
            0 => {}
            number => path.push(format!(".{number}")),
        }
        let offset = |block| (block % pg_sys::RELSEG_SIZE) as usize * pg_sys::BLCKSZ as usize;
        absent_from(&File::open(path).ok()?, blocks.iter().map(offset))
    };
    let segments = blocks.chunk_by(|one, other| segment_of(one) == segment_of(other));
    segments.filter_map(in_segment).sum()
}

/// The path is relative to the data directory, which is a backend's working directory.
fn path_of(relation: Oid) -> Option<OsString> {
    let arguments = [relation.into_datum()];
    // SAFETY: the function takes a `regclass`, and returns null or text.
    let path =
        unsafe { pgrx::direct_function_call::<Vec<u8>>(pg_sys::pg_relation_filepath, &arguments) };
    path.map(OsString::from_vec)
}

fn absent_from(file: &File, offsets: impl Iterator<Item = usize>) -> Option<usize> {
    let length = usize::try_from(file.metadata().ok()?.len()).ok()?;
    let page_bytes = rustix::param::page_size();
    // SAFETY: the mapping is never read or written, and `mincore` fills one byte for one page of it.
    unsafe {
        let (protection, flags) = (ProtFlags::empty(), MapFlags::SHARED);
        let mapping = rustix::mm::mmap(null_mut(), length, protection, flags, file, 0).ok()?;
        let is_absent = |offset: &usize| {
            let (page, mut state) = (mapping.byte_add(offset - offset % page_bytes), 0);
            libc::mincore(page, 1, &mut state) == 0 && state & 1 == 0
        };
        let absent = offsets.filter(|&it| it < length).filter(is_absent).count();
        rustix::mm::munmap(mapping, length).ok()?;
        Some(absent)
    }
}
