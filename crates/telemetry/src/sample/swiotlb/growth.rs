//! Whether the kernel adds to a full pool by itself.
//!
//! It does when it was built with `CONFIG_SWIOTLB_DYNAMIC`, whatever `swiotlb=` says. The one
//! exception on x86 is a paravirtualised Xen guest, whose pool is remapped at boot.
//!
//! Such a kernel adds up to 4 MiB at a time, and serves mappings from temporary buffers meanwhile.
//! The reported use includes those, so it can exceed the size.

use std::fs;
use std::path::Path;

/// Only a kernel with a dynamic pool has this file, but the first such kernels lack it.
const TRANSIENT: &str = "sys/kernel/debug/swiotlb/io_tlb_transient_nslabs";

/// Whether the pool can grow, or `None` if neither debugfs nor the kernel's config says.
pub fn can_grow(root: &Path) -> Option<bool> {
    let read = |path: &str| fs::read_to_string(root.join(path)).ok();
    if read("sys/hypervisor/guest_type").is_some_and(|kind| kind.trim() == "PV") {
        return Some(false);
    }
    if root.join(TRANSIENT).exists() {
        return Some(true);
    }
    let release = read("proc/sys/kernel/osrelease")?;
    let config = read(&format!("boot/config-{}", release.trim()))?;
    Some(
        config
            .lines()
            .any(|line| line == "CONFIG_SWIOTLB_DYNAMIC=y"),
    )
}

#[cfg(test)]
mod tests {
    use super::*;
    use cvmtune_testkit::fake_root;

    #[test]
    fn growth_is_read_from_debugfs_or_from_the_running_kernels_config() {
        let of = |files: &[(&str, &str)]| can_grow(fake_root(files).path());
        let release = ("proc/sys/kernel/osrelease", "6.8.0\n");
        let (on, off) = (
            "CONFIG_SWIOTLB=y\nCONFIG_SWIOTLB_DYNAMIC=y\n",
            "CONFIG_SWIOTLB=y\n# CONFIG_SWIOTLB_DYNAMIC is not set\n",
        );
        assert_eq!(of(&[(TRANSIENT, "0\n")]), Some(true));
        assert_eq!(of(&[release, ("boot/config-6.8.0", on)]), Some(true));
        assert_eq!(of(&[release, ("boot/config-6.8.0", off)]), Some(false));
        assert_eq!(of(&[release, ("boot/config-6.9.0", on)]), None);
        let xen = ("sys/hypervisor/guest_type", "PV\n");
        assert_eq!(of(&[(TRANSIENT, "0\n"), xen]), Some(false));
    }
}
