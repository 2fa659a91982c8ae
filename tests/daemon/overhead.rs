//! Where a real server's time goes, in each place that shows it.

use cvmtune_probe::pin;
use cvmtune_testkit::{Cluster, PATIENCE, wait_for};

use crate::harness::{Daemon, open_to_the_daemon};

#[test]
fn backends_that_share_one_core_wait_for_it() {
    let pinned = pin::to_current_cpu();
    let mut cluster = open_to_the_daemon(Cluster::builder().start());
    drop(pinned);
    let (pid_file, dsn) = (cluster.directory().join("postmaster.pid"), cluster.dsn());
    std::fs::write(&pid_file, cluster.postmaster_pid().to_string()).unwrap();
    let daemon = Daemon::running(&format!("[postgres]\npid_file = {pid_file:?}\n"));
    let spin = "DO $$ BEGIN WHILE clock_timestamp() < now() + '300 ms' LOOP END LOOP; END $$";
    let mut clients = [(); 3].map(|()| cluster.connect());
    wait_for(
        "the wait for a core to be most of the time",
        PATIENCE,
        || {
            std::thread::scope(|scope| {
                for client in &mut clients {
                    scope.spawn(|| client.batch_execute(spin).unwrap());
                }
            });
            let share =
                daemon.metric("cvmtune_overhead_ratio{cause=\"core_wait\",basis=\"measured\"}");
            share.filter(|share| (0.5..1.0).contains(share))
        },
    );

    for (command, arguments) in [("status", &[][..]), ("advise", &["--dsn", &dsn])] {
        let overhead = daemon.json(command, arguments).1["overhead"].take();
        assert_eq!(
            overhead["shares"][0]["cause"], "core_wait",
            "{command}: {overhead}"
        );
        let count = |list: &str| overhead[list].as_array().unwrap().len();
        assert_eq!(count("shares") + count("absent"), 7);
    }
    let printed = String::from_utf8(daemon.command("status").output().unwrap().stdout).unwrap();
    let in_order = ["live: ", "waiting for a core", "guard: ", "eta_rmp"];
    assert!(
        in_order.map(|part| printed.find(part).unwrap()).is_sorted(),
        "{printed}"
    );

    drop(clients);
    cluster.stop();
    wait_for("the shares to go with the server", PATIENCE, || {
        let why = daemon.status()["overhead_unknown"]["cause"].to_string();
        (why.contains("no postmaster") && !daemon.get("/metrics").1.contains("overhead_ratio"))
            .then_some(())
    });
}
