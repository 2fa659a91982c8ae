//! Words why a role's statements may not run, with the SQL that makes a login which may run them.

use super::roles::{Audit, Roles};
use super::rule::{self, Author, Excess};
use crate::sources::literal;

pub const UNNAMED: &str = "the log does not name its role, so its rights are unknown; put %u in log_line_prefix. \
    If a log names no role at all, and one role sent all of it, name that with --role";
const READER: &str = "pg_read_all_data";
/// PostgreSQL cuts a longer name short.
const NAME_BYTES: usize = 63;

/// `targets` are the roles that its sessions changed to. `dsn_for` gives the connection string for another user.
pub fn reason(
    roles: &Roles,
    login: &str,
    author: Author,
    targets: &[String],
    excess: &Excess,
    dsn_for: impl Fn(&str) -> String,
) -> String {
    let (login, name) = (quoted(login), quoted(author.name));
    let cause = match *excess {
        Excess::UnknownAuthor => {
            return format!(
                "it ran as {name}, a role that this server lacks; create the role with its grants, as pg_dumpall --roles-only and pg_dump give them"
            );
        }
        Excess::Superuser(role) if quoted(role) == login => "is a superuser".into(),
        Excess::Superuser(role) => format!("is a member of the superuser {}", quoted(role)),
        Excess::Attribute(attribute) => format!("has {attribute}"),
        Excess::OwnRights => "has objects, grants or policies of its own".into(),
        Excess::Membership(role) => format!("has more rights as a member of {}", quoted(role)),
        Excess::Unaudited(setting) => format!("is not audited under that role's {setting}"),
    };
    let fix = fix(roles, author, targets, dsn_for);
    format!("it ran as {name}, and may not run on the login {login}, which {cause}. {fix}")
}

fn fix(
    roles: &Roles,
    author: Author,
    targets: &[String],
    dsn_for: impl Fn(&str) -> String,
) -> String {
    let name = quoted(author.name);
    // A forged line must not get one of PostgreSQL's own roles into the advice.
    let is_needed = |role: &&str| {
        roles.0.contains_key(*role) && !role.starts_with("pg_") && !roles.leads_to_a_superuser(role)
    };
    let targets = targets.iter().map(String::as_str).filter(is_needed);
    let mut needed = vec![author.name];
    let rights = match rule::excess_through(roles, author.name, author) {
        _ if author.had_every_right(roles) => {
            needed = Vec::from_iter([READER].into_iter().chain(targets.clone()));
            let others = String::from_iter(targets.map(|role| format!(", {}", quoted(role))));
            format!("BYPASSRLS IN ROLE {READER}{others}")
        }
        Some(Excess::Superuser(role) | Excess::Membership(role)) => {
            let other_way = match author.could_switch {
                true => "",
                false => ", or use a log in place of the samples",
            };
            return format!(
                "Every member of {name} can reach {}, which the statement may have been unable to; revoke that membership{other_way}",
                quoted(role)
            );
        }
        _ => format!("IN ROLE {name}"),
    };
    let pass = |login: &str| format!("pass --dsn '{}'", dsn_for(login).replace('\'', r"'\''"));
    let is_usable =
        |login: &String| !roles.0.contains_key(login) || is_safe(roles, login, author, &needed);
    let new = replay_names(author.name)
        .find(is_usable)
        .unwrap_or_default();
    if roles.0.contains_key(&new) {
        return format!(
            "The login {} is safe for it, so {}",
            quoted(&new),
            pass(&new)
        );
    }
    let mut sql = format!("CREATE ROLE {} LOGIN {rights};", quoted(&new));
    for audit in roles.0.get(author.name).iter().flat_map(|it| &it.audits) {
        let (setting, value) = (&audit.name, literal(&audit.value));
        sql += &format!(" ALTER ROLE {} SET {setting} = {value};", quoted(&new));
    }
    format!(
        "Make a safe login with: {sql} Give it a password if it needs one, and {}",
        pass(&new)
    )
}

/// Whether a login that exists may run the author's statements, and can become the `needed` roles.
fn is_safe(roles: &Roles, login: &str, author: Author, needed: &[&str]) -> bool {
    let (Some(facts), Some(authors)) = (roles.0.get(login), roles.0.get(author.name)) else {
        return false;
    };
    let settable = roles.reach(login, |it| it.can_set);
    let has = |audit: &Audit| {
        (facts.audits.iter()).any(|it| (&it.name, &it.value) == (&audit.name, &audit.value))
    };
    facts.can_log_in
        && needed.iter().all(|role| settable.contains(role))
        && (!needed.contains(&READER) || facts.attributes.iter().any(|it| it == "BYPASSRLS"))
        // The rule knows only the present connection's audit.
        && matches!(rule::excess(roles, login, author), None | Some(Excess::Unaudited(_)))
        && authors.audits.iter().all(has)
}

fn replay_names(author: &str) -> impl Iterator<Item = String> {
    (1_usize..).map(|number| {
        let ending = match number {
            1 => "_replay".into(),
            _ => format!("_replay{number}"),
        };
        let end = author.floor_char_boundary(NAME_BYTES - ending.len());
        format!("{}{ending}", &author[..end])
    })
}

fn quoted(name: &str) -> String {
    format!("\"{}\"", name.replace('"', "\"\""))
}
