//! Reads a few leaves of a B-tree, to see where their entries point. It looks at no key.

#![allow(unsafe_code)]

use std::ptr::null_mut;

use pgrx::pg_sys::{self, Oid};

const LEAVES: u32 = 8;
// These are from `nbtree.h` and `itup.h`, and are part of the format on disk.
const SPECIAL_BYTES: usize = 16;
const BTP_LEAF: u16 = 1;
const BTP_DELETED_OR_HALF_DEAD: u16 = 4 | 16;
const INDEX_ALT_TID_MASK: u16 = 0x2000;
const BT_IS_POSTING: u16 = 0x2000;
const BT_OFFSET_MASK: u16 = 0x0FFF;
const PAGE_HEADER_BYTES: usize = 24;
const TID_BYTES: usize = 6;

/// The table's block numbers in evenly spaced leaves, each in the index's order.
///
/// # Safety
/// This transaction holds a lock on the index, which is a B-tree.
pub unsafe fn heap_blocks(index: Oid) -> Vec<Vec<u32>> {
    let no_lock = pg_sys::NoLock as pg_sys::LOCKMODE;
    // SAFETY: the caller's promise. A page is read only while it is pinned and locked, and an error
    // gives back both.
    unsafe {
        let opened = pg_sys::index_open(index, no_lock);
        let (fork, mode) = (
            pg_sys::ForkNumber::MAIN_FORKNUM,
            pg_sys::ReadBufferMode::RBM_NORMAL,
        );
        let pages = pg_sys::RelationGetNumberOfBlocksInFork(opened, fork);
        let read = |block| {
            let buffer = pg_sys::ReadBufferExtended(opened, fork, block, mode, null_mut());
            pg_sys::LockBuffer(buffer, pg_sys::BUFFER_LOCK_SHARE as i32);
            let page = pg_sys::BufferGetPage(buffer).cast::<u8>();
            let blocks = in_leaf(std::slice::from_raw_parts(page, pg_sys::BLCKSZ as usize));
            pg_sys::UnlockReleaseBuffer(buffer);
            blocks
        };
        let leaves = super::evenly_spaced(pages, LEAVES)
            .filter_map(read)
            .collect();
        pg_sys::index_close(opened, no_lock);
        leaves
    }
}

/// Returns `None` for a page that is not a live leaf, or that is damaged.
fn in_leaf(page: &[u8]) -> Option<Vec<u32>> {
    let short = |at: usize| Some(u16::from_ne_bytes(*page.get(at..)?.first_chunk()?));
    let block = |at| Some(u32::from(short(at)?) << 16 | u32::from(short(at + 2)?));
    let (lower, special) = (usize::from(short(12)?), usize::from(short(16)?));
    let flags = short(special + 12).filter(|_| special + SPECIAL_BYTES == page.len())?;
    if flags & (BTP_LEAF | BTP_DELETED_OR_HALF_DEAD) != BTP_LEAF {
        return None;
    }
    let mut blocks = Vec::new();
    // The first item is the high key, except in the last leaf, where one entry fewer does no harm.
    for pointer in page
        .get(PAGE_HEADER_BYTES..lower)?
        .as_chunks()
        .0
        .iter()
        .skip(1)
    {
        // SAFETY: a line pointer is 32 bits, of which any pattern is valid.
        let pointer = unsafe { std::mem::transmute::<[u8; 4], pg_sys::ItemIdData>(*pointer) };
        let at = pointer.lp_off() as usize;
        if pointer.lp_flags() != pg_sys::LP_NORMAL {
            continue;
        }
        let offset = short(at + 4)?;
        if short(at + 6)? & INDEX_ALT_TID_MASK == 0 {
            blocks.push(block(at)?);
        } else if offset & BT_IS_POSTING != 0 {
            let list = at + block(at)? as usize;
            for entry in 0..usize::from(offset & BT_OFFSET_MASK) {
                blocks.push(block(list + entry * TID_BYTES)?);
            }
        }
    }
    Some(blocks)
}
