//! Seeded random joins over synthetic tables.

use fastrand::Rng;

use super::session::PARALLEL;

const SIZES: [u32; 7] = [8, 60, 300, 1000, 2000, 4000, 3000];
pub const METHODS: [&str; 9] = [
    "nestloop",
    "hashjoin",
    "mergejoin",
    "seqscan",
    "indexscan",
    "indexonlyscan",
    "bitmapscan",
    "material",
    "memoize",
];

pub fn tables() -> String {
    let mut sql = String::new();
    for (number, size) in SIZES.into_iter().enumerate() {
        let partitions = if number == SIZES.len() - 1 {
            format!(" PARTITION BY HASH (id);
                CREATE TABLE r{number}a PARTITION OF r{number} FOR VALUES WITH (MODULUS 2, REMAINDER 0);
                CREATE TABLE r{number}b PARTITION OF r{number} FOR VALUES WITH (MODULUS 2, REMAINDER 1)")
        } else {
            String::new()
        };
        sql += &format!(
            "CREATE TABLE r{number} (id int PRIMARY KEY, j int, k int, g int, pad text){partitions};
             INSERT INTO r{number} SELECT i, i * 7919 % {size} + 1, nullif(i * 31 % 1500, 7), i % 20, repeat('x', {number} * 20)
             FROM generate_series(1, {size}) i;"
        );
        for (column, every) in [("j", 2), ("k", 3), ("g, id", 5)] {
            if number % every == 0 {
                sql += &format!("CREATE INDEX ON r{number} ({column});");
            }
        }
    }
    sql + "ANALYZE"
}

pub struct Case {
    /// For a transaction of its own.
    pub settings: String,
    pub query: String,
}

pub fn case(seed: u64) -> Case {
    let random = &mut Rng::with_seed(seed);
    let table = |random: &mut Rng| format!("r{}", random.usize(..SIZES.len()));
    let column = |random: &mut Rng, of: usize| {
        format!(
            "t{}.{}",
            random.usize(..of),
            pick(random, &["id", "id", "j", "k"])
        )
    };

    let count = random.usize(2..=6);
    let mut from = format!("{} t0", table(random));
    for at in 1..count {
        let kind = pick(random, &["", "", "", "", "LEFT", "LEFT", "RIGHT", "FULL"]);
        from += &format!(
            " {kind} JOIN {} t{at} ON t{at}.{} = {}",
            table(random),
            pick(random, &["id", "id", "j", "k"]),
            column(random, at)
        );
    }
    let mut filters = vec!["true".to_owned()];
    for _ in 0..random.usize(..4) {
        let (left, other) = (column(random, count), table(random));
        filters.push(match random.usize(..7) {
            0 => format!("EXISTS (SELECT FROM {other} s WHERE s.j = {left} AND s.g < 9)"),
            1 => format!("NOT EXISTS (SELECT FROM {other} s WHERE s.id = {left} AND s.g = 3)"),
            2 => format!("{left} IN (SELECT k FROM {other})"),
            3 => format!("t{}.g = {}", random.usize(..count), random.u32(..20)),
            4 => format!("({left} < 9 OR {left} > 990)"),
            _ => format!("{left} < {}", pick(random, &["5", "50", "500"])),
        });
    }
    let (first, second) = (column(random, count), column(random, count));
    let body = format!("FROM {from} WHERE {}", filters.join(" AND "));
    let query = match random.usize(..5) {
        0 => format!(
            "SELECT {first} {body} ORDER BY 1 LIMIT {}",
            random.u32(1..50)
        ),
        1 => format!("SELECT {first}, count(*) {body} GROUP BY 1"),
        2 => format!("SELECT count(*), sum({first}), max(t0.pad) {body}"),
        3 => format!("SELECT {first}, {second} {body} ORDER BY 1"),
        _ => format!("SELECT {first}, {second}, t1.pad {body}"),
    };

    let mut settings = "BEGIN;".to_owned();
    if random.u8(..3) == 0 {
        settings += &format!("{PARALLEL};");
    }
    if random.u8(..4) == 0 {
        settings += "SET enable_partitionwise_join = on; SET random_page_cost = 1.1;";
    }
    for _ in 0..random.usize(..6).saturating_sub(3) {
        settings += &format!("SET enable_{} = off;", pick(random, &METHODS));
    }
    Case { settings, query }
}

/// From mild to overbearing.
pub fn penalties(seed: u64) -> String {
    let random = &mut Rng::with_seed(!seed);
    format!(
        "SET cvmtune.eta_dm = {}; SET cvmtune.eta_rmp = {}; SET cvmtune.cache_budget = '{}'",
        pick(random, &["0", "2e-5", "1e-3", "0.02"]),
        pick(random, &["0.008", "0.05", "1"]),
        pick(random, &["1kB", "16kB", "128kB"]),
    )
}

pub fn pick<'a>(random: &mut Rng, choices: &[&'a str]) -> &'a str {
    choices[random.usize(..choices.len())]
}

/// `CVMTUNE_TEST_SEEDS` makes a run longer.
pub fn seeds(usual: u64) -> std::ops::Range<u64> {
    0..std::env::var("CVMTUNE_TEST_SEEDS").map_or(usual, |count| count.parse().unwrap())
}
