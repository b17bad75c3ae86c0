//! Whether a connection goes through a pooler such as `PgBouncer`.
//!
//! This must be known before anything is prepared: behind a pooler, a statement's name could
//! reach another client's statement. A pooler has to hand out cancel keys of its own, so the
//! process id in ours then differs from the backend's. tokio-postgres shows that id only by
//! sending a cancel request, so one is sent into memory.

use std::future::{Ready, ready};
use std::io;
use std::pin::Pin;
use std::task::{Context, Poll};

use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio_postgres::Client;
use tokio_postgres::tls::{ChannelBinding, TlsConnect, TlsStream};

pub(super) async fn is_behind_one(client: &Client, backend_pid: i32) -> bool {
    let mut sent = Vec::new();
    let is_sent =
        client.cancel_token().cancel_query_raw(Recorder(&mut sent), NoHandshake).await.is_ok();
    // The request ends with the process id and a secret, four bytes each.
    let is_direct =
        is_sent && sent.last_chunk::<8>().is_some_and(|key| key[..4] == backend_pid.to_be_bytes());
    !is_direct
}

/// Keeps what is written, and agrees to TLS.
struct Recorder<'a>(&'a mut Vec<u8>);

struct NoHandshake;

impl<'a> TlsConnect<Recorder<'a>> for NoHandshake {
    type Stream = Recorder<'a>;
    type Error = io::Error;
    type Future = Ready<io::Result<Recorder<'a>>>;

    fn connect(self, stream: Recorder<'a>) -> Self::Future {
        ready(Ok(stream))
    }
}

impl TlsStream for Recorder<'_> {
    fn channel_binding(&self) -> ChannelBinding {
        ChannelBinding::none()
    }
}

impl AsyncRead for Recorder<'_> {
    fn poll_read(
        self: Pin<&mut Self>,
        context: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        Pin::new(&mut b"S".as_slice()).poll_read(context, buffer)
    }
}

impl AsyncWrite for Recorder<'_> {
    fn poll_write(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut *self.0).poll_write(context, bytes)
    }

    fn poll_flush(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }
}
