use cvmtune_model::Name;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::*;

/// The synthetic snapshot that samples/v1.segment holds.
pub(crate) fn sample() -> Snapshot {
    Snapshot {
        contents: Contents {
            parameters: Parameters {
                cache_budget_bytes: Parameter::new(3_145_728.0, Source::Measured),
                eta_dm: Parameter::new(1.9e-5, Source::Adjusted),
                eta_rmp: Parameter::new(0.0077, Source::Tuned),
                alpha_rmp: Parameter::new(2.2, Source::Config),
                cost_unit_ns: Parameter::new(5_000.0, Source::Default),
            },
            units: Units::default(),
            table: None,
            pressure: None,
            measured_at_unix_seconds: Some(1_700_000_000),
        },
        sequence: 42,
        heartbeat: Heartbeat {
            boot_id: 0x0011_2233_4455_6677_8899_aabb_ccdd_eeff,
            boot_ns: 123_456_789_000,
            unix_seconds: 1_700_000_060,
        },
    }
}

/// Never regenerate the sample: running servers read this layout.
#[test]
fn the_first_release_s_segment_opens() {
    let bytes = include_bytes!("../../samples/v1.segment");
    assert_eq!(Snapshot::decode(bytes), Ok(sample()));
    assert_eq!(sample().encode()[BODY_AT..bytes.len()], bytes[BODY_AT..]);

    let mut with_units = sample();
    with_units.contents.units = UNITS
        .into_iter()
        .zip([14.0, 26.0, 1.5, 0.25, 8e9])
        .collect();
    let bytes = include_bytes!("../../samples/v1-units.segment");
    assert_eq!(Snapshot::decode(bytes), Ok(with_units));
}

#[test]
fn an_unknown_source_keeps_its_value() {
    let mut bytes = sample().encode();
    bytes[80] = 99;
    seal(&mut bytes);
    let parameters = Snapshot::decode(&bytes).unwrap().contents.parameters;
    let expected = Parameter::new(3_145_728.0, Source::Adjusted);
    assert_eq!(parameters.cache_budget_bytes, expected);
}

#[test]
fn another_version_is_refused() {
    let mut bytes = sample().encode();
    bytes[8] = 2;
    seal(&mut bytes);
    assert_eq!(Snapshot::decode(&bytes), Err(DecodeError::Version(2)));
}

#[test]
fn a_good_checksum_does_not_excuse_a_bad_value() {
    for name in Name::ALL {
        let mut snapshot = sample();
        snapshot.contents.parameters[name].value = f64::NAN;
        let refusal = Snapshot::decode(&snapshot.encode()).unwrap_err();
        assert!(matches!(refusal, DecodeError::Value(bad) if bad.name == name));
    }
}

#[test]
fn every_flipped_bit_and_every_cut_is_caught() {
    let whole = sample().encode();
    for bit in 0..whole.len() * 8 {
        let mut bytes = whole.clone();
        bytes[bit / 8] ^= 1 << (bit % 8);
        assert!(Snapshot::decode(&bytes).is_err(), "bit {bit}");
    }
    for length in 0..whole.len() {
        let refusal = Snapshot::decode(&whole[..length]);
        assert_eq!(refusal, Err(DecodeError::Truncated(length)));
    }
}

prop_compose! {
    fn snapshots()(
        values in Name::ALL.map(Name::range),
        units in Setting::ALL.map(|setting| proptest::option::of(setting.range())),
        sources in [0..6u32, 0..6, 0..6, 0..6, 0..6],
        measured_at in proptest::option::of(i64::MIN + 1..),
        (sequence, boot_id, boot_ns, unix_seconds) in any::<(u64, u128, u64, i64)>(),
    ) -> Snapshot {
        let mut contents = sample().contents;
        contents.measured_at_unix_seconds = measured_at;
        for (setting, value) in Setting::ALL.into_iter().zip(units) {
            contents.units[setting] = value;
        }
        for (i, name) in Name::ALL.into_iter().enumerate() {
            contents.parameters[name] = Parameter::new(values[i], source_of(sources[i]));
        }
        Snapshot { contents, sequence, heartbeat: Heartbeat { boot_id, boot_ns, unix_seconds } }
    }
}

