//! Words why a role's statements may not run, with the SQL that makes a login which may run them.

use super::roles::Roles;
use super::rule::{self, Author, Excess};
use crate::sources::literal;

pub const UNNAMED: &str = "the log does not name its role, so its rights are unknown; put %u in log_line_prefix. \
    If a log names no role at all, and one role sent all of it, name that with --role";
/// PostgreSQL cuts a longer name short.
const NAME_BYTES: usize = 63;

/// `dsn_for` gives the connection string for another user.
pub fn reason(
    roles: &Roles,
    login: &str,
    author: Author,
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
    let fix = fix(roles, author, dsn_for);
    format!("it ran as {name}, and may not run on the login {login}, which {cause}. {fix}")
}

fn fix(roles: &Roles, author: Author, dsn_for: impl Fn(&str) -> String) -> String {
    let name = quoted(author.name);
    let rights = match rule::excess_through(roles, author.name, author) {
        _ if author.had_every_right(roles) => "BYPASSRLS IN ROLE pg_read_all_data".into(),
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
    let new = free_name(roles, author.name);
    let mut sql = format!("CREATE ROLE {} LOGIN {rights};", quoted(&new));
    for audit in roles.0.get(author.name).iter().flat_map(|it| &it.audits) {
        let (setting, value) = (&audit.name, literal(&audit.value));
        sql += &format!(" ALTER ROLE {} SET {setting} = {value};", quoted(&new));
    }
    let dsn = dsn_for(&new).replace('\'', r"'\''");
    format!(
        "Make a safe login with: {sql} Give it a password if it needs one, and pass --dsn '{dsn}'"
    )
}

/// A role that exists may have rights of its own, so its name is not advised.
fn free_name(roles: &Roles, author: &str) -> String {
    let name = |number: usize| {
        let ending = match number {
            1 => "_replay".into(),
            _ => format!("_replay{number}"),
        };
        let end = author.floor_char_boundary(NAME_BYTES - ending.len());
        format!("{}{ending}", &author[..end])
    };
    let mut names = (1..).map(name);
    (names.find(|name| !roles.0.contains_key(name))).unwrap_or_default()
}

fn quoted(name: &str) -> String {
    format!("\"{}\"", name.replace('"', "\"\""))
}
