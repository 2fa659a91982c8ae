//! What the catalog says of some roles, and of the roles that they are members of.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::Result;
use cvmtune_client::connection::Client;
use serde::Deserialize;

#[derive(Default)]
pub struct Roles(pub BTreeMap<String, Facts>);

#[derive(Clone, Default, Deserialize)]
pub struct Facts {
    pub is_superuser: bool,
    pub can_log_in: bool,
    /// The other attributes that give rights, as `CREATE ROLE` spells them.
    pub attributes: Vec<String>,
    /// Whether it owns anything, or a grant or a policy names it.
    pub has_own_rights: bool,
    pub memberships: Vec<Membership>,
    pub audits: Vec<Audit>,
}

#[derive(Clone, Deserialize)]
pub struct Membership {
    pub role: String,
    pub can_set: bool,
    pub inherits: bool,
    pub is_admin: bool,
}

/// An audit extension's setting that a role gets when it logs in, and that `SET ROLE` does not bring.
#[derive(Clone, Deserialize)]
pub struct Audit {
    pub name: String,
    pub value: String,
    /// Whether this connection has it too.
    pub is_in_force: bool,
}

impl Roles {
    /// Reads the session's user and the named roles. A name that is no role's is left out.
    pub fn read(client: &mut Client, names: &[&str]) -> Result<Self> {
        let names = Vec::from_iter(names.iter().copied().filter(|name| !name.contains('\0')));
        let mut roles = Self::default();
        for row in client.query(include_str!("roles.sql"), &[&names])? {
            let facts = serde_json::from_str(row.try_get(1)?)?;
            roles.0.insert(row.try_get(0)?, facts);
        }
        Ok(roles)
    }

    /// Returns the role, and every role that a chain of the chosen memberships leads to.
    pub fn reach<'a>(
        &'a self,
        role: &'a str,
        is_chosen: impl Fn(&Membership) -> bool,
    ) -> BTreeSet<&'a str> {
        let (mut reached, mut unread) = (BTreeSet::new(), vec![role]);
        while let Some(role) = unread.pop() {
            if reached.insert(role)
                && let Some(facts) = self.0.get(role)
            {
                let chosen = facts.memberships.iter().filter(|it| is_chosen(it));
                unread.extend(chosen.map(|it| it.role.as_str()));
            }
        }
        reached
    }

    pub fn leads_to_a_superuser(&self, role: &str) -> bool {
        self.reach(role, |_| true)
            .iter()
            .any(|it| self.is_superuser(it))
    }

    pub fn is_superuser(&self, role: &str) -> bool {
        self.0.get(role).is_some_and(|facts| facts.is_superuser)
    }
}
