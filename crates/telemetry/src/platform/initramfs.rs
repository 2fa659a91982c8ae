//! Finds the tools that build this machine's initramfs, which holds copies of files in /etc.

use std::path::Path;

#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub struct InitramfsTools {
    pub has_dracut: bool,
    pub has_update_initramfs: bool,
}

impl InitramfsTools {
    /// `root` is `/` outside tests.
    pub fn find(root: &Path) -> Self {
        let has = |name| {
            let mut folders = ["usr/bin", "usr/sbin", "sbin"].iter();
            folders.any(|folder| root.join(folder).join(name).exists())
        };
        Self {
            has_dracut: has("dracut"),
            has_update_initramfs: has("update-initramfs"),
        }
    }
}
