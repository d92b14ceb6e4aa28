//! What a hook prints, in each host's own format.

use serde_json::{Value, json};

use super::{Host, payload::Event};

pub enum Answer {
    /// The host goes on as it would have, with its own prompts.
    NoObjection,
    /// It is not to ask its user.
    Allow,
    /// Only Claude Code enforces this in every mode.
    Ask(String),
    Deny(String),
    /// For the user, after a tool.
    Note(String),
}

impl Answer {
    /// None to print nothing.
    pub fn for_host(&self, host: Host, event: Event) -> Option<Value> {
        let decision = |verdict: &str, why: &str| json!({ "hookSpecificOutput": { "hookEventName": "PreToolUse", "permissionDecision": verdict, "permissionDecisionReason": why } });
        Some(match (self, host, event) {
            // The tool has run, and a denial would only take its result away.
            (
                Self::Deny(text) | Self::Note(text),
                Host::Claude | Host::Codex | Host::Gemini,
                Event::After,
            ) => json!({ "systemMessage": text }),
            (_, Host::Cursor, Event::After | Event::Other) => json!({}),
            (Self::Deny(why), Host::Cursor, Event::Prompt) => {
                json!({ "continue": false, "user_message": why })
            }
            (_, Host::Cursor, Event::Prompt) => json!({ "continue": true }),
            (Self::Deny(why), _, Event::Prompt) => json!({ "decision": "block", "reason": why }),
            (Self::Allow, Host::Claude, _) => decision("allow", "sayso's policy allows it."),
            (Self::Ask(why), Host::Claude, _) => decision("ask", why),
            (Self::Deny(why) | Self::Ask(why), Host::Claude | Host::Codex, _) => decision("deny", why),
            (Self::Deny(why) | Self::Ask(why), Host::Gemini, _) => {
                json!({ "decision": "deny", "reason": why })
            }
            (Self::Deny(why) | Self::Ask(why), Host::Cursor, _) => {
                json!({ "permission": "deny", "user_message": why, "agent_message": why })
            }
            (_, Host::Cursor, _) => json!({ "permission": "allow" }),
            (_, Host::Gemini, _) => json!({}),
            (_, Host::Claude | Host::Codex, _) => return None,
        })
    }
}

/// Why a hook's answer stops a tool, if it does.
pub fn objection(answer: &Value) -> Option<&str> {
    let inner = &answer["hookSpecificOutput"];
    let forms = [
        (inner, "permissionDecision", "permissionDecisionReason"),
        (answer, "decision", "reason"),
        (answer, "permission", "user_message"),
    ];
    forms
        .iter()
        .find(|(it, verdict, _)| it[verdict] == "deny" || it[verdict] == "ask")
        .and_then(|(it, _, why)| it[why].as_str())
}
