//! Makes the reads that facts come from.

use std::sync::Arc;

use sayso_core::{
    Call, Offer, Span,
    facts::{Lookup, Source},
    ledger::{Cause, Outcome},
};
use serde_json::value::RawValue;
use tokio::{
    sync::{Mutex, mpsc, oneshot},
    time::timeout,
};

use super::{
    Gateway, catalog,
    forward::{START_PATIENCE, ending, request_for},
};
use crate::{
    upstream::{Event, LOOKUP, Outgoing},
    wire::{RpcError, code},
};

/// A fact that only the calling program can fetch, since the tool runs there.
pub struct HostRead {
    pub tool: String,
    pub args: Box<RawValue>,
    pub answer: oneshot::Sender<Outcome>,
}

/// A host makes one read at a time, and the time for each starts with its turn.
pub(super) type Host = Mutex<mpsc::Sender<HostRead>>;

impl Gateway {
    pub(super) async fn look_up(&self, caller: Arc<str>, host: Option<&Host>, lookup: &Lookup) -> Outcome {
        let patience = lookup.timeout();
        let silent =
            || Outcome::without_answer(Cause::Timeout, format!("it did not answer within {patience}"));
        match lookup.source() {
            Source::Get { url, headers } => {
                timeout(patience.duration(), Box::pin(self.web.get(url, headers)))
                    .await
                    .unwrap_or_else(|_| silent())
            }
            Source::Tool(call) if call.tool().is_hosted() => {
                Box::pin(ask_host(host, call, patience)).await.unwrap_or_else(silent)
            }
            Source::Tool(call) => self.read_for_fact(caller, call, lookup).await.unwrap_or_else(silent),
        }
    }

    /// None if it is not answered in time. That time starts once the server has started.
    async fn read_for_fact(&self, caller: Arc<str>, call: &Call, lookup: &Lookup) -> Option<Outcome> {
        let (tool, not_sent) = (call.tool(), |why| Some(Outcome::without_answer(Cause::NotSent, why)));
        let Some(server) = self.servers.get(tool.server()) else {
            return not_sent("its server is not running");
        };
        // A server that has restarted finds out only from a request, which it then certainly never saw.
        for is_last in [false, true] {
            let Some(live) = server.ready(START_PATIENCE).await else { break };
            if catalog::offer(&live, tool.own_name(), Some(tool)) != Offer::AsApplied {
                return not_sent("its server has changed the tool; run `sayso apply`");
            }
            let link = &live.connection.link;
            let mut exchange =
                link.request(Outgoing { peer: Some((caller.clone(), LOOKUP)), ..request_for(link, call) });
            let answered = async {
                loop {
                    match ending(exchange.next().await) {
                        Ok(outcome) => return outcome,
                        Err(Event::Request { id, .. }) => link.respond(
                            &id,
                            &Err(RpcError::new(code::METHOD_NOT_FOUND, "nobody is there to ask")),
                        ),
                        Err(_) => {}
                    }
                }
            };
            let Ok(outcome) = timeout(lookup.timeout().duration(), answered).await else {
                exchange.cancel(Cause::Timeout, "it was not answered in time");
                live.connection.check_alive();
                return None;
            };
            if is_last || outcome.cause != Cause::NotSent {
                return Some(outcome);
            }
        }
        not_sent("its server is not running")
    }
}

/// None if it is not answered in time.
async fn ask_host(host: Option<&Host>, call: &Call, patience: Span) -> Option<Outcome> {
    let not_sent = |why| Outcome::without_answer(Cause::NotSent, why);
    let Some(host) = host else {
        return Some(not_sent("its tool is hosted, and the call is not from a host"));
    };
    let (host, (answer, answered)) = (host.lock().await, oneshot::channel());
    let read = HostRead { tool: call.tool().name().to_owned(), args: call.args_json().to_owned(), answer };
    let asked = async {
        let _ = host.send(read).await;
        answered.await.unwrap_or_else(|_| not_sent("its host has gone"))
    };
    timeout(patience.duration(), asked).await.ok()
}
