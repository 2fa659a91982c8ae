//! The one schedule: every arm runs once in each round, in a new random order.
//!
//! A fixed order would favour the arm that finds the caches warmed by another, and a block of runs
//! for each arm would measure the machine's drift. The caller brings the random numbers.

/// Picks at random among the arms that have had the fewest turns. Each comes with its count.
pub(super) fn next_arm<A>(arms: impl Iterator<Item = (A, u32)> + Clone, dice: u32) -> Option<A> {
    let fewest = arms.clone().map(|(_, turns)| turns).min()?;
    let mut due = arms.filter(|&(_, turns)| turns == fewest);
    let at = dice as usize % due.clone().count();
    due.nth(at).map(|(arm, _)| arm)
}

/// The arms' numbers in the order in which to run them, for a measurement of fixed length.
pub fn schedule(
    arms: usize,
    rounds: usize,
    mut dice: impl FnMut() -> u32,
) -> impl Iterator<Item = usize> {
    let mut turns = vec![0; arms];
    (0..arms.saturating_mul(rounds)).map_while(move |_| {
        let arm = next_arm(turns.iter().copied().enumerate(), dice())?;
        *turns.get_mut(arm)? += 1;
        Some(arm)
    })
}
