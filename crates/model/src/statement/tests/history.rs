//! What is kept of each change to a verdict.

use super::*;

#[test]
fn each_event_has_the_times_that_decided_it_also_after_a_restart() {
    let mut server = Server::searched(Consent::Guard);
    server
        .table
        .set_note(server.statement, Note::Query, b"SELECT '\xe9'");
    server.run_ending(Consent::Guard, 500.0, End::Finished);
    server.check(None, 500.0);
    server.change(Band::undo);
    server.change(Band::accept);
    server.check(Some(Reason::SlowerOnASample), 0.0);
    let before = server.summary().after;
    server.restart();
    let events = server.table.history(server.statement).into_iter();
    assert_eq!(
        Vec::from_iter(events.map(|it| (
            it.kind.as_str(),
            it.times.stock_ms.zip(it.times.winner_ms).unwrap()
        ))),
        [
            ("adopted", (100.0, 10.0)),
            ("suspended", (100.0, 500.0)),
            ("restored", (70.0, 80.0)),
            ("undone", (100.0, 10.0)),
            ("accepted", (100.0, 10.0)),
            ("withdrawn", (70.0, 80.0)),
        ]
    );
    assert_eq!(server.summary().after, before);
    assert_eq!(
        server.table.note(server.statement, Note::Query).unwrap(),
        b"SELECT '\xe9'"
    );
}

#[test]
fn a_long_history_keeps_its_latest_events() {
    let mut server = Server::searched(Consent::Guard);
    for _ in 0..100 {
        server.change(Band::accept);
        server.change(Band::undo);
    }
    let history = server.table.history(server.statement);
    assert_eq!((history.len(), history[31].kind), (32, EventKind::Undone));
}

#[test]
fn a_twin_in_another_schema_lends_its_settings() {
    let mut server = Server::searched(Consent::Guard);
    let texts = [
        "FROM t1.ticket WHERE",
        "FROM t2.ticket WHERE",
        "FROM t2.other WHERE",
    ];
    let lent = Vec::from_iter((1..).zip(texts).map(|(queryid, text)| {
        server.statement.queryid = queryid;
        server.run(Consent::Guard);
        server
            .table
            .set_note(server.statement, Note::Query, text.as_bytes());
        server.table.winner_of_a_twin(server.statement).is_some()
    }));
    assert_eq!(lent, [false, true, false]);
}
