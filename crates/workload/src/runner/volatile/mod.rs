//! Finds the volatile functions that a query can reach, before any of it is planned or run.
//!
//! A read-only transaction does not stop a function such as `heap_force_kill`, and a rollback does
//! not undo it. PostgreSQL's mark for a function with side effects is VOLATILE, so the catalog is
//! searched for one: from the query's names, through whatever they are defined by.
//!
//! EXPLAIN would not do. It leaves out some expressions, and planning already calls functions.
//!
//! The search follows views, policies, operators, casts, aggregates, domains, default arguments,
//! and the bodies of SQL and PL/pgSQL functions. It goes by name and number of arguments, so it can
//! also skip a query that calls a harmless overload. A few stable functions that read whatever a
//! string names, such as `table_to_xml` and `crosstab`, count as volatile.

mod harmless;

use std::collections::{BTreeMap, HashSet, VecDeque};

use self::harmless::is_harmless;
use crate::sources::Names;
use cvmtune_client::connection::{Client, Error};

const LOOKUP: &str = include_str!("lookup.sql");
/// The fields of a stored expression (`pg_node_tree`) that hold a function, a relation or a domain.
const ID_FIELDS: [&str; 6] = [
    ":funcid",
    ":opfuncid",
    ":aggfnoid",
    ":winfnoid",
    ":relid",
    ":resulttype",
];

/// The query, or the definition of something that it reaches.
struct Definition {
    names: Names,
    object_ids: Vec<u32>,
    /// The path is absent for a function that sets its own. A name may then be in any schema.
    search_path: Option<Vec<String>>,
    /// The object that the query names on its way to this definition, or `None` for the query itself.
    through: Option<String>,
}

pub enum Volatility {
    None,
    /// It reaches only functions that are harmless or allowed. The guard replays none of those either.
    Tolerated,
    /// With the reason and the fix.
    Refused(String),
}

/// For a query that runs as another role than the connected one, every policy is searched.
pub fn of(
    catalog: &mut Client,
    sql: &str,
    search_path: Vec<String>,
    is_connected_role: bool,
    allowed: &[String],
) -> Result<Volatility, Error> {
    let names = Names::of(sql);
    if names.has_unicode_escapes {
        return Ok(Volatility::Refused(
            "it has a U&\"…\" name, which is not checked for volatile functions; write the name plainly".into(),
        ));
    }
    let query = Definition {
        names,
        object_ids: Vec::new(),
        search_path: Some(search_path),
        through: None,
    };
    let (found, reaches_any) = search(catalog, query, is_connected_role, allowed)?;
    let calls: Vec<_> = (found.iter())
        .map(|(function, through)| match through {
            Some(through) => format!("{function}() through {through}"),
            None => format!("{function}()"),
        })
        .collect();
    Ok(match (found.is_empty(), reaches_any) {
        (true, false) => Volatility::None,
        (true, true) => Volatility::Tolerated,
        (false, _) => Volatility::Refused(format!(
            "it can call {}. A volatile function may act even in a read-only transaction; if that is harmless here, pass --allow-volatile {}",
            calls.join(", and "),
            Vec::from_iter(found.into_keys()).join(",")
        )),
    })
}

/// Returns each volatile function that is not harmless, with the way that the query reaches it,
/// and whether there is any at all.
fn search(
    catalog: &mut Client,
    query: Definition,
    is_connected_role: bool,
    allowed: &[String],
) -> Result<(BTreeMap<String, Option<String>>, bool), Error> {
    let (mut found, mut seen, mut reaches_any) = (BTreeMap::new(), HashSet::new(), false);
    let mut unread = VecDeque::from([query]);
    while let Some(definition) = unread.pop_front() {
        let identifiers = serde_json::to_string(&definition.names.identifiers).unwrap_or_default();
        let objects = catalog.query(
            LOOKUP,
            &[
                &identifiers,
                &Vec::from_iter(&definition.names.operators),
                &definition.search_path,
                &definition.object_ids,
                // A view or a function may run with its owner's rights, and so meet other policies.
                &(is_connected_role && definition.through.is_none()),
            ],
        )?;
        for object in objects {
            let (kind, schema, name): (&str, &str, &str) = (
                object.named("kind")?,
                object.named("schema")?,
                object.named("name")?,
            );
            let search_path = match object.named("has_own_path")? {
                true => None,
                false => definition.search_path.clone(),
            };
            let (body, trees): (Option<&str>, &str) =
                (object.named("body")?, object.named("trees")?);
            // What an object reaches depends on the path, and a table's policies on the role.
            let id: u32 = object.named("oid")?;
            if !seen.insert((
                kind.to_owned(),
                id,
                search_path.is_some(),
                definition.through.is_none(),
            )) {
                continue;
            }
            let through = definition.through.clone().or(object.named("means")?);
            let is_volatile: bool = object.named("is_volatile")?;
            reaches_any |= is_volatile;
            if is_volatile && !is_harmless(schema, name, object.named("library")?, allowed) {
                found
                    .entry(format!("{schema}.{name}"))
                    .or_insert(through.clone());
            }
            let mut object_ids: Vec<u32> = object.named("parts")?;
            object_ids.extend(ids_in(trees));
            if body.is_some() || !object_ids.is_empty() {
                unread.push_back(Definition {
                    names: body.map(Names::of).unwrap_or_default(),
                    object_ids,
                    search_path,
                    through: through.or_else(|| Some(format!("the {kind} {schema}.{name}"))),
                });
            }
        }
    }
    Ok((found, reaches_any))
}

fn ids_in(trees: &str) -> impl Iterator<Item = u32> {
    let words = || trees.split([' ', '}']);
    (words().zip(words().skip(1)))
        .filter(|(field, _)| ID_FIELDS.contains(field))
        .filter_map(|(_, id)| id.parse().ok())
}
