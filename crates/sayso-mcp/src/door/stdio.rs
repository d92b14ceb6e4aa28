//! The gateway on this process's own stdin and stdout.

use std::{
    io,
    os::fd::{AsFd, OwnedFd},
    sync::Arc,
    time::Duration,
};

use rustix::{
    event::{PollFd, PollFlags, Timespec, poll},
    fs::FileType,
};
use sayso_core::{Caller, json};
use tokio::{
    io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt},
    net::{UnixStream, unix::pipe},
    sync::{Semaphore, mpsc},
    time::{sleep, timeout},
};
use tokio_util::sync::CancellationToken;

use crate::{
    Gateway,
    gateway::{MAX_UNREAD, Out, Session, Sink},
    wire::{
        framing::{Bounded, Frame},
        incoming::Incoming,
    },
};

/// Past this many requests under way, the client is not read until one ends.
const MAX_IN_FLIGHT: usize = 1024;
/// How long the calls under way may take once the client has closed its end, or sent a signal.
const AFTER_EOF: Duration = Duration::from_secs(30);
const AFTER_SIGNAL: Duration = Duration::from_millis(500);

/// Serves one client until it closes stdin or `stop` is cancelled, then shuts the gateway down.
pub async fn serve(
    gateway: Arc<Gateway>,
    caller: Caller,
    only: Option<&str>,
    stop: CancellationToken,
) -> io::Result<()> {
    let session = Session::open(caller, only.map(Arc::from), true);
    let (sink, outbox) = mpsc::channel(MAX_UNREAD);
    let writer = tokio::spawn(write(stdout()?, outbox));
    let read = stop.run_until_cancelled(read(stdin()?, &gateway, &session, sink)).await;
    let signalled = stop.clone();
    session.hang_up(move || signalled.is_cancelled() || stdout_is_closed());
    gateway
        .shut_down(async {
            let _ = timeout(AFTER_EOF, stop.cancelled()).await;
            sleep(AFTER_SIGNAL).await;
        })
        .await;
    let _ = timeout(Duration::from_secs(if stop.is_cancelled() { 1 } else { 30 }), writer).await;
    read.unwrap_or(Ok(()))
}

async fn read(
    mut input: impl AsyncRead + Unpin,
    gateway: &Arc<Gateway>,
    session: &Arc<Session>,
    sink: Sink,
) -> io::Result<()> {
    let (mut lines, mut buffer) = (Bounded::new(json::MAX_BYTES + "\r".len()), vec![0; 64 << 10]);
    let (places, mut listening) = (Arc::new(Semaphore::new(MAX_IN_FLIGHT)), false);
    loop {
        let read = input.read(&mut buffer).await?;
        // A last line counts even without its line break.
        let mut piece = if read == 0 { b"\n" } else { &buffer[..read] };
        while let Some(line) = lines.next_line(&mut piece) {
            if matches!(&line, Frame::Whole(bytes) if bytes.trim_ascii().is_empty()) {
                continue;
            }
            let message = Incoming::parse(line);
            if matches!(&message, Incoming::Notification { method, .. } if method == "notifications/initialized")
                && !listening
            {
                listening = true;
                tokio::spawn(gateway.clone().listen(session.clone(), sink.clone()));
            }
            let is_answered = matches!(message, Incoming::Request(_) | Incoming::Rejected(_));
            let place = if is_answered { places.clone().acquire_owned().await.ok() } else { None };
            gateway.receive(session, message, sink.clone(), place);
        }
        if read == 0 {
            return Ok(());
        }
    }
}

async fn write(mut output: impl AsyncWrite + Unpin, mut outbox: mpsc::Receiver<Out>) -> io::Result<()> {
    while let Some(Out { json: mut lines, .. }) = outbox.recv().await {
        lines.push('\n');
        while lines.len() < 64 << 10
            && let Ok(next) = outbox.try_recv()
        {
            lines.extend([&next.json, "\n"]);
        }
        output.write_all(lines.as_bytes()).await?;
        output.flush().await?;
    }
    Ok(())
}

/// A client that only closed its own end may still be reading.
fn stdout_is_closed() -> bool {
    let stdout = io::stdout();
    let mut watched = [PollFd::new(&stdout, PollFlags::empty())];
    poll(&mut watched, Some(&Timespec::default())).is_ok()
        && watched[0].revents().intersects(PollFlags::ERR | PollFlags::HUP)
}

// tokio's own stdin and stdout hand every read and write to another thread, which costs a call more
// than the rest of the gateway does. Clients connect with pipes, or (Node) sockets, which need none.

fn stdin() -> io::Result<Box<dyn AsyncRead + Unpin + Send>> {
    Ok(match duplicate(io::stdin())? {
        (fd, FileType::Fifo) => Box::new(pipe::Receiver::from_owned_fd(fd)?),
        (fd, FileType::Socket) => Box::new(socket(fd)?),
        _ => Box::new(tokio::io::stdin()),
    })
}

fn stdout() -> io::Result<Box<dyn AsyncWrite + Unpin + Send>> {
    Ok(match duplicate(io::stdout())? {
        (fd, FileType::Fifo) => Box::new(pipe::Sender::from_owned_fd(fd)?),
        (fd, FileType::Socket) => Box::new(socket(fd)?),
        _ => Box::new(tokio::io::stdout()),
    })
}

fn duplicate(stream: impl AsFd) -> io::Result<(OwnedFd, FileType)> {
    Ok((stream.as_fd().try_clone_to_owned()?, FileType::from_raw_mode(rustix::fs::fstat(&stream)?.st_mode)))
}

fn socket(fd: OwnedFd) -> io::Result<UnixStream> {
    let socket = std::os::unix::net::UnixStream::from(fd);
    socket.set_nonblocking(true)?;
    UnixStream::from_std(socket)
}
