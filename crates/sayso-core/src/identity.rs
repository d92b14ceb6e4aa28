//! Who is calling. Only a door makes a [`Caller`]; nothing that a model writes reaches one.

use std::sync::Arc;

use sayso_evidence::Hash;

use crate::grant::Grant;

/// The run that a caller's calls belong to unless a host program names another.
pub const STANDING_RUN: &str = "default";
const MAX_NAME: usize = 128;

crate::codes! {
    /// How a caller was identified.
    pub enum Source {
        /// Named by whoever started the process, who can open the store.
        Local = "local",
        /// Holds a token from `sayso key add`.
        Key = "key",
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Caller {
    pub name: Arc<str>,
    pub source: Source,
    pub run: Arc<str>,
    /// The digest of the token, so that each decision can check that it is not revoked.
    pub key: Option<Hash>,
    /// Whether it is the program that an agent runs in, which may name runs and run hosted tools.
    pub is_host: bool,
    /// What narrows its authority, beyond policy. Each decision checks that it has not ended.
    pub grant: Option<Arc<Grant>>,
}

impl Caller {
    /// A caller in its standing run, named by the program that embeds or starts sayso.
    pub fn local(name: &str) -> Self {
        Self {
            name: name.into(),
            source: Source::Local,
            run: STANDING_RUN.into(),
            key: None,
            is_host: true,
            grant: None,
        }
    }

    pub fn in_run(self, run: &str) -> Self {
        Self { run: run.into(), ..self }
    }

    /// Tells it from every caller that must not hear what it hears, which includes its siblings.
    pub fn audience(&self) -> Arc<str> {
        self.grant
            .as_ref()
            .map_or_else(|| self.name.clone(), |grant| format!("{}\n{}", self.name, grant.id).into())
    }
}

crate::codes! {
    /// How an approver was identified.
    pub enum ApproverSource {
        /// At a terminal, and able to open the store.
        Local = "local",
        Key = "key",
        /// Answered a form in a client that the config trusts to reach them.
        Form = "form",
    }
}

/// A person who approves, rejects, revokes or reconciles.
#[derive(Clone, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub struct Approver {
    pub name: String,
    pub source: ApproverSource,
    /// The digest of the token, so that a claim can check that it is not revoked.
    pub key: Option<Hash>,
}

impl Approver {
    /// The name of whoever is at a terminal and can open the store. No key can have it.
    pub const OWNER: &str = "owner";

    pub fn owner() -> Self {
        Self { name: Self::OWNER.into(), source: ApproverSource::Local, key: None }
    }

    pub(crate) fn is_owner(&self) -> bool {
        self.name == Self::OWNER && self.source != ApproverSource::Key
    }
}

/// Accepts the name of a caller, approver, role or run: short, and with nothing hidden in it.
pub fn check_name(name: &str) -> Result<String, String> {
    let shown = crate::text::visible(name);
    if name.is_empty() || name.len() > MAX_NAME || shown != name || name.trim() != name {
        let shown = crate::text::clip(&shown, 40);
        return Err(format!("`{shown}` cannot be a name; use 1 to {MAX_NAME} bytes of visible characters"));
    }
    Ok(name.to_owned())
}
