//! A service's readiness flag, and its reporting through gRPC health.

use tokio::sync::watch;
use tonic_health::{ServingStatus, server::HealthReporter};

/// Whether a service is ready for work. The gRPC health service and `/readyz` report it.
#[derive(Clone, Debug, Default)]
pub struct Readiness(watch::Sender<bool>);

impl Readiness {
    /// Marks the service as ready or not ready.
    pub fn set(&self, ready: bool) {
        self.0.send_replace(ready);
    }

    /// Returns whether the service is ready now.
    pub fn get(&self) -> bool {
        *self.0.borrow()
    }

    /// Waits until the service is ready.
    pub async fn wait(&self) {
        // `self` holds the sender, so the channel cannot close.
        let _ = self.0.subscribe().wait_for(|ready| *ready).await;
    }

    /// Keeps the gRPC health service up to date. It never returns.
    pub(crate) async fn report(&self, reporter: HealthReporter) {
        let mut changes = self.0.subscribe();
        loop {
            let ready = *changes.borrow_and_update();
            let status = if ready { ServingStatus::Serving } else { ServingStatus::NotServing };
            reporter.set_service_status("", status).await;
            let _ = changes.changed().await;
        }
    }
}
