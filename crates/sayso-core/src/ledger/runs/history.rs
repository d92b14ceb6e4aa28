//! A run's state, as its records give it.

use std::collections::HashMap;

use sayso_evidence::Leaf;
use serde::{Deserialize, Serialize};

use super::{RunState, TaskState};
use crate::{
    GrantId,
    grant::Amounts,
    ledger::{Kind, Result, View, artifacts::Artifact, payload_of},
    router::Who,
};

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Attempt {
    pub grant: GrantId,
    pub number: u32,
    pub who: Who,
}

#[derive(Debug)]
pub struct Past {
    pub state: TaskState,
    pub reason: Option<String>,
    /// The last.
    pub attempt: Option<Attempt>,
    /// The `seq` of its artifact's record, and the artifact unless that is erased.
    pub artifact: Option<(u64, Option<Artifact>)>,
    pub used: Amounts,
}

#[derive(Debug)]
pub struct History {
    pub state: RunState,
    /// When it was last let go of.
    pub used: Amounts,
    /// Those that have a record.
    pub tasks: HashMap<String, Past>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Said {
    attempt: Option<Attempt>,
    artifact: Option<u64>,
    used: Option<Amounts>,
}

impl History {
    pub fn of(view: &dyn View, root: GrantId) -> Result<Self> {
        let (mut history, id) = (
            Self { state: RunState::Running, used: Amounts::new(), tasks: HashMap::new() },
            root.to_string(),
        );
        for record in view.about(root.seq())? {
            let leaf: Leaf = serde_json::from_str(&record.leaf)?;
            let (Ok(kind @ (Kind::Run | Kind::Task)), true) =
                (leaf.kind.parse(), leaf.id.as_ref() == Some(&id))
            else {
                continue;
            };
            let said = payload_of::<Said>(&leaf, &record.as_ref())?.unwrap_or_default();
            let state = leaf.state.unwrap_or_default();
            if let (Kind::Run, Ok(state)) = (kind, state.parse()) {
                (history.state, history.used) = (state, said.used.unwrap_or(history.used));
            } else if let (Some(task), Ok(state)) = (leaf.task, state.parse()) {
                let attempt = said.attempt.or(history.tasks.get(&task).and_then(|before| before.attempt));
                let artifact =
                    said.artifact.map(|seq| Artifact::at(view, seq).map(|it| (seq, it))).transpose()?;
                history.tasks.insert(
                    task,
                    Past {
                        state,
                        reason: leaf.reason,
                        attempt,
                        artifact,
                        used: said.used.unwrap_or_default(),
                    },
                );
            }
        }
        Ok(history)
    }
}
