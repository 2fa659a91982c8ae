//! A statement with a winner is planned twice.

use super::stage::{CANDIDATE, STOCK, Stage, query};
use crate::planner::session::Session;

#[test]
fn a_client_gets_the_notices_of_one_planning_whichever_plan_runs() {
    let Some(stage) = Stage::start() else { return };
    stage.cluster.psql(
        "CREATE FUNCTION loud(n int) RETURNS int IMMUTABLE LANGUAGE plpgsql
         AS $$ BEGIN RAISE NOTICE 'folded'; RETURN n; END $$",
    );
    stage.adopt(&mut stage.session(), &query("loud(2000)"));
    let (mut session, notices) = Session::with_notices(&stage.cluster);
    session.run("SET cvmtune.mode = guarded");
    for (setting, limit, plan) in [
        ("RESET random_page_cost", "loud(2000)", CANDIDATE),
        ("RESET random_page_cost", "loud(19000)", STOCK),
        // With a cost of the session's own, the winner is not planned at all.
        ("SET random_page_cost = 4.01", "loud(2000)", STOCK),
    ] {
        assert_eq!(session.run(setting).text(&query(limit)), plan);
        let heard = Vec::from_iter(notices.try_iter());
        assert_eq!(heard, ["folded"], "{setting}, {limit}");
    }
}
