//! What a run tells whoever started it. None of it is a worker's own words, but for artifacts that passed the gate.

use sayso_core::{
    grant::Amounts,
    ledger::runs::{OpenCall, RunState, TaskState},
    router::{How, Who},
};
use serde::Serialize;
use serde_json::Value;

/// How one task stands.
#[derive(Clone, Debug, Serialize)]
pub struct Event {
    pub task: String,
    pub state: TaskState,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub who: Option<Who>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub how: Option<How>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reason: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub message: Option<String>,
    /// Those that it waits for.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub calls: Vec<OpenCall>,
    #[serde(skip_serializing_if = "Amounts::is_empty")]
    pub used: Amounts,
}

#[derive(Debug, Serialize)]
pub struct Report {
    pub run: String,
    pub caller: String,
    pub state: RunState,
    /// The last task to return an artifact, and that artifact.
    pub task: Option<String>,
    pub artifact: Option<Value>,
    pub tasks: usize,
    pub done: usize,
    pub skipped: usize,
    pub waiting: Vec<Event>,
    /// The tasks that failed or are blocked.
    pub failed: Vec<Event>,
    pub used: Amounts,
    /// Whether it was over before, so that nothing ran.
    pub was_over: bool,
}
