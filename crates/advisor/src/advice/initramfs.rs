//! Says when a change to a file in /etc also needs a new initramfs.
//!
//! Each kernel update copies some of those files into the initramfs. The copy acts early in every
//! boot, also after the file has been changed or removed.

use cvmtune_telemetry::platform::InitramfsTools;

use super::Step;

const COPIED_BY_ALL: [&str; 2] = ["/etc/modprobe.d/", "/etc/crypttab"];
const COPIED_BY_DRACUT: [&str; 4] = [
    "/etc/sysctl.d/",
    "/etc/sysctl.conf",
    "/etc/modules-load.d/",
    "/etc/tmpfiles.d/",
];

/// The step that follows a change to this file, if an initramfs here may hold a copy of it.
pub fn rebuild_after(path: &str, tools: InitramfsTools) -> Option<Step> {
    let is_in = |places: &[&str]| places.iter().any(|place| path.starts_with(place));
    let is_copied = is_in(&COPIED_BY_ALL) || tools.has_dracut && is_in(&COPIED_BY_DRACUT);
    // dracut may be installed and not in use, and must then not replace the other tool's images.
    // The next boot may be of a newer kernel, so both commands cover all of them.
    let command = match (tools.has_update_initramfs, tools.has_dracut) {
        (true, _) => "update-initramfs -u -k all",
        (false, true) => "dracut -f --regenerate-all",
        (false, false) => return None,
    };
    is_copied.then(|| {
        Step::by_hand(format!(
            "Run `{command}` before the next boot, as the initramfs may hold an old copy that would still act."
        ))
    })
}
