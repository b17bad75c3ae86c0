//! Work that must not stop halfway.

use crate::error::{Code, Result};

/// Waits for `work`, which goes on to its end even if the waiting is dropped.
pub(crate) async fn detached<T: Send + 'static>(
    work: impl Future<Output = Result<T>> + Send + 'static,
) -> Result<T> {
    tokio::spawn(work).await.map_err(|cause| Code::InternalError.because(cause.to_string()))?
}
