//! Says what is left to the administrator once drop-in files have been removed.

use cvmtune_telemetry::platform::InitramfsTools;

use super::{Step, initramfs, patroni};

pub fn steps_after_removing(paths: &[&str], tools: InitramfsTools) -> Vec<Step> {
    let units = paths.iter().filter_map(|path| {
        let (unit, _) = path
            .strip_prefix("/etc/systemd/system/")?
            .split_once(".d/")?;
        Some(unit)
    });
    let reload = |unit| match patroni::is_its_unit(unit) {
        true => patroni::restart(Some(unit)),
        false => Step::by_hand("Run `systemctl daemon-reload` before the next restart."),
    };
    let rebuild = (paths.iter()).find_map(|path| initramfs::rebuild_after(path, tools));
    units.map(reload).chain(rebuild).collect()
}
