//! Makes the 22 templates into single PostgreSQL statements.

use tpchgen::q_and_a::queries::query as template;

pub struct Query {
    pub number: i32,
    /// The statement names no schema, so the loaded one must be on the search path.
    pub sql: String,
}

/// The specification's validation values, for `:1`, `:2` and so on. Q11's second is scaled.
const VALUES: [&str; 22] = [
    "90",
    "15|BRASS|EUROPE",
    "BUILDING|1995-03-15",
    "1993-07-01",
    "ASIA|1994-01-01",
    "1994-01-01|0.06|24",
    "FRANCE|GERMANY",
    "BRAZIL|AMERICA|ECONOMY ANODIZED STEEL",
    "green",
    "1993-10-01",
    "GERMANY|(0.0001 / SCALE)",
    "MAIL|SHIP|1994-01-01",
    "special|requests",
    "1995-09-01",
    "1996-01-01",
    "Brand#45|MEDIUM POLISHED|49|14|23|45|19|3|36|9",
    "Brand#23|MED BOX",
    "300",
    "Brand#12|Brand#23|Brand#34|1|10|20",
    "forest|1994-01-01|CANADA",
    "SAUDI ARABIA",
    "13|31|23|29|30|18|17",
];

pub fn queries(scale: f64) -> Vec<Query> {
    let each = |(number, values): (i32, &str)| {
        let mut sql = reworded(number, template(number)?);
        let values: Vec<_> = values.split('|').collect();
        // The last placeholder goes first, as `:1` is also the start of `:10`.
        for (at, value) in values.iter().enumerate().rev() {
            sql = sql.replace(
                &format!(":{}", at + 1),
                &value.replace("SCALE", &scale.to_string()),
            );
        }
        sql += match number {
            3 => "\nlimit 10",
            10 => "\nlimit 20",
            2 | 18 | 21 => "\nlimit 100",
            _ => "",
        };
        Some(Query { number, sql })
    };
    (1..).zip(VALUES).filter_map(each).collect()
}

fn reworded(number: i32, template: &str) -> String {
    let statements: Vec<_> = template.split(';').map(str::trim).collect();
    match (number, &statements[..]) {
        // PostgreSQL takes no precision on a day.
        (1, [query, ..]) => query.replace("day (3)", "day"),
        // The view becomes a common table expression, so that a read-only transaction can run it.
        (15, [view, query, ..]) => {
            let with = view
                .replacen("create view", "with", 1)
                .replacen(") as", ") as (", 1);
            format!("{with}\n)\n{query}").replace("revenue:s", "revenue")
        }
        _ => template.trim().trim_end_matches(';').to_owned(),
    }
}
