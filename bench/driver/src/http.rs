//! A load generator that writes HTTP by hand, so as to take little of the two cores for itself.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::TcpStream,
    task::JoinSet,
};

use crate::{
    Result,
    rig::{INITIALIZE, check_answer, proposal, tool_call},
};

const STATELESS_META: &str = r#","_meta":{"io.modelcontextprotocol/protocolVersion":"2026-07-28","io.modelcontextprotocol/clientCapabilities":{}}"#;

#[derive(Clone, Copy, PartialEq)]
pub enum Style {
    /// MCP 2025-11-25.
    Session,
    /// MCP 2026-07-28.
    Stateless,
    /// `POST /v1/actions`
    Api,
}

#[derive(Clone)]
pub struct Target {
    pub port: u16,
    pub token: String,
    pub style: Style,
}

/// One connection, with a session of its own if there are sessions.
pub struct Client {
    stream: TcpStream,
    style: Style,
    head: String,
    buffer: Vec<u8>,
}

impl Client {
    pub async fn connect(Target { port, token, style }: &Target) -> Result<Self> {
        let stream = TcpStream::connect(("127.0.0.1", *port)).await?;
        stream.set_nodelay(true)?;
        let head = format!(
            "HTTP/1.1\r\nhost: 127.0.0.1:{port}\r\nauthorization: Bearer {token}\r\n\
             content-type: application/json\r\naccept: application/json, text/event-stream\r\n"
        );
        let mut client = Self { stream, style: *style, head, buffer: Vec::with_capacity(1 << 16) };
        if *style == Style::Api {
            return Ok(client);
        }
        if *style == Style::Stateless {
            client.head +=
                "mcp-protocol-version: 2026-07-28\r\nmcp-method: tools/call\r\nmcp-name: tool0\r\n";
            return Ok(client);
        }
        client.post(INITIALIZE).await?;
        let session = header(&client.buffer, "mcp-session-id").map(|id| format!("mcp-session-id: {id}\r\n"));
        client.head += &format!("mcp-protocol-version: 2025-11-25\r\n{}", session.unwrap_or_default());
        client.post(r#"{"jsonrpc":"2.0","method":"notifications/initialized"}"#).await?;
        Ok(client)
    }

    pub async fn call(&mut self, note: &str) -> Result {
        if self.style == Style::Api {
            return check_answer(self.post_to("/v1/actions", &proposal("tool0", note)).await?);
        }
        let call = tool_call(note, if self.style == Style::Stateless { STATELESS_META } else { "" });
        check_answer(self.post(&call).await?)
    }

    pub async fn post(&mut self, body: &str) -> Result<&[u8]> {
        self.post_to("/mcp", body).await
    }

    /// Returns the response's body.
    pub async fn post_to(&mut self, path: &str, body: &str) -> Result<&[u8]> {
        self.send("POST", path, body).await
    }

    /// To be sent with every later request.
    pub fn add_header(&mut self, name: &str, value: &str) {
        self.head += &format!("{name}: {value}\r\n");
    }

    /// Of the last response.
    pub fn header(&self, name: &str) -> Result<&str> {
        Ok(header(&self.buffer, name).ok_or_else(|| format!("no {name}"))?)
    }

    pub async fn send(&mut self, method: &str, path: &str, body: &str) -> Result<&[u8]> {
        self.stream
            .write_all(
                format!("{method} {path} {}content-length: {}\r\n\r\n{body}", self.head, body.len())
                    .as_bytes(),
            )
            .await?;
        self.buffer.clear();
        loop {
            if self.stream.read_buf(&mut self.buffer).await? == 0 {
                return Err("the connection was closed".into());
            }
            if let Some(end) = memchr::memmem::find(&self.buffer, b"\r\n\r\n") {
                let length: usize =
                    header(&self.buffer[..end], "content-length").ok_or("no content-length")?.parse()?;
                if self.buffer.len() >= end + 4 + length {
                    return Ok(&self.buffer[end + 4..]);
                }
            }
        }
    }
}

fn header<'a>(head: &'a [u8], name: &str) -> Option<&'a str> {
    let mut fields = str::from_utf8(head).ok()?.lines().filter_map(|line| line.split_once(':'));
    fields.find(|(key, _)| key.eq_ignore_ascii_case(name)).map(|(_, value)| value.trim())
}

/// Keeps `in_flight` calls going for `time`. Returns how many were made, and in how many seconds.
pub async fn load(target: &Target, in_flight: usize, time: Duration) -> Result<(u64, f64)> {
    let mut clients = Vec::new();
    for _ in 0..in_flight {
        clients.push(Client::connect(target).await?);
    }
    let (start, mut tasks, note) = (Instant::now(), JoinSet::new(), Arc::<str>::from(crate::rig::NOTE));
    for mut client in clients {
        let note = note.clone();
        tasks.spawn(async move {
            let mut calls = 0;
            while start.elapsed() < time {
                client.call(&note).await?;
                calls += 1;
            }
            Result::Ok(calls)
        });
    }
    Ok((tasks.join_all().await.into_iter().sum::<Result<u64>>()?, start.elapsed().as_secs_f64()))
}
