//! Keeps track of the children that talk to the clusters, and takes each result back to its cluster.

use anyhow::Result;
use cvmtune_files::config::ClusterName;
use tokio::task::JoinSet;

use super::state::{Cluster, DaemonState};

type Finished<T> = (ClusterName, Result<T>);

/// The running jobs of one kind.
pub struct Jobs<T> {
    running: JoinSet<Finished<T>>,
    /// The next search for a due job begins after this cluster, so that none can starve the others.
    started_last: Option<ClusterName>,
}

impl<T: Send + 'static> Jobs<T> {
    pub fn new() -> Self {
        Self {
            running: JoinSet::new(),
            started_last: None,
        }
    }

    pub fn is_empty(&self) -> bool {
        self.running.is_empty()
    }

    /// Starts the due jobs of at most `most` clusters.
    pub fn start<R, F>(
        &mut self,
        state: &mut DaemonState,
        most: usize,
        due: impl Fn(&mut Cluster) -> Option<R>,
        run: fn(R) -> F,
    ) where
        F: Future<Output = Result<T>> + Send + 'static,
    {
        let mut clusters = Vec::from_iter(&mut state.clusters);
        clusters.sort_by_key(|(name, _)| Some(*name) <= self.started_last.as_ref());
        let requests = (clusters.into_iter())
            .filter_map(|(name, cluster)| Some((name.clone(), due(cluster)?)));
        for (name, request) in requests.take(most) {
            self.started_last = Some(name.clone());
            let job = run(request);
            self.running.spawn(async { (name, job.await) });
        }
    }

    pub async fn next(&mut self) -> Option<Finished<T>> {
        self.running.join_next().await?.ok()
    }
}

/// A reload may have removed the cluster meanwhile.
pub fn deliver<T>(
    state: &mut DaemonState,
    (name, result): Finished<T>,
    take: fn(&mut Cluster, Result<T>),
) {
    if let Some(cluster) = state.clusters.get_mut(&name) {
        take(cluster, result);
    }
}
