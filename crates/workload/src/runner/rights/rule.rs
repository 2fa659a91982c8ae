//! Decides whether a login may run a statement that another session ran first.
//!
//! A function can undo `SET ROLE` and `SET SESSION AUTHORIZATION`, so all that the login can reach
//! counts, whichever role the statement begins as.
//!
//! An ordinary role's statements may run on that role. They may also run on a login that is a
//! member only of that role, or of roles that it can become, without `ADMIN OPTION`, and that has
//! no further attribute and no object, grant or policy of its own. For a sample, the login may not
//! reach a role that the sample's role does not inherit from. A role that the server lacks has no
//! such login.

use super::roles::{Facts, Roles};

/// The role whose rights a statement had.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Author<'a> {
    pub name: &'a str,
    /// A login's statement could have used `SET ROLE`. A sample may be from a `SECURITY DEFINER`
    /// function, where none can.
    pub could_switch: bool,
}

/// What a login would add to a statement's rights.
#[derive(Debug, PartialEq)]
pub enum Excess<'a> {
    /// It is this superuser, or a member of it.
    Superuser(&'a str),
    /// The server has no role of the author's name, so there is nothing to compare with.
    UnknownAuthor,
    Attribute(&'a str),
    OwnRights,
    Membership(&'a str),
    /// It would escape the audit that this setting puts the author under.
    Unaudited(&'a str),
}

impl Author<'_> {
    pub fn had_every_right(self, roles: &Roles) -> bool {
        let reach = roles.reach(self.name, |it| it.can_set && self.could_switch);
        reach.into_iter().any(|role| roles.is_superuser(role))
    }
}

/// A superuser is refused even its own statements. The owner of a table that one reads can have
/// replaced it since, and a client can forge a line of a stderr log.
pub fn excess<'a>(roles: &'a Roles, login: &'a str, author: Author<'a>) -> Option<Excess<'a>> {
    let Some(own) = roles.0.get(author.name) else {
        return Some(Excess::UnknownAuthor);
    };
    if let Some(excess) = excess_through(roles, login, author) {
        return Some(excess);
    }
    if login == author.name {
        return None;
    }
    let beside = || match roles.0.get(login) {
        Some(facts) => excess_beside(roles, facts, author),
        None => Some(Excess::OwnRights),
    };
    let missed_audit = || own.audits.iter().find(|audit| !audit.is_in_force);
    let has_more = !author.had_every_right(roles);
    (has_more.then(beside).flatten()).or_else(|| Some(Excess::Unaudited(&missed_audit()?.name)))
}

/// Finds a role that being `role`, or a member of it, leads to, and that the statement must not reach.
pub fn excess_through<'a>(roles: &'a Roles, role: &'a str, author: Author) -> Option<Excess<'a>> {
    let reach = roles.reach(role, |_| true);
    if let Some(superuser) = reach.iter().find(|role| roles.is_superuser(role)) {
        return Some(Excess::Superuser(superuser));
    }
    if author.could_switch || author.had_every_right(roles) {
        return None;
    }
    // A member inherits a role's privileges, but never its attributes.
    let inherited = roles.reach(author.name, |it| it.inherits);
    let is_more = |other: &&str| {
        *other != role
            && (!inherited.contains(other)
                || (roles.0.get(*other))
                    .is_none_or(|it| new_attribute(roles, it, author).is_some()))
    };
    reach.into_iter().find(is_more).map(Excess::Membership)
}

/// Finds what another login has that does not come from a role which the author can become.
fn excess_beside<'a>(roles: &Roles, login: &'a Facts, author: Author) -> Option<Excess<'a>> {
    let settable = roles.reach(author.name, |it| it.can_set);
    let mut memberships = login.memberships.iter();
    let foreign = memberships.find(|it| it.is_admin || !settable.contains(it.role.as_str()));
    (new_attribute(roles, login, author).map(Excess::Attribute))
        .or(foreign.map(|it| Excess::Membership(&it.role)))
        .or(login.has_own_rights.then_some(Excess::OwnRights))
}

fn new_attribute<'a>(roles: &Roles, other: &'a Facts, author: Author) -> Option<&'a str> {
    let own = roles.0.get(author.name);
    let is_new = |name: &&String| own.is_none_or(|own| !own.attributes.contains(name));
    other.attributes.iter().find(is_new).map(String::as_str)
}

#[cfg(test)]
mod tests {
    use super::super::roles::Membership;
    use super::*;

    /// Each synthetic role has its attributes in capitals, and the roles that it is a member of.
    fn roles(all: &[(&str, &str)]) -> Roles {
        let facts = |words: &str| {
            let mut facts = Facts::default();
            for word in words.split_whitespace() {
                let (role, option) = word.split_once(':').unwrap_or((word, ""));
                match word {
                    "SUPERUSER" => facts.is_superuser = true,
                    "OWNER" => facts.has_own_rights = true,
                    "BYPASSRLS" => facts.attributes.push(word.into()),
                    _ => facts.memberships.push(Membership {
                        role: role.into(),
                        can_set: option != "noset",
                        inherits: option != "noinherit",
                        is_admin: option == "admin",
                    }),
                }
            }
            facts
        };
        let others = [
            ("root", "SUPERUSER"),
            ("web", "OWNER"),
            ("all", "BYPASSRLS"),
        ];
        let named = others.iter().chain(all);
        Roles(named.map(|it| (it.0.into(), facts(it.1))).collect())
    }

    #[test]
    fn a_login_may_reach_only_what_the_statement_could() {
        use Excess::{Attribute, Membership, OwnRights, Superuser};
        // The author, the login, and the excess for a logged statement and for a sample.
        for (app, login, expected) in [
            ("OWNER web", "app", [None, None]),
            ("OWNER web", "web", [None, None]),
            ("web", "app OWNER", [Some(OwnRights), Some(OwnRights)]),
            (
                "",
                "app BYPASSRLS",
                [(); 2].map(|()| Some(Attribute("BYPASSRLS"))),
            ),
            ("BYPASSRLS", "app BYPASSRLS", [None, None]),
            ("", "app web", [(); 2].map(|()| Some(Membership("web")))),
            ("", "app:admin", [(); 2].map(|()| Some(Membership("app")))),
            (
                "web:noset",
                "web",
                [(); 2].map(|()| Some(Membership("web"))),
            ),
            ("web:noinherit", "app", [None, Some(Membership("web"))]),
            ("all", "app", [None, Some(Membership("all"))]),
            ("SUPERUSER", "web all OWNER", [None, None]),
            (
                "SUPERUSER",
                "SUPERUSER",
                [(); 2].map(|()| Some(Superuser("login"))),
            ),
            ("root:noinherit", "web", [None, Some(Membership("web"))]),
            (
                "root:noset",
                "web",
                [(); 2].map(|()| Some(Membership("web"))),
            ),
            ("root", "app", [(); 2].map(|()| Some(Superuser("root")))),
        ] {
            let roles = roles(&[("app", app), ("login", login)]);
            let found = [true, false].map(|could_switch| {
                let name = "app";
                excess(&roles, "login", Author { name, could_switch })
            });
            assert_eq!(found, expected, "{app} / {login}");
        }
    }
}
