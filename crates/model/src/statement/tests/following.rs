//! A standby that follows its primary's verdicts.

use super::*;

fn settled(server: &Server) -> Vec<Band> {
    // Through the stored form, as over a restart.
    let records = server.bands().into_iter().filter_map(|it| it.record());
    records.map(|record| record.to_band().unwrap()).collect()
}

/// Returns how many verdicts changed.
fn follow(standby: &mut Server, primary: &Server) -> usize {
    let steps = steps_to_follow(&settled(standby), &settled(primary));
    let take = |step: &Step| standby.table.take_step(*step);
    steps.into_iter().filter(take).count()
}

#[test]
fn each_decision_arrives_once_and_the_savings_stay_behind() {
    let (mut primary, mut standby) = (Server::searched(Consent::Dba), Server::new());
    let decisions: [fn(&mut Band); 6] = [
        |_| {},
        Band::accept,
        |band| band.pin(false, DAY_US),
        |band| band.is_pinned = false,
        Band::undo,
        |band| band.pin(true, 2 * DAY_US),
    ];
    for decide in decisions {
        primary.change(decide);
        primary.run(Consent::Dba);
        assert!(follow(&mut standby, &primary) > 0);
        assert_eq!(follow(&mut standby, &primary), 0);
        let [theirs, own] = [primary.band(), standby.band()];
        assert_eq!(
            (own.verdict(), own.is_pinned),
            (theirs.verdict(), theirs.is_pinned)
        );
        assert_eq!((own.runs, own.saved_ms), (0, 0.0));
    }
    assert!(primary.band().saved_ms > 0.0);
    primary.table.remove_all(|_| true);
    assert_eq!(
        (follow(&mut standby, &primary), settled(&standby).len()),
        (1, 0)
    );
}

#[test]
fn a_base_backups_verdicts_are_taken_for_the_primarys() {
    let [mut primary, mut standby] = [(); 2].map(|()| Server::searched(Consent::Guard));
    for server in [&mut primary, &mut standby] {
        server.change(|band| band.pin(false, DAY_US));
    }
    assert_eq!(follow(&mut standby, &primary), 0);
    primary.table.unpin_all(|_| true);
    follow(&mut standby, &primary);
    assert!(!standby.band().is_pinned);
}

#[test]
fn what_the_standby_decided_stays() {
    let (mut primary, mut standby) = (Server::new(), Server::searched(Consent::Guard));
    primary.change(|band| band.settle_on_stock(Reason::Faster, 3 * DAY_US));
    for other in [&Server::new(), &primary] {
        follow(&mut standby, other);
        assert_eq!(standby.run(Consent::Guard), WINNER);
    }

    // A winner that fails on the standby is not brought back.
    let (mut primary, mut standby) = (Server::searched(Consent::Guard), Server::new());
    follow(&mut standby, &primary);
    standby.run_ending(Consent::Guard, 10.0, End::Failed);
    primary.run_ending(Consent::Guard, 500.0, End::Finished);
    assert_eq!(primary.band().verdict(), Verdict::Waiting);
    follow(&mut standby, &primary);
    primary.check(None, 500.0);
    follow(&mut standby, &primary);
    assert_eq!(standby.run(Consent::Guard), None);

    // Only a pin outlasts the primary's next decision.
    standby.change(|band| band.pin(true, DAY_US));
    primary.change(Band::accept);
    for other in [&primary, &Server::new()] {
        assert_eq!(follow(&mut standby, other), 0);
    }
    standby.table.unpin_all(|_| true);
    follow(&mut standby, &primary);
    assert_eq!(standby.run(Consent::Guard), WINNER);
}

#[test]
fn a_pin_to_stock_also_ends_the_standbys_own_winner() {
    let (mut primary, mut standby) = (Server::new(), Server::searched(Consent::Guard));
    primary.stock.cost *= 10.0;
    primary.change(|band| band.pin(true, DAY_US));
    follow(&mut standby, &primary);
    assert_eq!(standby.run(Consent::Guard), None);
}
