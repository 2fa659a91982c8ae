//! The real ring reader. `net:net_dev_queue` stands in for the bounce tracepoint: it too has a
//! device's name and a size, and datagrams to the test's own socket fire it.

use std::net::UdpSocket;
use std::process::Command;

use super::*;
use crate::sample::DeviceBounces;

/// The size of the Ethernet, IP and UDP headers together.
const HEADER_BYTES: u64 = 42;

fn open(test_name: &str, scope: PerfTarget, ring_bytes: u64) -> Option<Tracer> {
    // The mount lives and dies with this command's own namespace.
    let script = "mount -t tracefs tracefs \"$0\" && cat \"$0\"/events/net/net_dev_queue/format";
    let mount_point = tempfile::tempdir().unwrap();
    let mut command = Command::new("unshare");
    command
        .args(["--mount", "sh", "-c", script])
        .arg(mount_point.path());
    let Some(output) = command
        .output()
        .ok()
        .filter(|output| output.status.success())
    else {
        cvmtune_testkit::skip(test_name, "it needs root and a kernel with tracefs");
        return None;
    };
    let format = Format::parse(&String::from_utf8(output.stdout).unwrap(), "name", "len").unwrap();
    Some(Tracer::open(Path::new("/"), format, scope, ring_bytes).unwrap())
}

/// Returns the bytes that the tracepoint should see.
fn send(payloads: impl IntoIterator<Item = usize>) -> u64 {
    let socket = UdpSocket::bind("127.0.0.1:0").unwrap();
    socket.connect(socket.local_addr().unwrap()).unwrap();
    let zeros = vec![0; 60_000];
    let sent = payloads
        .into_iter()
        .map(|length| socket.send(&zeros[..length]).unwrap());
    sent.map(|length| length as u64 + HEADER_BYTES).sum()
}

fn total(bounces: &Bounces, field: fn(&DeviceBounces) -> u64) -> u64 {
    bounces.devices.values().map(field).sum()
}

/// Interrupts can put other programs' packets on this thread's account.
#[track_caller]
fn assert_near(found: u64, expected: u64) {
    let ratio = found as f64 / expected as f64;
    assert!(
        (0.99..1.05).contains(&ratio),
        "{found} is not near {expected}"
    );
}

#[test]
fn a_ring_with_room_loses_nothing_as_it_wraps() {
    let name = "a_ring_with_room_loses_nothing_as_it_wraps";
    let Some(mut tracer) = open(name, PerfTarget::OwnThread, 65_536) else {
        return;
    };
    let mut sent_bytes = 0;
    for _ in 0..20 {
        sent_bytes += send((0..250).map(|step| step * 200));
        tracer.wait_and_drain(Duration::ZERO);
    }
    let bounces = tracer.read().unwrap();
    assert_eq!(
        (bounces.lost_events, bounces.devices["lo"].estimated_bytes),
        (0, 0)
    );
    assert_near(bounces.devices["lo"].bytes, sent_bytes);
    assert_near(bounces.devices["lo"].mappings, 5000);
    assert_eq!(tracer.read().unwrap().lost_events, 0);
}

#[test]
fn a_full_ring_still_gives_the_bytes_whatever_it_kept() {
    let name = "a_full_ring_still_gives_the_bytes_whatever_it_kept";
    let Some(mut tracer) = open(name, PerfTarget::OwnThread, 1) else {
        return;
    };
    let mut random = fastrand::Rng::with_seed(1);
    // What the ring keeps is tiny and what it loses is large; then the other way round.
    for (kept, lost) in [(0..20, 0..60_000), (50_000..60_000, 0..1500)] {
        let sizes =
            (0..5000).map(|step| random.usize(if step < 200 { &kept } else { &lost }.clone()));
        let sent_bytes = send(sizes);
        let bounces = tracer.read().unwrap();
        assert!(bounces.lost_events > 4800, "{bounces:?}");
        assert_near(total(&bounces, |device| device.mappings), 5000);
        assert_near(total(&bounces, |device| device.bytes), sent_bytes);
        assert!(total(&bounces, |device| device.estimated_bytes) > sent_bytes / 2);
    }
    assert_eq!(tracer.read().unwrap().lost_events, 0);
}

#[test]
fn the_watermark_wakes_a_reader_of_all_cpus() {
    let name = "the_watermark_wakes_a_reader_of_all_cpus";
    let cpus = online_cpus(Path::new("/")).unwrap();
    let Some(mut tracer) = open(name, PerfTarget::Machine(&cpus), 8192) else {
        return;
    };
    assert!(!tracer.lost_a_cpu());
    let sent_bytes = send(std::iter::repeat_n(1000, 500 * cpus.len()));
    let start = std::time::Instant::now();
    tracer.wait_and_drain(Duration::from_secs(60));
    assert!(start.elapsed() < Duration::from_secs(60) && tracer.sampled_bytes() > 0);
    // Other programs' traffic counts too.
    let bounces = tracer.read().unwrap();
    assert!(total(&bounces, |device| device.bytes) > sent_bytes * 9 / 10);
    assert!(!tracer.lost_a_cpu());
}

#[test]
fn a_ring_is_a_bounded_power_of_two_of_pages() {
    assert_eq!(capacity_bytes(0), rustix::param::page_size());
    assert_eq!(capacity_bytes(300_000), 512 << 10);
    assert_eq!(capacity_bytes(u64::MAX), 64 << 20);
}
