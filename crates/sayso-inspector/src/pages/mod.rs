//! Sends each path to its page.

mod action;
mod activity;
mod calls;
mod evidence;
pub mod inbox;
mod run;
mod runs;

use maud::{Markup, html};
use sayso_core::ledger::{Result, StoreError};

use crate::{
    Scene,
    html::{message, meter, number},
};

/// A page that searches the log waits for the index if that is further behind than this.
const MAX_BEHIND: u64 = 50_000;

pub struct Content {
    pub status: u16,
    pub title: &'static str,
    pub body: Markup,
}

impl Content {
    fn of(title: &'static str, body: Markup) -> Self {
        Self { status: 200, title, body }
    }

    pub fn failure(status: u16, title: &'static str, why: &str) -> Self {
        let body = html! { div.empty { h1 { (title) } p.sentence { (message(why)) } p { a href="/" { "Go to the activity" } } } };
        Self { status, title, body }
    }
}

enum Fault {
    /// What is wrong with the address.
    Address(String),
    NotFound(&'static str),
    Store(StoreError),
}

type Made = std::result::Result<Content, Fault>;

impl From<StoreError> for Fault {
    fn from(error: StoreError) -> Self {
        Self::Store(error)
    }
}

impl From<String> for Fault {
    fn from(why: String) -> Self {
        Self::Address(why)
    }
}

pub fn route(scene: &Scene<'_>) -> Result<Content> {
    let (size, steps) = (scene.tables.size()?, Vec::from_iter(scene.visit.path.split('/').skip(1)));
    let id = |text: &str| text.parse().map_err(|_| Fault::NotFound(action::NONE));
    let made = match steps[..] {
        ["actions", action] => id(action).and_then(|id| action::page(scene, id)),
        ["inbox"] => inbox::page(scene),
        ["inbox", action] => id(action).and_then(|id| inbox::one(scene, id)),
        ["evidence"] => evidence::page(scene),
        _ if size.saturating_sub(scene.index.size) > MAX_BEHIND => Ok(reading(scene.index.size, size)),
        [""] => activity::page(scene),
        ["runs"] => runs::page(scene),
        ["run"] => run::page(scene),
        _ => Err(Fault::NotFound("There is no page at this address.")),
    };
    made.or_else(|fault| match fault {
        Fault::Address(why) => Ok(Content::failure(400, "This address is not right", &why)),
        Fault::NotFound(why) => Ok(Content::failure(404, "Not found", why)),
        Fault::Store(error) => Err(error),
    })
}

fn reading(read: u64, size: u64) -> Content {
    let body = html! {
        div.empty data-hurry {
            h1 { "Reading the log" }
            p { (number(read)) " of " (number(size)) " records. The inbox is ready meanwhile." }
            (meter(read as f64 / size as f64, "busy"))
        }
    };
    Content { status: 202, title: "Reading the log", body }
}
