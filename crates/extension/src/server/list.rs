//! Reading the server's lists.

#![allow(unsafe_code)]

use pgrx::pg_sys::{List, Oid};

/// The pointers in a list, which may be NIL.
///
/// # Safety
/// `list` must hold pointers to `T`, and stay as it is while the iterator is in use.
pub unsafe fn items<T>(list: *mut List) -> impl Iterator<Item = *mut T> + Clone {
    // SAFETY: the caller's promise, and a list has `length` cells.
    unsafe {
        let length = list.as_ref().map_or(0, |list| list.length as usize);
        (0..length).map(move |at| (*(*list).elements.add(at)).ptr_value.cast())
    }
}

/// # Safety
/// `list` must be NIL, or a list of integers.
pub unsafe fn integers(list: *mut List) -> Vec<i32> {
    // SAFETY: an object id has the place and the size of an integer.
    Vec::from_iter(
        unsafe { oids(list) }
            .into_iter()
            .map(|it| u32::from(it) as i32),
    )
}

/// # Safety
/// `list` must be NIL, or a list of object ids.
pub unsafe fn oids(list: *mut List) -> Vec<Oid> {
    // SAFETY: the caller's promise, and a list has `length` cells.
    unsafe {
        let length = list.as_ref().map_or(0, |list| list.length as usize);
        (0..length)
            .map(|at| (*(*list).elements.add(at)).oid_value)
            .collect()
    }
}

/// Puts `change`'s result in the place of each pointer.
///
/// # Safety
/// As for [`items`].
pub unsafe fn replace<T>(list: *mut List, mut change: impl FnMut(usize, *mut T) -> *mut T) {
    // SAFETY: the caller's promise, and a list has `length` cells.
    unsafe {
        for (at, item) in items(list).enumerate() {
            (*(*list).elements.add(at)).ptr_value = change(at, item).cast();
        }
    }
}
