//! Retries a request to the history service while its index catches up with the chain.

use clap::Args;
use selvage_client::rest;
use selvage_config::Interval;
use selvage_import::RetryPolicy;

use crate::client::print::Notices;

#[derive(Args)]
pub(super) struct PatienceArgs {
    /// How long to keep retrying while the server's index is catching up
    #[arg(long, value_name = "TIME", default_value = "30s")]
    patience: Interval,
}

impl PatienceArgs {
    /// Makes `call`, and repeats it if the server says to try again. A server that cannot be reached
    /// at the first attempt is an error at once, because its URL is probably wrong.
    pub(super) async fn retry<T>(
        &self,
        mut call: impl AsyncFnMut() -> Result<T, rest::Error>,
    ) -> Result<T, rest::Error> {
        match call().await {
            Err(error @ rest::Error::Refused(_))
                if error.is_transient() && !self.patience.0.is_zero() =>
            {
                let notices = Notices::new();
                let notify = |notice| notices.notify(notice);
                RetryPolicy { timeout: self.patience.0, notify: &notify }.retry(call).await
            }
            answer => answer,
        }
    }
}
