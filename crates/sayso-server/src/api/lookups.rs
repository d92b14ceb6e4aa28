//! Facts from hosted tools. A proposal that needs one is answered with that read, and goes on when its host
//! sends the result. So the function runs where its host is waiting, and nothing has to call into the host.

use std::{collections::HashMap, pin::Pin, sync::Arc, time::Duration};

use http::StatusCode;
use parking_lot::Mutex;
use sayso_core::{
    Caller, Proposal,
    ledger::{Cause, Outcome},
    tool::remove_float_noise,
};
use sayso_mcp::HostRead;
use sayso_runtime::{Reply, StoreError};
use serde::Serialize;
use serde_json::{json, value::RawValue};
use tokio::sync::{mpsc, oneshot};
use tokio_util::task::AbortOnDropHandle;
use utoipa::ToSchema;

use super::{
    Call, Handled,
    actions::{ActionOrError, answer},
    hosted::{Ended, Report},
};
use crate::refused::{Refused, respond};

/// Longer than any fact's timeout, so that a slow host still learns of its denial.
const MEMORY: Duration = Duration::from_secs(300);
const MAX_PARKED: usize = 10_000;

type Replying = Pin<Box<dyn Future<Output = Result<Reply, StoreError>> + Send>>;

/// The proposals that wait for their host, by the id of the read.
#[derive(Clone, Default)]
pub struct Lookups(Arc<Mutex<HashMap<String, Parked>>>);

struct Parked {
    host: Arc<str>,
    answer: oneshot::Sender<Outcome>,
    rest: Underway,
    _forgetting: AbortOnDropHandle<()>,
}

struct Underway {
    reply: Replying,
    reads: mpsc::Receiver<HostRead>,
}

/// Run this hosted read, and send how it ended to `/v1/lookups/{id}`.
#[derive(Serialize, ToSchema)]
pub(super) struct Lookup<'a> {
    id: &'a str,
    tool: &'a str,
    #[schema(value_type = Object)]
    args: &'a RawValue,
}

pub(super) async fn start(call: &Call<'_>, caller: Caller, proposal: Proposal, hold: Duration) -> Handled {
    let gateway = call.gateway.clone();
    if !caller.is_host {
        return answer(&gateway.call(caller, proposal, hold, None).await?);
    }
    let (host, (ask, reads)) = (caller.name.clone(), mpsc::channel(1));
    go_on(call, host, Underway { reply: Box::pin(gateway.call(caller, proposal, hold, Some(ask))), reads })
        .await
}

async fn go_on(call: &Call<'_>, host: Arc<str>, Underway { mut reply, mut reads }: Underway) -> Handled {
    let read = loop {
        tokio::select! {
            biased;
            reply = &mut reply => return answer(&reply?),
            // With no room, the read is dropped, and the call is denied for want of its fact.
            Some(read) = reads.recv() => if call.lookups.0.lock().len() < MAX_PARKED { break read },
        }
    };
    // Its deadlines must keep running, for it may hold a place in the queue for a lock.
    let task = AbortOnDropHandle::new(tokio::spawn(reply));
    let reply = Box::pin(async { task.await.unwrap_or(Err(StoreError::Busy)) });
    let (id, lookups) = (hex::encode(call.runtime().store().ambient().random()), call.lookups.clone());
    let response =
        respond(StatusCode::PRECONDITION_REQUIRED, &Lookup { id: &id, tool: &read.tool, args: &read.args });
    let forgotten = id.clone();
    let forgetting = tokio::spawn(async move {
        tokio::time::sleep(MEMORY).await;
        lookups.0.lock().remove(&forgotten);
    });
    let (rest, _forgetting) = (Underway { reply, reads }, AbortOnDropHandle::new(forgetting));
    call.lookups.0.lock().insert(id, Parked { host, answer: read.answer, rest, _forgetting });
    Ok(response)
}

/// Give the result of a hosted read that a proposal needs as a fact
///
/// The answer is that proposal's. `failed`, or a null result, means that the target does not exist.
#[utoipa::path(
    post,
    path = "/v1/lookups/{id}",
    params(("id" = String, Path)),
    request_body = Report,
    responses(
        (status = 428, description = "It needs another read", body = Lookup),
        (status = "default", description = "As for `POST /v1/actions`", body = ActionOrError),
    ),
)]
pub(super) async fn report(mut call: Call<'_>, id: &str) -> Handled {
    let host = call.bearer.host(&call.head.headers)?.name;
    let outcome = match call.body().await? {
        Report { state: Ended::Succeeded, result: Some(mut result) } if !result.is_null() => {
            remove_float_noise(&mut result);
            Outcome::answered(&json!({ "structuredContent": result }))
        }
        Report { state: Ended::Succeeded | Ended::Failed, .. } => {
            Outcome::without_answer(Cause::ToolError, "")
        }
        report => report.outcome(),
    };
    let parked = {
        let mut all = call.lookups.0.lock();
        all.get(id).is_some_and(|parked| parked.host == host).then(|| all.remove(id)).flatten()
    };
    let gone = || Refused::not_found("no proposal of this host's waits here for that read; nothing ran");
    let Parked { answer, rest, .. } = parked.ok_or_else(gone)?;
    let _ = answer.send(outcome);
    go_on(&call, host, rest).await
}
