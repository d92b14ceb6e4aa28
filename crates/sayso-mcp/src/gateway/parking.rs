//! Asks a stateless client for input in the middle of a call.
//!
//! Such a client takes no requests. So its own request is answered with `input_required`, the call
//! waits here, and the client's next round becomes the same call's new turn. Nothing runs again.

use std::collections::HashMap;

use parking_lot::Mutex;
use sayso_core::{Caller, json::Object};
use serde_json::{Value, json};
use tokio::{sync::oneshot, time::timeout};

use super::{
    Gateway,
    turn::{INPUT_PATIENCE, Turn, no_answer},
};
use crate::wire::{
    Answer, code,
    incoming::{Rejection, Request},
};

const STATE_PREFIX: &str = "sayso-waiting-";
const MAX_PER_CALLER: usize = 100;
const INPUT: &str = "input";

/// By the `requestState` that was handed out.
#[derive(Default)]
pub(super) struct Parked(Mutex<HashMap<String, Waiting>>);

pub(super) struct Waiting {
    caller: Caller,
    resume: oneshot::Sender<(Turn, Request)>,
}

impl Parked {
    /// The call that this request continues. Each can be claimed once, by its own caller.
    pub fn claim(&self, turn: &Turn, request: &Request) -> Option<Waiting> {
        let state = own_state(request)?;
        let mut parked = self.0.lock();
        parked.get(state).filter(|waiting| waiting.caller == turn.session.caller)?;
        parked.remove(state)
    }
}

impl Waiting {
    pub fn resume(self, turn: Turn, request: Request) {
        let _ = self.resume.send((turn, request));
    }
}

/// A round for a call that is no longer waiting must not start that call afresh.
pub(super) fn check_not_stale(request: &Request) -> Result<(), Box<Rejection>> {
    let stale =
        || request.reject(code::INVALID_PARAMS, "this `requestState` has expired or was already used").into();
    own_state(request).map_or(Ok(()), |_| Err(stale()))
}

fn own_state(request: &Request) -> Option<&str> {
    request.param("requestState").as_str().filter(|state| state.starts_with(STATE_PREFIX))
}

impl Gateway {
    /// Makes a request of the client, in its own era, and waits. `own` is its call's params, whose
    /// `_meta` becomes that of the round that brings the answer.
    pub(super) async fn ask_client(
        &self,
        turn: &mut Turn,
        own: &mut Object,
        method: &str,
        params: Value,
    ) -> Answer {
        turn.check_can_answer(method)?;
        if turn.stateless {
            return self.park(turn, own, method, params).await;
        }
        tokio::select! {
            answer = turn.ask(method, &params) => answer,
            () = turn.cancelled() => Err(no_answer()),
        }
    }

    async fn park(&self, turn: &mut Turn, own: &mut Object, method: &str, params: Value) -> Answer {
        let asked = json!({ INPUT: { "method": method, "params": if params.is_null() { json!({}) } else { params } } });
        while !turn.is_cancelled() {
            if self
                .parked
                .0
                .lock()
                .values()
                .filter(|waiting| waiting.caller.name == turn.session.caller.name)
                .count()
                >= MAX_PER_CALLER
            {
                break;
            }
            let state = format!("{STATE_PREFIX}{}", hex::encode(self.runtime.store().ambient().random()));
            let (resume, resumed) = oneshot::channel();
            self.parked
                .0
                .lock()
                .insert(state.clone(), Waiting { caller: turn.session.caller.clone(), resume });
            let result =
                json!({ "resultType": "input_required", "inputRequests": asked, "requestState": state });
            turn.answer(Ok(result.to_string())).await;
            let round = self.closing.run_until_cancelled(timeout(INPUT_PATIENCE, resumed)).await;
            self.parked.0.lock().remove(&state);
            let Some(Ok(Ok((next, request)))) = round else {
                // Its request is answered and no other came, so nothing is left for the call to answer.
                turn.abandon();
                break;
            };
            *turn = next;
            // A round that lacks the answer is asked again.
            if let answer @ Value::Object(_) = &request.param("inputResponses")[INPUT] {
                own.insert("_meta".into(), request.param("_meta").clone());
                return Ok(answer.to_string());
            }
        }
        Err(no_answer())
    }
}
