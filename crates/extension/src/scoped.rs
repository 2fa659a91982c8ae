//! A value that is current for part of the call stack.

use std::cell::RefCell;
use std::rc::Rc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::thread::LocalKey;

pub type Slot<T> = RefCell<Option<Rc<T>>>;

pub struct Scoped<T: 'static> {
    slot: &'static LocalKey<Slot<T>>,
    /// Whether the slot is filled. Every statement asks, and a thread-local would cost it a call.
    is_set: AtomicBool,
}

/// Puts the earlier value back when dropped.
pub struct Restorer<T: 'static> {
    scoped: &'static Scoped<T>,
    earlier: Option<Rc<T>>,
}

impl<T> Scoped<T> {
    pub const fn new(slot: &'static LocalKey<Slot<T>>) -> Self {
        Self {
            slot,
            is_set: AtomicBool::new(false),
        }
    }

    pub fn is_set(&self) -> bool {
        self.is_set.load(Relaxed)
    }

    pub fn get(&self) -> Option<Rc<T>> {
        self.slot.with_borrow(Clone::clone)
    }

    pub fn set(&'static self, value: Option<Rc<T>>) -> Restorer<T> {
        Restorer {
            scoped: self,
            earlier: self.replace(value),
        }
    }

    fn replace(&self, value: Option<Rc<T>>) -> Option<Rc<T>> {
        self.is_set.store(value.is_some(), Relaxed);
        self.slot.replace(value)
    }
}

impl<T> Drop for Restorer<T> {
    fn drop(&mut self) {
        self.scoped.replace(self.earlier.take());
    }
}
