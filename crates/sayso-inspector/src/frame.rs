//! What is around every page.

use maud::{Markup, html};
use sayso_core::ledger::{Result, halts};

use crate::{
    Scene, Visit,
    html::{Basis, Observed, code, text},
    pages::{Content, inbox},
};

const SECTIONS: [(&str, &str, &[&str]); 4] = [
    ("Activity", "/", &["", "actions"]),
    ("Inbox", "/inbox", &["inbox"]),
    ("Runs", "/runs", &["runs", "run"]),
    ("Evidence", "/evidence", &["evidence"]),
];

/// With no `scene`, the store could not be read.
pub(crate) fn around(visit: &Visit, scene: Option<&Scene<'_>>, content: Content) -> Result<String> {
    let section = visit.path.split('/').nth(1).unwrap_or_default();
    let open = scene.map(inbox::count).transpose()?.flatten();
    let halts = scene.map(|scene| halts::list(scene.tables)).transpose()?.unwrap_or_default();
    let page = html! {
        div #page data-title=(content.title) {
            header.top {
                (brand())
                nav aria-label="Sections" {
                    @for (name, path, own) in SECTIONS {
                        a href=(path) aria-current=[own.contains(&section).then_some("page")] {
                            (name)
                            @if let Some(open) = open.as_ref().filter(|_| name == "Inbox") { " " span.count { (open) } }
                        }
                    }
                }
                div.who {
                    button #live type="button" aria-pressed="true" { "Live" }
                    span.name { (text(&visit.name)) span.quiet { @if visit.approver.is_some() { " · approver" } @else { " · viewer" } } }
                    form method="post" action="/sign-out" { button.link { "Sign out" } }
                }
            }
            main #main tabindex="-1" {
                @for halt in halts {
                    p.notice.bad {
                        strong { "Halted: " }
                        @let parts = [("to", halt.scope.tool), ("by", halt.scope.caller), ("in the run", halt.scope.run)];
                        "every call" @for (what, name) in parts { @if let Some(name) = name { " " (what) " " (code(&name)) } } ". "
                        @if let Some(note) = halt.note { (text(&note)) " " } (Observed)
                    }
                }
                @for server in visit.applied.observed() {
                    p.notice.wary { strong { "Observe mode: " } "policy is not enforced on " (code(server)) ". " (Observed) }
                }
                (content.body)
            }
            footer { @for basis in Basis::ALL { span { (basis) " " (basis.words().1) } } }
        }
    };
    Ok(page.into_string())
}

fn brand() -> Markup {
    html! { span.brand { img src="/icon.svg" alt="" width="20" height="20"; "sayso" } }
}

pub fn sign_in_page() -> String {
    let page = html! {
        div #page data-title="Sign in" {
            main #main .sign-in tabindex="-1" {
                (brand())
                h1 { "Sign in" }
                form method="post" action="/sign-in" {
                    label for="token" { "An approver’s or a viewer’s token" }
                    input #token name="token" type="password" required autofocus autocomplete="current-password" spellcheck="false";
                    button.primary { "Sign in" }
                }
                p.quiet { "The agent can reach this address too, so it always takes a token. To make one:" }
                pre { "sayso key add --viewer NAME\nsayso key add --approver NAME" }
            }
        }
    };
    page.into_string()
}
