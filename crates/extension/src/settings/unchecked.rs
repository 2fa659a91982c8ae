//! Reads the settings that every statement needs. pgrx's `get` checks the thread each time, which
//! would be a third of what the extension adds to a cheap statement.

#![allow(unsafe_code)]

use pgrx::GucSetting;
use pgrx::guc::GucValue;

pub fn read<T: GucValue>(setting: &GucSetting<T>) -> T {
    // SAFETY: the server keeps a valid value there, and only its one thread calls us.
    unsafe { T::from_raw(setting.as_ptr().read()) }
}
