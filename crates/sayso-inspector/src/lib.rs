//! The Inspector's pages. They are made here from the log, so the browser has nothing to work out.
//!
//! This crate is given a [`Reader`] and a public key, and does not link the runtime: it cannot write or sign.

mod following;
mod frame;
mod html;
mod index;
mod pages;
mod query;
mod verifying;

use std::{io, sync::Arc};

use parking_lot::Mutex;
use sayso_core::{
    Applied, Approver, Timestamp,
    ledger::{
        RecordedDecision, Result, applied,
        review::{self, Act},
    },
};
use sayso_evidence::PublicKey;
use sayso_store::{Reader, Tables, audit};

pub use self::frame::sign_in_page;
use self::{following::Follower, index::Index, query::Query, verifying::Verification};

/// By path: its media type, and its text.
pub const ASSETS: [(&str, &str, &str); 3] = [
    ("/inspector.css", "text/css; charset=utf-8", include_str!("../assets/inspector.css")),
    ("/inspector.js", "text/javascript; charset=utf-8", include_str!("../assets/inspector.js")),
    ("/icon.svg", "image/svg+xml", include_str!("../assets/icon.svg")),
];
/// What a browser gets at every page's address. It holds no data: its script asks for the page.
pub const SHELL: &str = include_str!("../assets/shell.html");
/// A page that shows how long is left, or the last hour, is made anew this often even if nothing is recorded.
const FRESH_MILLIS: i64 = 10_000;

pub type Opener = Box<dyn Fn() -> Result<Reader> + Send + Sync>;

/// All its methods block, and use connections of their own.
pub struct Inspector {
    open: Opener,
    key: PublicKey,
    follower: Mutex<Option<Follower>>,
    verification: Mutex<Verification>,
    /// The last version that an action's page needed and that is no longer in force.
    earlier: Mutex<Option<Arc<Applied>>>,
}

/// A signed-in person's request for a page.
pub struct Visit {
    pub path: String,
    pub query: String,
    pub name: String,
    /// None for a viewer.
    pub approver: Option<Approver>,
    pub applied: Arc<Applied>,
    pub now: Timestamp,
    /// The tag of the page that the browser has.
    pub seen: Option<String>,
}

pub struct Page {
    pub status: u16,
    pub html: String,
    pub tag: String,
}

/// What a page is made from.
struct Scene<'a> {
    inspector: &'a Inspector,
    tables: &'a dyn Tables,
    index: &'a Index,
    visit: &'a Visit,
    query: Query,
}

impl Inspector {
    /// Nothing is opened or read until a page is asked for.
    pub fn new(open: Opener, key: PublicKey) -> Arc<Self> {
        let (follower, verification, earlier) = Default::default();
        Arc::new(Self { open, key, follower, verification, earlier })
    }

    /// Whether the path is, or could be, a page's.
    pub fn has_page(path: &str) -> bool {
        matches!(path.split('/').nth(1), Some("" | "actions" | "inbox" | "runs" | "run" | "evidence"))
    }

    pub fn page(self: &Arc<Self>, visit: &Visit) -> Page {
        let made = self.with_index(|tables, index| {
            let parts = (tables.size()?, index.size, self.verification.lock().progress());
            let tag = format!("{parts:?} {}", visit.now.0 / FRESH_MILLIS);
            if visit.seen.as_ref() == Some(&tag) {
                return Ok(Page { status: 304, html: String::new(), tag });
            }
            let scene = Scene { inspector: self, tables, index, visit, query: Query::of(visit) };
            let content = pages::route(&scene)?;
            Ok(Page { status: content.status, html: frame::around(visit, Some(&scene), content)?, tag })
        });
        made.unwrap_or_else(|error| {
            let content = pages::Content::failure(503, "The evidence cannot be read", &error.to_string());
            Page {
                status: 503,
                html: frame::around(visit, None, content).unwrap_or_default(),
                tag: String::new(),
            }
        })
    }

    /// As `sayso export` writes it, up to the last signed checkpoint.
    pub fn export(&self, output: impl io::Write) -> Result<io::Result<u64>> {
        (self.open)()?.read(|tables| audit::export(tables, &self.key, None, output, &|_| ()))
    }
}

impl Scene<'_> {
    /// A viewer sees every call's arguments and facts. An approver sees those of the calls that they could act on.
    fn may_see(&self, decision: &RecordedDecision) -> Result<bool> {
        let Visit { approver, applied, now, .. } = self.visit;
        approver.as_ref().map_or(Ok(true), |it| review::concerns(self.tables, applied, it, decision, *now))
    }

    fn may(&self, act: Act, first: &RecordedDecision) -> Result<bool> {
        let Visit { approver, applied, now, .. } = self.visit;
        approver.as_ref().map_or(Ok(false), |it| review::may(self.tables, applied, it, act, first, *now))
    }

    fn is_viewer(&self) -> bool {
        self.visit.approver.is_none()
    }

    /// The rules as they were then, whatever has been applied since.
    fn applied_at(&self, version: u64) -> Result<Option<Arc<Applied>>> {
        let mut earlier = self.inspector.earlier.lock();
        if let Some(known) = earlier.iter().chain([&self.visit.applied]).find(|it| it.version() == version) {
            return Ok(Some(known.clone()));
        }
        let bundle = applied::recorded(self.tables, version)?;
        *earlier = bundle.and_then(|bundle| Applied::new(version, bundle).ok()).map(Arc::new);
        Ok(earlier.clone())
    }
}