proptest! {
    #![proptest_config(ProptestConfig {
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn a_snapshot_survives_with_any_fields_appended(
        snapshot in snapshots(),
        appended in proptest::collection::vec(any::<u8>(), 0..=MAX_LENGTH - LENGTH),
    ) {
        let mut bytes = snapshot.encode();
        prop_assert_eq!(Snapshot::decode(&bytes), Ok(snapshot));
        bytes.extend(appended);
        seal(&mut bytes);
        prop_assert_eq!(Snapshot::decode(&bytes), Ok(snapshot));
    }

    #[test]
    fn a_torn_copy_is_never_a_mix(old in snapshots(), new in snapshots(), tear in 0..LENGTH) {
        let bytes = [&new.encode()[..tear], &old.encode()[tear..]].concat();
        if let Ok(snapshot) = Snapshot::decode(&bytes) {
            prop_assert!(snapshot == old || snapshot == new);
        }
    }

    #[test]
    fn noise_after_any_part_of_the_header_is_refused(
        kept in 0..=BODY_AT,
        noise in proptest::collection::vec(any::<u8>(), 0..300),
    ) {
        let bytes = [&sample().encode()[..kept], &noise].concat();
        prop_assert!(Snapshot::decode(&bytes).is_err());
    }

    #[test]
    fn any_two_heartbeats_have_an_age(then in snapshots(), now in snapshots()) {
        prop_assert!(then.heartbeat.age_at(&now.heartbeat) >= crate::LIVE_WITHIN);
    }
}

fn with_a_table() -> Snapshot {
    let mut snapshot = sample();
    snapshot.contents.table = Some(PriceTable {
        cache_budget_bytes: 3_145_728.0,
        included_eta_dm: 1e-5,
        memory_eta_dm: 2e-5,
        reads: Some(ReadCosts {
            in_buffers: [14.0, 26.0],
            kernel_cache: 0.5,
            storage: [8.0, 90.0],
        }),
        miss_shares: Curve([0.0, 0.0, 0.25, 0.75, 1.0, 1.0]),
        prices: cvmtune_model::cost::AccessPrices::of(|access| Price {
            base: f32::from(access as u8) / 64.0,
            misses: Curve([0.0, 0.5, 1.0, 1.5, 2.0, 2.0 + f32::from(access as u8)]),
        }),
    });
    snapshot
}

#[test]
fn a_table_is_appended_and_moves_nothing_that_the_first_release_reads() {
    let bytes = with_a_table().encode();
    assert_eq!(Snapshot::decode(&bytes), Ok(with_a_table()));
    assert_eq!(
        bytes[BODY_AT..TABLE_AT],
        sample().encode()[BODY_AT..TABLE_AT]
    );
    // The last curve ends where the next field begins.
    assert_eq!(bytes[PRESSURE_AT - 4..PRESSURE_AT], 13f32.to_le_bytes());
}

#[test]
fn the_second_release_s_segment_has_no_later_prices_and_no_reads() {
    let mut bytes = with_a_table().encode();
    bytes.truncate(REST_OF_TABLE_AT);
    seal(&mut bytes);
    let table = Snapshot::decode(&bytes).unwrap().contents.table.unwrap();
    assert_eq!(table.prices[Access::TextComparison].base, 11.0 / 64.0);
    assert_eq!(table.prices[Access::ScannedPage], Price::default());
    assert_eq!(table.reads, None);
}

#[test]
fn pressure_comes_back_and_an_unknown_kind_still_counts() {
    let mut snapshot = sample();
    snapshot.contents.pressure = Some(Resource::BouncePool);
    let mut bytes = snapshot.encode();
    assert_eq!(Snapshot::decode(&bytes), Ok(snapshot));
    bytes[PRESSURE_AT] = 99;
    seal(&mut bytes);
    let contents = Snapshot::decode(&bytes).unwrap().contents;
    assert_eq!(contents.pressure, Some(Resource::Other));
}

#[test]
fn a_table_with_a_bad_value_or_cut_short_is_absent() {
    for bad in [f32::NAN, -1.0, 1e30] {
        let mut snapshot = with_a_table();
        if let Some(table) = &mut snapshot.contents.table {
            table.prices[Access::Rescan].base = bad;
        }
        assert_eq!(Snapshot::decode(&snapshot.encode()), Ok(sample()));
    }
    let mut bytes = with_a_table().encode();
    bytes.truncate(PRESSURE_AT - 4);
    seal(&mut bytes);
    assert_eq!(Snapshot::decode(&bytes), Ok(sample()));
}
