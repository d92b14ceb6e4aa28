//! The log as a whole.

use maud::html;
use sayso_store::audit;

use super::{Content, Made};
use crate::{
    Scene,
    html::{Derived, Observed, badge, code, field, meter, missing, number, panel, source, text, time},
    verifying::Verification,
};

pub fn page(scene: &Scene<'_>) -> Made {
    let (key, size) = (&scene.inspector.key, scene.tables.size()?);
    let (signed, verification) =
        (audit::last_checkpoint(scene.tables, key)?, scene.inspector.verification.lock().clone());
    let checkpoint = html! { dl {
        (field("Records", Observed, number(size)))
        @if let Some(signed) = &signed {
            (field("Signature", Derived, match signed.open(key) {
                Ok(checkpoint) => html! { (badge("verified")) " It covers the first " (number(checkpoint.size)) "." },
                Err(error) => html! { (badge("broken")) " " (text(&error.to_string())) },
            }))
            (field("Checkpoint", Observed, html! {
                (source(&signed.to_string()))
                p.quiet { "Keep a copy elsewhere. Only that can show that newer records were cut off." }
            }))
        } @else { (missing("Checkpoint", "Nothing is signed yet.")) }
        (field("Public key", Observed, code(&key.to_string())))
    } };
    let checked = html! {
        dl {
            @match &verification {
                Verification::NotRun => (missing("Result", "It has not been run since this gateway started.")),
                Verification::Running(seq) => (field("Result", Derived, html! { div data-hurry { "Checking record " (number(seq)) "…" (meter(*seq as f64 / size as f64, "busy")) } })),
                Verification::Ended(at, found) => {
                    (field("Result", Derived, match found {
                        Ok(records) => html! { (badge("verified")) " None of the " (number(records)) " signed records was edited, removed, added or reordered." },
                        Err(why) => html! { (badge("broken")) " " (text(why)) },
                    }))
                    (field("As of", Observed, time(*at)))
                }
            }
        }
        form.acts method="post" action="/evidence/verify" {
            p.quiet { "This is sayso checking itself. For a check that does not trust this server, verify an export." }
            button disabled[matches!(verification, Verification::Running(_))] { "Verify the log" }
        }
    };
    let export = html! {
        div.body {
            p { "Every signed record, with its arguments readable. Anyone with the public key can check it:" }
            pre { "sayso verify evidence.jsonl --key sayso.pub" }
        }
        @if scene.is_viewer() {
            form.acts method="post" action="/evidence/export" data-download { button disabled[signed.is_none()] { "Download evidence.jsonl" } }
        } @else { p.aside { "It holds every caller’s arguments, so downloading it takes a viewer’s token." } }
    };
    let body = html! { div.narrow {
        h1 { "Evidence" }
        (panel("Checkpoint", None, checkpoint)) (panel("Verification", None, checked)) (panel("Export", None, export))
    } };
    Ok(Content::of("Evidence", body))
}
