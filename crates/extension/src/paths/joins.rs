//! Charging a join relation's paths, one pair of inputs at a time.
//!
//! Before the hook runs, the planner compares this pair's uncharged paths with the charged paths of
//! earlier pairs, and may free those. So the hook saves copies of the paths after each pair.

use super::Pricing;
use super::charge::Charges;
use super::cost_trace::Uncharged;
use super::nodes::{Candidate, Hidden, Join, Operator, Path};
use super::overrides::Switches;

#[derive(Clone, Copy, PartialEq)]
enum Method {
    Merge,
    NestedLoop { material: bool, memoize: bool },
    Hash,
}

pub fn price(pricing: &Pricing, join: &mut Join) {
    let (exemption, outer_rel) = (exemption(join), join.outer_address());
    let is_of_this_pair = |path: &Path| {
        path.inputs()
            .is_some_and(|[outer, _]| outer.rel_address() == outer_rel)
    };
    let of_this_pair = join.rel.paths().filter(is_of_this_pair);
    if let Some(why) = exemption {
        return of_this_pair.for_each(|path| pricing.leave(path, None, why));
    }
    // A pair can come twice, as for a semi-join that is also tried as an inner one.
    let new = of_this_pair.filter(|path| !join.saved().any(|old| old.is_copy_of(*path)));
    if new.clone().next().is_none() {
        return;
    }
    // A penalty only raises a cost, so a path that lost to an uncharged one still loses. Skipping
    // the passes also leaves near-ties as the planner broke them.
    let is_free = |path| {
        pricing
            .charges(join.level(), path)
            .is_none_or(|charges| charges.total() == 0.0)
    };
    if pricing.is_dry_run || new.clone().all(is_free) {
        for path in new {
            pricing.charge(join.level(), path);
        }
        join.take_saved().discard();
    } else {
        drop(new);
        let best = join.take_saved();
        let found = join.rel.replace_lists(best);
        Passes { pricing, join }.run();
        // Before PostgreSQL 18, a huge penalty can outweigh `disable_cost` and leave no path.
        if join.rel.has_complete_path() {
            found.discard();
        } else {
            join.rel.replace_lists(found);
        }
    }
    join.save();
}

fn exemption(join: &mut Join) -> Option<Uncharged> {
    if join.is_foreign() {
        return Some(Uncharged::ForeignTable);
    }
    if join.may_skip_the_hook() {
        return Some(Uncharged::Pseudoconstant);
    }
    // Another extension's path cannot be copied, and may point to ours.
    if join.rel.paths().any(|path| path.inputs().is_none()) {
        join.leave_alone();
    }
    join.is_left_alone().then_some(Uncharged::CustomPath)
}

struct Passes<'a, 'hook> {
    pricing: &'a Pricing,
    join: &'a mut Join<'hook>,
}

impl<'hook> Passes<'_, 'hook> {
    /// Runs one pass for each join method, in the planner's own order, which breaks ties.
    fn run(&mut self) {
        let users = Switches::now();
        // A full join has no other methods, so the planner tries both whatever the switches say.
        if self.join.is_full() {
            self.make_and_admit(Method::Merge, Hidden::Nothing);
        } else if self.join.has_merge_clauses() {
            self.make_and_admit(Method::Merge, Hidden::InnerPathsBut(None));
        }
        if self.join.allows_nested_loop() {
            self.nested_loops();
        }
        if users.hashjoin || self.join.is_full() {
            self.hash_joins();
        }
    }

    fn nested_loops(&mut self) {
        let method = |material, memoize| Method::NestedLoop { material, memoize };
        let inner_paths = self.join.inner_paths();
        // One pass is enough when no path that lost in it can have a lower penalty than a winner.
        let together = self.make(method(true, true), Hidden::Nothing);
        if self.join.is_inner_made_unique()
            || together
                .iter()
                .all(|made| self.has_least_penalty(made.path(), &inner_paths))
        {
            return self.admit(together);
        }
        together.into_iter().for_each(Candidate::discard);

        for &inner in &inner_paths {
            let only = Hidden::InnerPathsBut(Some(inner));
            let made = self.make(method(false, true), only);
            if !made.iter().all(|made| {
                self.charges(made.path())
                    .is_none_or(|charges| charges.is_cache_free())
            }) {
                self.make_and_admit(method(false, false), only);
            }
            self.admit(made);
        }
        self.make_and_admit(method(true, false), Hidden::InnerPathsBut(None));
    }

    fn has_least_penalty(&self, nested_loop: Path, inner_paths: &[Path]) -> bool {
        let (Some(charges), Some([_, inner])) = (self.charges(nested_loop), nested_loop.inputs())
        else {
            return false;
        };
        let is_smallest = || {
            inner_paths
                .iter()
                .all(|other| other.rows().bytes() >= inner.rows().bytes())
        };
        charges.is_cache_free()
            && charges.for_the_inner_path == 0.0
            && (charges.own.is_free() || is_smallest())
    }

    fn hash_joins(&mut self) {
        let made = self.make(Method::Hash, Hidden::OuterPaths);
        // Private hash tables are charged more than a shared one, which they may just have beaten.
        let has_private_table = made
            .iter()
            .any(|made| made.is_partial && !made.path().is_parallel_aware());
        if has_private_table && self.join.has_partial_inner() && !self.join.is_inner_made_unique() {
            let (shared, others): (Vec<_>, Vec<_>) = (self
                .make(Method::Hash, Hidden::PrivateHashInputs)
                .into_iter())
            .partition(|made| made.path().is_parallel_aware());
            others.into_iter().for_each(Candidate::discard);
            self.admit(shared);
        }
        self.admit(made);
    }

    /// Makes the paths of one method that, before charging, are not beaten by the best so far.
    fn make(&mut self, method: Method, hidden: Hidden) -> Vec<Candidate<'hook>> {
        let (is_nested_loop, material, memoize) = match method {
            Method::NestedLoop { material, memoize } => (true, material, memoize),
            // A merge join's own Materialize is part of its cost.
            Method::Merge => (false, true, false),
            Method::Hash => (false, false, false),
        };
        let narrow = |users: Switches| Switches {
            nestloop: users.nestloop && is_nested_loop,
            mergejoin: users.mergejoin && method == Method::Merge,
            hashjoin: users.hashjoin && method == Method::Hash,
            material: users.material && material,
            memoize: users.memoize && memoize,
            join_hook: None,
        };
        let is_wanted = |path: Path| match path.operator() {
            Operator::MergeJoin { .. } => method == Method::Merge,
            Operator::NestedLoop { .. } => is_nested_loop,
            Operator::HashJoin { .. } => method == Method::Hash,
            _ => false,
        };
        let mut made = self.pricing.pass(narrow, || self.join.make_paths(hidden));
        made.extract_if(.., |made| !is_wanted(made.path()))
            .for_each(Candidate::discard);
        made
    }

    fn admit(&mut self, candidates: Vec<Candidate<'hook>>) {
        for candidate in candidates {
            self.pricing.charge(self.join.level(), candidate.path());
            self.join.rel.add(candidate);
        }
    }

    fn make_and_admit(&mut self, method: Method, hidden: Hidden) {
        let made = self.make(method, hidden);
        self.admit(made);
    }

    fn charges(&self, path: Path) -> Option<Charges> {
        self.pricing.charges(self.join.level(), path)
    }
}
