//! The synthetic machines on which a piece of advice would do harm, or nothing.

use cvmtune_telemetry::platform::CryptFlag::{self, *};

use super::*;

fn screen(facts: &Facts) -> String {
    let screen = cvmtune_report::text::render(&report::document(&advise(facts), "--dsn"));
    Vec::from_iter(screen.split_whitespace()).join(" ")
}

fn encrypted(release: Option<KernelRelease>, flags: &[CryptFlag]) -> Facts {
    let mut facts = azure_snp();
    facts.kernel.release = release;
    facts.kernel.crypt_volumes[0].flags = Some(flags.iter().copied().collect());
    facts
}

#[test]
fn the_workqueues_are_bypassed_only_on_a_kernel_that_is_known_to_be_fixed() {
    let state = |release| judge(Item::DmCrypt, &encrypted(release, &[])).state;
    for fixed in [
        [5, 15, 169],
        [6, 1, 79],
        [6, 6, 18],
        [6, 7, 6],
        [6, 8, 0],
        [7, 0, 0],
    ] {
        assert_eq!(state(linux(fixed)), State::Open, "{fixed:?}");
    }
    for flawed in [
        [5, 9, 0],
        [5, 10, 230],
        [5, 15, 168],
        [5, 19, 200],
        [6, 1, 78],
        [6, 5, 99],
        [6, 6, 17],
        [6, 7, 5],
    ] {
        assert_eq!(state(linux(flawed)), State::Blocked, "{flawed:?}");
    }
    for unknown in [
        None,
        vendors(4, 18),
        vendors(5, 14),
        vendors(5, 15),
        vendors(6, 1),
    ] {
        assert_eq!(state(unknown.clone()), State::Blocked, "{unknown:?}");
    }
    assert_eq!(state(vendors(6, 12)), State::Open);
    assert_eq!(state(linux([5, 4, 280])), State::NotApplicable);
}

#[test]
fn a_flag_that_can_corrupt_data_here_is_reported_before_all_else() {
    let flags = [AllowDiscards, NoReadWorkqueue, NoWriteWorkqueue];
    let facts = encrypted(linux([6, 1, 76]), &flags);
    let shown = screen(&facts);
    assert!(
        shown.starts_with("1. dm_crypt: take it back, as it is not safe on this kernel"),
        "{shown}"
    );
    let command =
        "cryptsetup refresh --persistent --allow-discards --perf-no_write_workqueue -- 'pg data;x'";
    assert!(
        shown.contains(command) && shown.contains("made from 6.1.76"),
        "{shown}"
    );

    let shown = screen(&encrypted(vendors(5, 14), &flags));
    assert!(
        shown.contains("dm_crypt is not judged. no_read_workqueue is set for"),
        "{shown}"
    );
    let state = |release, flags| judge(Item::DmCrypt, &encrypted(release, flags)).state;
    assert_eq!(state(linux([6, 1, 79]), &flags), State::Right);
    assert_eq!(
        state(linux([6, 1, 76]), &[NoWriteWorkqueue]),
        State::Blocked
    );
}

#[test]
fn a_volume_keeps_the_flags_that_it_has() {
    assert_eq!(
        steps(
            Item::DmCrypt,
            &encrypted(linux([6, 8, 0]), &[AllowDiscards])
        ),
        "cryptsetup refresh --persistent --allow-discards --perf-no_read_workqueue --perf-no_write_workqueue -- 'pg data;x'"
    );
}
