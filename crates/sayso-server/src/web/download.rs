//! Streams an export to a browser.

use std::{io, sync::Arc, time::Duration};

use futures_util::stream;
use http::{HeaderValue, Response, header};
use http_body_util::{BodyExt, Either, StreamBody};
use hyper::body::{Bytes, Frame};
use sayso_inspector::Inspector;
use sayso_mcp::door::http::body::Body;
use tokio::{
    runtime::Handle,
    sync::{OwnedSemaphorePermit, mpsc},
};

/// It holds a snapshot open, which keeps the store's journal from shrinking.
const PATIENCE: Duration = Duration::from_secs(30);

struct Pipe(mpsc::Sender<Bytes>, Handle);

impl io::Write for Pipe {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let sent = self.1.block_on(self.0.send_timeout(Bytes::copy_from_slice(bytes), PATIENCE));
        sent.map(|()| bytes.len()).map_err(|_| io::ErrorKind::BrokenPipe.into())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// One that is cut short lacks its checkpoint, and so does not verify.
pub fn export(inspector: Arc<Inspector>, place: OwnedSemaphorePermit) -> Response<Body> {
    let (sender, mut pieces) = mpsc::channel(2);
    tokio::task::spawn_blocking(move || {
        if let Err(error) = inspector.export(Pipe(sender, Handle::current())) {
            log::error!("an export was cut short: {error}");
        }
        drop(place);
    });
    let frames = stream::poll_fn(move |context| {
        pieces.poll_recv(context).map(|it| it.map(|bytes| Ok(Frame::data(bytes))))
    });
    let mut response = Response::new(Either::Right(StreamBody::new(frames).boxed_unsync()));
    response.headers_mut().extend([
        (header::CONTENT_TYPE, HeaderValue::from_static("application/jsonl")),
        (header::CONTENT_DISPOSITION, HeaderValue::from_static("attachment; filename=\"evidence.jsonl\"")),
    ]);
    response
}
