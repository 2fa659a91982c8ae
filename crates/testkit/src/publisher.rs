use std::sync::mpsc::{self, RecvTimeoutError, Sender};
use std::thread::JoinHandle;
use std::time::Duration;

use cvmtune_segment::{Contents, Writer};

use crate::{Cluster, PATIENCE, wait_for};

/// Stands in for the daemon: it keeps a cluster's segment live until it is dropped.
#[derive(Debug)]
pub struct Publisher(Option<(Sender<()>, JoinHandle<()>)>);

impl Publisher {
    /// Starts publishing, and waits until the extension, which must be created, reports `live`.
    pub fn start(cluster: &Cluster, contents: Contents) -> Self {
        let mut writer = Writer::lock(&cluster.segment()).unwrap();
        let (stop, stopped) = mpsc::channel();
        let thread = std::thread::spawn(move || {
            loop {
                writer.publish(&contents).unwrap();
                if stopped.recv_timeout(Duration::from_secs(1)) != Err(RecvTimeoutError::Timeout) {
                    return;
                }
            }
        });
        let publisher = Self(Some((stop, thread)));
        let mut session = cluster.connect();
        wait_for("live", PATIENCE, || {
            let live = "SELECT FROM cvmtune.status WHERE state = 'live'";
            session.query_opt(live, &[]).unwrap()
        });
        publisher
    }
}

impl Drop for Publisher {
    fn drop(&mut self) {
        if let Some((stop, thread)) = self.0.take() {
            drop(stop);
            let _ = thread.join();
        }
    }
}
