//! A finished plan, and the memory that it was made in.

#![allow(unsafe_code)]

use std::collections::HashSet;

use cvmtune_model::statement::PlanFingerprint;
use pgrx::pg_sys::{self, NodeTag, PlanInvalItem, PlannedStmt};

use super::{Request, expressions, shape, subplans, tree};
use crate::server::{ApproximateScans, LockedRelation, list, nodes};

pub struct Plan {
    statement: *mut PlannedStmt,
    context: Option<MemoryContext>,
}

/// A memory context, deleted when dropped.
pub struct MemoryContext(pg_sys::MemoryContext);

/// Makes the earlier context current again when dropped.
pub struct Entered(pg_sys::MemoryContext);

impl MemoryContext {
    pub fn new() -> Self {
        let [least, first, most] = [
            pg_sys::ALLOCSET_DEFAULT_MINSIZE,
            pg_sys::ALLOCSET_DEFAULT_INITSIZE,
            pg_sys::ALLOCSET_DEFAULT_MAXSIZE,
        ]
        .map(|bytes| bytes as usize);
        // SAFETY: the name is static, as the server requires.
        Self(unsafe {
            pg_sys::AllocSetContextCreateInternal(
                pg_sys::CurrentMemoryContext,
                c"cvmtune planning".as_ptr(),
                least,
                first,
                most,
            )
        })
    }

    /// Gives up ownership. The context is then deleted with its parent, if not before.
    pub fn into_raw(self) -> pg_sys::MemoryContext {
        std::mem::ManuallyDrop::new(self).0
    }

    pub fn enter(&self) -> Entered {
        // SAFETY: a live context.
        Entered(unsafe { (&raw mut pg_sys::CurrentMemoryContext).replace(self.0) })
    }
}

impl Drop for Entered {
    fn drop(&mut self) {
        // SAFETY: the caller's context outlives the planning.
        unsafe { pg_sys::CurrentMemoryContext = self.0 }
    }
}

impl Drop for MemoryContext {
    fn drop(&mut self) {
        // A second error while unwinding would abort, so leave the context to its parent then.
        if !std::thread::panicking() {
            // SAFETY: only the plan that owned it pointed into it, and it is not current.
            unsafe { pg_sys::MemoryContextDelete(self.0) }
        }
    }
}

impl Plan {
    /// # Safety
    /// `statement` is what the planner returned.
    pub unsafe fn new(statement: *mut PlannedStmt) -> Self {
        Self {
            statement,
            context: None,
        }
    }

    pub(super) fn owning(self, context: MemoryContext) -> Self {
        Self {
            context: Some(context),
            ..self
        }
    }

    /// Hands the plan to the server. Its memory is freed with the caller's context.
    pub fn into_raw(self) -> *mut PlannedStmt {
        std::mem::forget(self.context);
        self.statement
    }

    pub fn as_raw(&self) -> *const PlannedStmt {
        self.statement
    }

    /// Copies the plan to a new context, which frees the many paths that it was chosen from.
    pub fn compact(self) -> Self {
        let context = MemoryContext::new();
        let inside = context.enter();
        // SAFETY: the plan cache copies a plan out of its planning's memory the same way.
        let statement = unsafe { pg_sys::copyObjectImpl(self.statement.cast()).cast() };
        drop(inside);
        Self {
            statement,
            context: Some(context),
        }
    }

    pub fn cost(&self) -> f64 {
        // SAFETY: a live plan. A utility statement, which has no tree, is never planned.
        unsafe { (*self.statement).planTree.as_ref() }.map_or(0.0, |root| root.total_cost)
    }

    /// The relations that the plan reads or writes. A relation that it only names, as a `regclass`,
    /// is not locked and so is left out.
    pub fn tables(&self) -> impl Iterator<Item = LockedRelation> {
        // SAFETY: a plan that this transaction has made, which locked each relation of its range table.
        unsafe {
            list::items::<pg_sys::RangeTblEntry>((*self.statement).rtable)
                .filter(|&entry| (*entry).rtekind == pg_sys::RTEKind::RTE_RELATION)
                .map(|entry| LockedRelation::new((*entry).relid))
        }
    }

    /// Whether another plan of its query could return other rows than this one.
    pub fn has_an_approximate_scan(&self) -> bool {
        // SAFETY: a live plan, and its nodes.
        let mut scans =
            unsafe { tree::nodes(self.statement).filter_map(|node| tree::index_scan(node)) };
        scans.any(|scan| ApproximateScans::of(scan.index).include(scan.is_by_distance))
    }

    /// Copies the stock plan's JIT flags, as the JIT thresholds are meant for stock costs.
    pub(super) fn take_jit_from(&mut self, stock: &Self) {
        // SAFETY: two live plans.
        unsafe { (*self.statement).jitFlags = (*stock.statement).jitFlags }
    }

    /// The current memory must be the plan's own.
    pub(super) fn cache_subplans(&mut self, request: &Request) {
        // SAFETY: a live plan of that query.
        unsafe {
            if !(*self.statement).subplans.is_null() && !request.is_volatile() {
                subplans::cache(self.statement);
                if request.is_mutable() {
                    self.carry(subplans::HAS_STABLE_FUNCTIONS, [1]);
                }
            }
        }
    }

    pub(super) fn drop_jit(&mut self) {
        // SAFETY: a live plan.
        unsafe { (*self.statement).jitFlags = pg_sys::PGJIT_NONE as i32 }
    }

