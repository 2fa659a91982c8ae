//! The ring reader under a flood. `net:net_dev_queue` stands in for the bounce tracepoint, and
//! datagrams to this program's own socket fire it.

use std::net::UdpSocket;
use std::process::Command;
use std::time::{Duration, Instant};

use anyhow::{Result, anyhow, ensure};
use cvmtune::daemon::config::Config;
use cvmtune_telemetry::sample::{Format, Tracer};
use rustix::time::{ClockId, clock_gettime};

use crate::common::table::{Figure, Target};

const EVENTS_PER_SECOND: f64 = 200_000.0;
const SENDERS: usize = 2;
const LENGTH: Duration = Duration::from_secs(10);

fn format() -> Result<Format> {
    // The mount lives and dies with this command's own namespace.
    let script = r#"mount -t tracefs tracefs "$0" && cat "$0"/events/net/net_dev_queue/format"#;
    let mount_point = tempfile::tempdir()?;
    let mut command = Command::new("unshare");
    let output = command
        .args(["--mount", "sh", "-c", script])
        .arg(mount_point.path())
        .output()?;
    ensure!(
        output.status.success(),
        "it needs root, and a kernel with tracefs"
    );
    Format::parse(&String::from_utf8(output.stdout)?, "name", "len").map_err(anyhow::Error::msg)
}

fn send(start: Instant) -> Result<()> {
    let socket = UdpSocket::bind("127.0.0.1:0")?;
    socket.connect(socket.local_addr()?)?;
    let mut sent = 0.0;
    while start.elapsed() < LENGTH {
        while sent < start.elapsed().as_secs_f64() * EVENTS_PER_SECOND / SENDERS as f64
            && start.elapsed() < LENGTH
        {
            socket.send(&[0; 100])?;
            sent += 1.0;
        }
        std::thread::sleep(Duration::from_millis(1));
    }
    Ok(())
}

pub fn figure() -> Result<Figure> {
    let ring_bytes = Config::default().kernel_options().ring_bytes;
    let mut tracer =
        Tracer::on_every_cpu(format()?, ring_bytes).map_err(|why| anyhow!(why.cause))?;
    let own_cpu = || Duration::try_from(clock_gettime(ClockId::ThreadCPUTime));
    let (start, cpu_before) = (Instant::now(), own_cpu()?);
    let senders: Vec<_> = (0..SENDERS)
        .map(|_| std::thread::spawn(move || send(start)))
        .collect();
    while start.elapsed() < LENGTH {
        // As often as the helper wakes under traffic.
        tracer.wait_and_drain(Duration::from_millis(20));
    }
    let bounces = tracer.read().map_err(|why| anyhow!(why.cause))?;
    let share = (own_cpu()? - cpu_before).div_duration_f64(start.elapsed());
    for sender in senders {
        sender.join().map_err(|_| anyhow!("a sender panicked"))??;
    }
    let events: u64 = bounces.devices.values().map(|device| device.mappings).sum();
    let rate = events as f64 / LENGTH.as_secs_f64();
    ensure!(
        rate > 0.95 * EVENTS_PER_SECOND && bounces.lost_events * 100 < events,
        "{rate:.0} events a second were sent, and {} lost",
        bounces.lost_events
    );
    Ok(Figure {
        name: format!(
            "The reader at {} events a second, {} lost",
            events / LENGTH.as_secs(),
            bounces.lost_events
        ),
        unit: "% of a core",
        ours: share * 100.0,
        peer: None,
        target: Target::AtMost(5.0),
    })
}
