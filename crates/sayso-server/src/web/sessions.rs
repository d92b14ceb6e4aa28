//! Who is signed in. A session takes two secrets: a cookie, which no script can read, and a proof, which only
//! this origin's script has. The cookie alone would not do, since a browser sends it to every port of the host.

use std::collections::HashMap;

use http::{HeaderMap, header};
use parking_lot::Mutex;
use sayso_core::{Span, Timestamp, ledger::keys::digest};
use sayso_evidence::Hash;
use sayso_runtime::Runtime;

pub const PROOF: &str = "sayso-proof";
const LIFETIME: Span = Span::seconds(12 * 3600);
/// Of one key. Signing in once more ends its oldest.
const MAX_SESSIONS: usize = 100;

struct Session {
    key: Hash,
    proof: Hash,
    /// For one download, which a browser makes with no header of ours.
    ticket: Option<Hash>,
    until: Timestamp,
}

pub struct Sessions {
    /// It has the log's name in it, so that two gateways on one host do not share it.
    cookie: String,
    by_cookie: Mutex<HashMap<Hash, Session>>,
}

impl Sessions {
    pub fn new(runtime: &Runtime) -> Self {
        let log = Hash::of(&[runtime.store().signer().public().name().as_bytes()]);
        Self { cookie: format!("sayso_{}", hex::encode(&log.0[..4])), by_cookie: Mutex::default() }
    }

    /// Returns the value of `Set-Cookie`, and the proof.
    pub fn open(&self, runtime: &Runtime, key: Hash, is_https: bool) -> (String, String) {
        let (mut all, now, cookie, proof) =
            (self.by_cookie.lock(), runtime.now(), secret(runtime), secret(runtime));
        let mut own = Vec::from_iter(all.values().filter(|it| it.key == key).map(|it| it.until));
        own.sort_unstable();
        let evicted = own.len().checked_sub(MAX_SESSIONS).map(|at| own[at]);
        all.retain(|_, it| now < it.until && (it.key != key || Some(it.until) > evicted));
        all.insert(
            digest(&cookie),
            Session { key, proof: digest(&proof), ticket: None, until: now + LIFETIME },
        );
        let (age, secure) = (LIFETIME.millis() / 1000, if is_https { "; Secure" } else { "" });
        (format!("{}={cookie}; Path=/; Max-Age={age}; HttpOnly; SameSite=Strict{secure}", self.cookie), proof)
    }

    /// The digest of the key that the request's session was opened with.
    pub fn key_of(&self, head: &HeaderMap, now: Timestamp) -> Option<Hash> {
        let proof = digest(head.get(PROOF)?.to_str().ok()?);
        self.with(head, now, |session| (session.proof == proof).then_some(session.key))
    }

    pub fn close(&self, head: &HeaderMap, now: Timestamp) {
        self.with(head, now, |session| Some(std::mem::take(&mut session.until)));
    }

    pub fn give_ticket(&self, runtime: &Runtime, head: &HeaderMap) -> String {
        let ticket = secret(runtime);
        self.with(head, runtime.now(), |session| Some(session.ticket.replace(digest(&ticket))));
        ticket
    }

    /// As [`key_of`](Self::key_of), with a ticket for the proof.
    pub fn redeem(&self, head: &HeaderMap, ticket: &str, now: Timestamp) -> Option<Hash> {
        self.with(head, now, |session| {
            session.ticket.take_if(|it| *it == digest(ticket)).map(|_| session.key)
        })
    }

    /// Another port can add a cookie of the same name, so each is tried.
    fn with<T>(
        &self,
        head: &HeaderMap,
        now: Timestamp,
        mut take: impl FnMut(&mut Session) -> Option<T>,
    ) -> Option<T> {
        let pairs = head
            .get_all(header::COOKIE)
            .iter()
            .filter_map(|it| it.to_str().ok())
            .flat_map(|it| it.split(';'));
        let mut own = pairs.filter_map(|pair| pair.trim().strip_prefix(&self.cookie)?.strip_prefix('='));
        own.find_map(|cookie| {
            take(self.by_cookie.lock().get_mut(&digest(cookie)).filter(|it| now < it.until)?)
        })
    }
}

fn secret(runtime: &Runtime) -> String {
    let ambient = runtime.store().ambient();
    hex::encode([ambient.random(), ambient.random()].as_flattened())
}
