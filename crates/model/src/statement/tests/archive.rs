//! Whatever a verdict file holds, it is refused, or the guard runs on it and can save it again.

use serde_json::{Value, json};

use super::*;

fn leaves(value: &Value, pointer: String) -> Vec<String> {
    match value {
        Value::Object(fields) => fields
            .iter()
            .flat_map(|(key, field)| leaves(field, format!("{pointer}/{key}")))
            .collect(),
        Value::Array(items) => (items.iter().enumerate())
            .flat_map(|(at, item)| leaves(item, format!("{pointer}/{at}")))
            .collect(),
        _ => vec![pointer],
    }
}

fn archive(server: &Server) -> Value {
    let records = server.bands().into_iter().filter_map(|it| it.record());
    serde_json::to_value(Archive::new(15, "1".into(), records.collect())).unwrap()
}

fn open(archive: &Value) -> Result<Vec<Band>, String> {
    Archive::parse(archive.to_string().as_bytes())?.bands(15)
}

#[test]
fn no_extreme_value_panics_or_spoils_the_next_file() {
    let mut stock = Server::searched(Consent::Guard);
    stock.run_ending(Consent::Guard, 10.0, End::Failed);
    let extremes = json!([
        null,
        true,
        0,
        -1,
        1,
        5e-324,
        1e-300,
        1e15,
        1.7e308,
        -1.7e308,
        u32::MAX,
        i64::MIN,
        i64::MAX,
        u64::MAX
    ]);
    let extremes = extremes.as_array().unwrap();
    // A table is never freed, so one serves all.
    let mut server = Server::new();
    let (mut dice, mut opened) = (fastrand::Rng::with_seed(1), 0);
    for whole in [archive(&Server::searched(Consent::Guard)), archive(&stock)] {
        let pointers = leaves(&whole, String::new());
        for _ in 0..5000 {
            let mut damaged = whole.clone();
            for _ in 0..dice.usize(1..=2) {
                *damaged
                    .pointer_mut(dice.choice(&pointers).unwrap())
                    .unwrap() = dice.choice(extremes).unwrap().clone();
            }
            let Ok(bands) = open(&damaged) else { continue };
            opened += 1;
            server.table.remove_all(|_| true);
            bands
                .into_iter()
                .for_each(|band| assert!(server.table.insert(band)));
            for _ in 0..20 {
                server.run(Consent::Guard);
            }
            assert_eq!(open(&archive(&server)).err(), None, "{damaged}");
            assert!(server.table.common.saved_ms().is_finite(), "{damaged}");
        }
    }
    assert!(opened > 1000, "{opened}");
}

#[test]
fn a_join_method_that_an_earlier_release_avoided_is_disabled() {
    let mut stored = archive(&Server::searched(Consent::Guard));
    stored["verdicts"][0]["winner"]["candidate"]["recipe"]["avoided_join"] = "hashjoin".into();
    let config = open(&stored).unwrap()[0].proved().unwrap().candidate.config;
    assert_eq!(
        config.describe(),
        "measured units, measured prices, enable_hashjoin = off"
    );
}