    /// The most parallel workers that any node of the plan asks for.
    pub fn workers(&self) -> u32 {
        // SAFETY: a live plan.
        if !unsafe { (*self.statement).parallelModeNeeded } {
            return 0;
        }
        // SAFETY: a live plan, and each node's tag names its struct.
        let wanted = |node: *mut pg_sys::Plan| unsafe {
            match (*node).type_ {
                NodeTag::T_Gather => (*node.cast::<pg_sys::Gather>()).num_workers,
                NodeTag::T_GatherMerge => (*node.cast::<pg_sys::GatherMerge>()).num_workers,
                _ => 0,
            }
        };
        // SAFETY: a live plan.
        let most = unsafe { tree::nodes(self.statement) }.map(wanted).max();
        most.unwrap_or(0).unsigned_abs()
    }

    pub fn depends_on_role(&self) -> bool {
        // SAFETY: a live plan.
        unsafe { (*self.statement).dependsOnRole }
    }

    pub fn has_jit(&self) -> bool {
        self.jit_flags() != pg_sys::PGJIT_NONE as i32
    }

    pub fn jit_flags(&self) -> i32 {
        // SAFETY: a live plan.
        unsafe { (*self.statement).jitFlags }
    }

    /// Takes the stock cost at the root, where the plan cache compares generic and custom plans.
    pub fn comparable_with(mut self, stock: &Self, request: &Request) -> Self {
        if request.has_parameters() {
            self.set_root_cost(stock.cost());
        }
        self
    }

    pub fn set_root_cost(&mut self, cost: f64) {
        // SAFETY: a live plan, with no other reference to it held.
        if let Some(root) = unsafe { (*self.statement).planTree.as_mut() } {
            root.total_cost = cost;
            root.startup_cost = root.startup_cost.min(root.total_cost);
        }
    }

    pub fn fingerprint(&self) -> PlanFingerprint {
        PlanFingerprint {
            // SAFETY: a live plan.
            lasting_shape: unsafe { shape::lasting(self.statement) },
            ..self.fingerprint_without_catalog()
        }
    }

    pub fn fingerprint_without_catalog(&self) -> PlanFingerprint {
        // SAFETY: a live plan.
        PlanFingerprint::new(unsafe { shape::of(self.statement) }, self.cost())
    }

    /// The tables that it scans in order, and the tables and indexes that it reads otherwise.
    pub fn scanned(&self) -> [HashSet<pg_sys::Oid>; 2] {
        let [mut in_order, mut others] = [HashSet::new(), HashSet::new()];
        // SAFETY: a live plan. Each node's tag names its struct, and a scan has an entry in the range table.
        unsafe {
            let entries = Vec::from_iter(list::items::<pg_sys::RangeTblEntry>(
                (*self.statement).rtable,
            ));
            for node in tree::nodes(self.statement) {
                let table = || {
                    let at = (*node.cast::<pg_sys::Scan>()).scanrelid.checked_sub(1)?;
                    Some((**entries.get(at as usize)?).relid)
                };
                match tree::index_scan(node) {
                    Some(scan) => others.extend(table().into_iter().chain([scan.index])),
                    None if (*node).type_ == NodeTag::T_SeqScan => in_order.extend(table()),
                    None => {}
                }
            }
        }
        [in_order, others]
    }

    pub fn hash_of_expressions(&self) -> u32 {
        // SAFETY: a live plan.
        unsafe { expressions::hash(self.statement) }
    }

    /// Whether both plans use the same relations, so that the locks for one serve the other.
    pub fn has_the_relations_of(&self, other: &Self) -> bool {
        // SAFETY: a live plan.
        let relations = |plan: &Self| unsafe { list::oids((*plan.statement).relationOids) };
        let set = |plan| HashSet::<_>::from_iter(relations(plan));
        set(self) == set(other)
    }

    pub fn depend_on(&mut self, cache: i32, hash: u32) {
        // SAFETY: a live plan. The current memory lasts at least as long as its own.
        unsafe {
            let item = nodes::allocated(PlanInvalItem {
                type_: NodeTag::T_PlanInvalItem,
                cacheId: cache,
                hashValue: hash,
            });
            (*self.statement).invalItems =
                pg_sys::lappend((*self.statement).invalItems, item.cast());
        }
    }

    /// Stores words in the plan, so that its copies keep them.
    ///
    /// `PlannedStmt` has no field for an extension's data. But the plan cache ignores a dependency
    /// on a cache that does not exist, so each word is one such dependency.
    pub fn carry<const COUNT: usize>(&mut self, no_cache: i32, words: [u32; COUNT]) {
        words
            .into_iter()
            .for_each(|word| self.depend_on(no_cache, word));
    }

    /// Reads them back. Every statement calls this unguarded, so it must not panic or raise.
    ///
    /// # Safety
    /// `statement` is a live plan.
    pub unsafe fn carried<const COUNT: usize>(
        statement: *const PlannedStmt,
        no_cache: i32,
    ) -> Option<[u32; COUNT]> {
        let mut words = [0; COUNT];
        // SAFETY: the caller's promise, and the list holds nothing else.
        unsafe {
            let mut items = list::items::<PlanInvalItem>((*statement).invalItems);
            for word in &mut words {
                *word = (*items.find(|&item| (*item).cacheId == no_cache)?).hashValue;
            }
        }
        Some(words)
    }

    pub fn depend_on_role(&mut self) {
        // SAFETY: a live plan.
        unsafe { (*self.statement).dependsOnRole = true }
    }
}
