//! Measures how long it takes to wake a thread on another vCPU.
//!
//! An idle vCPU halts, which hands its core back to the host. A wake-up then takes an interrupt,
//! the host's scheduler and a way back into the guest, and a confidential VM pays more for each.
//! Two threads exchange a byte over a socket, as a client and its backend do. In every other turn
//! they poll for it and do not sleep, so no vCPU halts. That shows what halt polling could save.

use std::io::{self, ErrorKind, Read, Write};
use std::os::unix::net::UnixStream;
use std::thread;
use std::time::{Duration, Instant};

use rustix::time::{ClockId, clock_gettime};

use super::pin;
use super::timer::median;

const TURN: Duration = Duration::from_millis(20);
const LIMIT: Duration = Duration::from_millis(500);
const FEWEST_TURNS: usize = 3;
/// If the two sides, while they poll, get fewer cores than this, other work is using the vCPUs.
const LEAST_CORES: f64 = 1.5;

#[derive(Clone, Copy, PartialEq)]
enum Waiting {
    Asleep,
    Polling,
}

pub struct Wakeups {
    pub halted_ns: f64,
    pub awake_ns: f64,
}

/// Returns the times, or the reason that there are none.
pub fn measure(cpus: Option<[usize; 2]>) -> Result<Wakeups, String> {
    let cpus = cpus.ok_or("this process may use only one CPU")?;
    let (mut halted, mut awake) = (Vec::new(), Vec::new());
    let started = Instant::now();
    while started.elapsed() < LIMIT {
        let turns =
            || -> io::Result<_> { Ok((exchange_ns(cpus, Waiting::Asleep)?, polling_ns(cpus)?)) };
        let (halted_ns, awake_ns) =
            turns().map_err(|error| format!("cannot run threads on two CPUs: {error}"))?;
        if let Some(awake_ns) = awake_ns {
            halted.push(halted_ns);
            awake.push(awake_ns);
        }
    }
    if awake.len() < FEWEST_TURNS {
        return Err("other work or a quota took the vCPUs".into());
    }
    Ok(Wakeups {
        halted_ns: median(&mut halted),
        awake_ns: median(&mut awake),
    })
}

/// Returns one turn's mean, since a client's throughput suffers from the slow wake-ups too.
fn exchange_ns([own_cpu, other_cpu]: [usize; 2], waiting: Waiting) -> io::Result<f64> {
    let (mut asking, mut answering) = UnixStream::pair()?;
    for socket in [&asking, &answering] {
        socket.set_nonblocking(waiting == Waiting::Polling)?;
    }
    let _pinned = pin::to_cpu(own_cpu)?;
    // The closure owns both sockets, so that either side's end also ends the other.
    thread::scope(move |scope| {
        thread::Builder::new().spawn_scoped(scope, move || -> io::Result<()> {
            let _pinned = pin::to_cpu(other_cpu)?;
            loop {
                receive(&mut answering)?;
                answering.write_all(&[0])?;
            }
        })?;
        let mut exchange = || {
            asking.write_all(&[0])?;
            receive(&mut asking)
        };
        // The first exchange waits for the thread to start.
        exchange()?;
        let (started, mut wakeups) = (Instant::now(), 0);
        while wakeups == 0 || started.elapsed() < TURN {
            exchange()?;
            wakeups += 2;
        }
        Ok((started.elapsed() / wakeups).as_nanos() as f64)
    })
}

fn receive(socket: &mut UnixStream) -> io::Result<()> {
    loop {
        match socket.read_exact(&mut [0]) {
            Err(error) if error.kind() == ErrorKind::WouldBlock => {}
            received => return received,
        }
    }
}

/// Returns `None` if other work took much of the two vCPUs meanwhile.
fn polling_ns(cpus: [usize; 2]) -> io::Result<Option<f64>> {
    let cpu_time =
        || Duration::try_from(clock_gettime(ClockId::ProcessCPUTime)).unwrap_or_default();
    let (started, cpu_before) = (Instant::now(), cpu_time());
    let ns = exchange_ns(cpus, Waiting::Polling)?;
    let cpu = cpu_time().saturating_sub(cpu_before);
    Ok((cpu >= started.elapsed().mul_f64(LEAST_CORES)).then_some(ns))
}

#[cfg(test)]
mod tests {
    #[test]
    fn one_cpu_gives_a_reason_and_no_time() {
        let why = super::measure(None).err().unwrap();
        assert!(why.contains("only one CPU"), "{why}");
    }
}
