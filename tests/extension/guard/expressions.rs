//! PL/pgSQL plans each of its expressions as a statement, which the guard must leave alone.

use super::stage::Stage;

#[test]
fn an_expensive_condition_does_not_overwrite_the_row_count() {
    let Some(stage) = Stage::start() else { return };
    let mut session = stage.session();
    session.run(
        "CREATE FUNCTION expensive() RETURNS bool LANGUAGE plpgsql COST 1e6 AS 'BEGIN RETURN true; END';
         CREATE FUNCTION updated() RETURNS int LANGUAGE plpgsql AS $$
         DECLARE count int;
         BEGIN
             UPDATE b SET g = g WHERE id <= 7;
             IF expensive() THEN GET DIAGNOSTICS count := ROW_COUNT; END IF;
             RETURN count;
         END $$",
    );
    assert_eq!(session.text("SELECT updated()"), "7");
}
