//! Has the guard adopt a plan that no search would.

/// Under `always`, the extension reports each changed plan at the level `DEBUG1`. This gives the SQL
/// that adopts the last one in `messages` for a role, as if the two plans had taken these times.
pub fn import_of_the_last_plan(
    messages: &str,
    role: &str,
    [stock_ms, winner_ms]: [u32; 2],
) -> Option<String> {
    let export = messages
        .rsplit_once("cvmtune: as a verdict: ")?
        .1
        .lines()
        .next()?;
    Some(format!(
        "SELECT cvmtune.import_verdicts(jsonb_set(jsonb_set(jsonb_set('{export}',
             '{{verdicts,0,stock_ms}}', '{stock_ms}'), '{{verdicts,0,winner,ms}}', '{winner_ms}'),
             '{{verdicts,0,statement,userid}}', to_jsonb('{role}'::regrole::oid::int8)))"
    ))
}
