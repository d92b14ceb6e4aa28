//! The stdio transport, toward a server.

use std::{sync::Arc, time::Duration};

use sayso_core::ledger::Cause;
use tokio::{
    io::{AsyncRead, AsyncReadExt, AsyncWriteExt},
    process::ChildStdin,
    sync::mpsc,
    time::timeout,
};

use super::{
    link::{Link, OnNotice, Transport},
    process::Process,
};
use crate::wire::framing::{Bounded, Frame};

/// Lines that a server has yet to take. Past it, a request is refused as not sent.
const MAX_QUEUED: usize = 16_384;
const MAX_STDERR_LINE: usize = 4096;
const STOPPED: &str = "its server stopped";

/// Each line, with its id if it is a request.
pub struct Pipe(mpsc::Sender<(Option<u64>, String)>);

impl Pipe {
    pub fn send(&self, id: Option<u64>, mut message: String) -> bool {
        message.push('\n');
        self.0.try_send((id, message)).is_ok()
    }
}

/// The link to a process, and the work that serves it. That ends once the process is gone.
pub fn attach(
    name: String,
    mut process: Process,
    max_bytes: usize,
    on_notice: OnNotice,
) -> (Arc<Link>, impl Future<Output = ()>) {
    let (lines, queue) = mpsc::channel(MAX_QUEUED);
    let link = Link::new(Transport::Stdio(Pipe(lines)), max_bytes, on_notice);
    (link.clone(), async move {
        let child = &mut process.child;
        let (Some(stdin), Some(stdout), Some(stderr)) =
            (child.stdin.take(), child.stdout.take(), child.stderr.take())
        else {
            return link.close("it has no pipes");
        };
        let mut errors = tokio::spawn(read_lines(stderr, MAX_STDERR_LINE, move |line| {
            if let Frame::Whole(line) = line {
                log::info!(target: "server", "[{name}] {}", String::from_utf8_lossy(line.trim_ascii_end()));
            }
        }));
        let reader = link.clone();
        let mut output = tokio::spawn(read_lines(stdout, max_bytes, move |line| reader.receive(line, None)));
        tokio::select! {
            () = write_lines(&link, stdin, queue) => {}
            _ = &mut output => {}
            _ = child.wait() => {}
            _ = link.closed() => {}
        }
        // Its last answers and its last words may still be in the pipes, which a child of its own can hold open.
        let rest = async {
            for reading in [&mut output, &mut errors].into_iter().filter(|reading| !reading.is_finished()) {
                let _ = reading.await;
            }
            child.wait().await
        };
        link.close(&match timeout(Duration::from_millis(100), rest).await {
            Ok(Ok(status)) => format!("it ended ({status})"),
            _ => "it closed its pipes".to_owned(),
        });
        process.stop().await;
        link.lose_all(STOPPED);
        output.abort();
        errors.abort();
    })
}

async fn write_lines(link: &Link, mut stdin: ChildStdin, mut queue: mpsc::Receiver<(Option<u64>, String)>) {
    while let Some((id, line)) = queue.recv().await {
        // A request that was given up while it waited here must not run after all.
        if id.is_none_or(|id| link.mark_sent(id, true)) && stdin.write_all(line.as_bytes()).await.is_err() {
            link.close("it closed its input");
            // Part of a line is no message.
            if let Some(id) = id {
                link.lose(id, Cause::NotSent, STOPPED);
            }
            return;
        }
    }
}

async fn read_lines(mut pipe: impl AsyncRead + Unpin, limit: usize, mut take: impl FnMut(Frame)) {
    let (mut lines, mut buffer) = (Bounded::new(limit), vec![0; 64 << 10]);
    while let Ok(read @ 1..) = pipe.read(&mut buffer).await {
        let mut input = &buffer[..read];
        while let Some(line) = lines.next_line(&mut input) {
            take(line);
            tokio::task::coop::consume_budget().await;
        }
    }
    if !lines.is_empty() {
        take(lines.take());
    }
}
