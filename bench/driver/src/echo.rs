//! An MCP server that does next to nothing, and counts its calls. Over HTTP it is a model too.

use std::{
    cell::Cell,
    io::{self, Write},
    sync::atomic::{AtomicU64, Ordering},
};

use bytes::Bytes;
use http_body_util::{BodyExt, Full};
use hyper::{
    Method, Request, Response, StatusCode, body::Incoming, server::conn::http1, service::service_fn,
};
use hyper_util::rt::TokioIo;
use serde::Deserialize;
use serde_json::{Value, json, value::RawValue};

use crate::{Result, listings};

pub const TOOLS: usize = 100;
/// In every result, so that a refusal is never timed as a call.
pub const MARK: &str = "echoed";

const COMPLETION: &str = r#"{"id":"echoed","choices":[{"message":{"role":"assistant","content":"{\"ok\":true}"}}],"usage":{"prompt_tokens":20,"completion_tokens":5}}"#;

static CALLS: AtomicU64 = AtomicU64::new(0);

#[derive(Deserialize)]
struct Message<'a> {
    #[serde(borrow)]
    id: Option<&'a RawValue>,
    method: &'a str,
    #[serde(borrow, default)]
    params: Params<'a>,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Params<'a> {
    #[serde(borrow)]
    arguments: Option<&'a RawValue>,
    protocol_version: Option<&'a str>,
}

fn answer(message: &[u8]) -> Result<Option<String>> {
    let Message { id: Some(id), method, params } = serde_json::from_slice(message)? else { return Ok(None) };
    let result = match method {
        "tools/call"
            if let Some(list) = params.arguments.filter(|it| it.get().starts_with(r#"{"order":"list""#)) =>
        {
            listing(&serde_json::from_str(list.get())?)
        }
        "tools/call" => {
            CALLS.fetch_add(1, Ordering::Relaxed);
            let arguments = params.arguments.map_or("{}", RawValue::get);
            format!(r#"{{"content":[{{"type":"text","text":"{MARK}"}}],"structuredContent":{arguments}}}"#)
        }
        "initialize" => {
            let info = json!({ "name": "echo", "version": "1" });
            json!({ "protocolVersion": params.protocol_version, "capabilities": { "tools": {} }, "serverInfo": info }).to_string()
        }
        "tools/list" => {
            let properties = json!({ "order": { "type": "string" }, "cents": { "type": "integer" }, "note": { "type": "string" } });
            let schema =
                json!({ "type": "object", "properties": properties, "required": ["order", "cents"] });
            let tools: Vec<_> =
                (0..TOOLS).map(|n| json!({ "name": format!("tool{n}"), "inputSchema": schema })).collect();
            json!({ "tools": if std::env::var_os("ONE_TOOL").is_some() { &tools[..1] } else { &tools[..] } })
                .to_string()
        }
        "count" => CALLS.load(Ordering::Relaxed).to_string(),
        _ => {
            return Ok(Some(format!(
                r#"{{"jsonrpc":"2.0","id":{id},"error":{{"code":-32601,"message":"no such method"}}}}"#
            )));
        }
    };
    Ok(Some(format!(r#"{{"jsonrpc":"2.0","id":{id},"result":{result}}}"#)))
}

/// The `note` names a form, and `cents` a page. Making a page takes long, so `prepare FORM` does only that.
fn listing(args: &Value) -> String {
    thread_local! {
        static PREPARED: Cell<Option<String>> = const { Cell::new(None) };
    }
    let (note, page) = (args["note"].as_str().unwrap_or_default(), args["cents"].as_u64().unwrap_or(0));
    match note.strip_prefix("prepare ") {
        Some(form) => {
            PREPARED.set(Some(listings::result(form, page)));
            r#"{"content":[]}"#.to_owned()
        }
        None => PREPARED.take().unwrap_or_else(|| listings::result(note, page)),
    }
}

pub fn serve_stdio() -> Result {
    for line in io::stdin().lines() {
        if let Some(answer) = answer(line?.as_bytes())? {
            io::stdout().write_all((answer + "\n").as_bytes())?;
        }
    }
    Ok(())
}

#[tokio::main(flavor = "current_thread")]
pub async fn serve_http(port: u16) -> Result {
    let listener = tokio::net::TcpListener::bind(("127.0.0.1", port)).await?;
    loop {
        let (stream, _) = listener.accept().await?;
        stream.set_nodelay(true)?;
        tokio::spawn(http1::Builder::new().serve_connection(TokioIo::new(stream), service_fn(respond)));
    }
}

async fn respond(request: Request<Incoming>) -> Result<Response<Full<Bytes>>> {
    let response = Response::builder().header("content-type", "application/json");
    if request.method() != Method::POST {
        return Ok(response.status(StatusCode::METHOD_NOT_ALLOWED).body(Full::default())?);
    }
    if request.uri().path().ends_with("/chat/completions") {
        request.into_body().collect().await?;
        return Ok(response.body(COMPLETION.into())?);
    }
    Ok(match answer(&request.into_body().collect().await?.to_bytes())? {
        Some(answer) => response.body(answer.into())?,
        None => response.status(StatusCode::ACCEPTED).body(Full::default())?,
    })
}
