//! The pipeline's `gather`: fetches a call's facts, and waits for its locks.

use std::{collections::HashMap, pin::pin, time::Duration};

use futures_util::future::join_all;
use parking_lot::Mutex;
use sayso_core::{
    Admission, Reason, Timestamp,
    facts::{Findings, Gathering, Lack, Lookup},
    ledger::{
        self, Outcome, Result,
        locks::{self, Look, Seen},
    },
};
use sayso_evidence::Hash;
use sayso_store::Durability;

use crate::{Executor, Runtime, membrane::Run, turnstile::Place};

/// A lock that another process holds is looked at this often. One of this process's wakes its waiters.
const POLL: Duration = Duration::from_millis(3);
/// The time of so many fetches does not count as waiting. More mean that it keeps losing its lock.
const OWN_FETCHES: usize = 3;
const MAX_CACHED: usize = 1024;
const MAX_CACHED_BYTES: usize = 64 << 10;

/// The answers that may be used again, by applied version and read, each with when it was given.
pub(crate) type Cache = Mutex<HashMap<(u64, Hash), (Timestamp, Outcome)>>;

/// One call's, across its attempts at a decision.
pub(crate) struct Inquiry<'a> {
    runtime: &'a Runtime,
    pub findings: Findings,
    /// What its locks were last called.
    names: Option<Vec<String>>,
    waiting_since: Option<Timestamp>,
    fetches: usize,
    is_first: bool,
    /// To be held until its decision is committed.
    pub places: Vec<Place<'a>>,
}

impl<'a> Inquiry<'a> {
    pub fn new(runtime: &'a Runtime) -> Self {
        let findings = Findings::default();
        Self {
            runtime,
            findings,
            names: None,
            waiting_since: None,
            fetches: 0,
            is_first: true,
            places: Vec::new(),
        }
    }

    /// Fills `findings`, unless the call will end whatever they are. Returns its locks, as they were
    /// just before the facts were fetched.
    pub async fn gather(
        &mut self,
        admission: &Admission,
        run: Option<&Run>,
        executor: &mut impl Executor,
    ) -> Result<Option<Seen>> {
        let (runtime, call, may_cache) = (self.runtime, admission.call(), std::mem::take(&mut self.is_first));
        if call.tool().has_locks() && call.guards_repeats() {
            // Of two that are alike, the second must see the first one running, not queue behind it.
            let place = runtime.0.turnstiles.enter(call.fingerprint(), self.until_impatient()).await;
            self.places.extend(place);
        }
        let fetches_first = !call.tool().has_locks() || self.names.is_none() && admission.locks_need_facts();
        if fetches_first {
            if runtime.store().read(|tables| ledger::is_foregone(tables, admission, runtime.now())).await? {
                return Ok(None);
            }
            self.fetch(admission, run, executor, may_cache).await;
            if !call.tool().has_locks() || self.findings.is_lacking() {
                return Ok(None);
            }
        }
        let (own_places, mut seen) = (self.places.len(), None);
        loop {
            let names = match self.names.clone().filter(|_| seen.is_none()) {
                Some(names) => names,
                None => match admission.lock_names(&self.findings, runtime.world()) {
                    Ok(names) if seen.is_some() && self.names.as_ref() == Some(&names) => return Ok(seen),
                    Ok(names) => names,
                    Err(lack) => return Ok(self.give_up(lack)),
                },
            };
            self.places.truncate(own_places);
            seen = self.wait_for_locks(admission, &names).await?;
            self.names = Some(names);
            if seen.is_some() {
                self.fetch(admission, run, executor, false).await;
            }
            if seen.is_none() || self.findings.is_lacking() {
                return Ok(seen);
            }
        }
    }

    async fn fetch(
        &mut self,
        admission: &Admission,
        run: Option<&Run>,
        executor: &mut impl Executor,
        may_cache: bool,
    ) {
        let began = self.runtime.now();
        self.fetch_rounds(admission, run, executor, may_cache).await;
        self.fetches += 1;
        if let Some(since) = self.waiting_since.as_mut().filter(|_| self.fetches <= OWN_FETCHES) {
            since.0 += self.runtime.now().0 - began.0;
        }
    }

    async fn fetch_rounds(
        &mut self,
        admission: &Admission,
        run: Option<&Run>,
        executor: &mut impl Executor,
        may_cache: bool,
    ) {
        let (runtime, mut gathering) = (self.runtime, Gathering::new(admission, &mut self.findings));
        let key = |lookup: &Lookup| lookup.cache().map(|(read, time)| ((admission.version(), read), time));
        let kept = |lookup: &Lookup, now: Timestamp| {
            let (key, time) = key(lookup).filter(|_| may_cache)?;
            runtime.0.fact_cache.lock().get(&key).filter(|(at, _)| (*at..*at + time).contains(&now)).cloned()
        };
        loop {
            let (round, now) = (gathering.next_round(runtime.world()), runtime.now());
            if round.is_empty() {
                return;
            }
            let kept: Vec<_> = round.iter().map(|lookup| kept(lookup, now)).collect();
            let wanted = round.iter().zip(&kept).filter(|(_, kept)| kept.is_none());
            let fetches: Vec<_> = wanted.map(|(lookup, _)| executor.fetch(lookup)).collect();
            let mut fetched = join_all(fetches).await.into_iter();
            for (lookup, kept) in round.into_iter().zip(kept) {
                let (cached, outcome) = kept.unzip();
                let Some(outcome) = outcome.or_else(|| fetched.next()) else { return };
                let is_small = outcome.body.as_ref().is_some_and(|body| body.get().len() <= MAX_CACHED_BYTES);
                let (to_keep, mut vault) =
                    (key(&lookup).filter(|_| is_small && cached.is_none()), run.map(Run::vault));
                let is_fact = gathering.take(lookup, &outcome, cached, vault.as_deref_mut());
                if let Some((key, _)) = to_keep.filter(|_| is_fact) {
                    let mut cache = runtime.0.fact_cache.lock();
                    if cache.len() >= MAX_CACHED {
                        cache.clear();
                    }
                    cache.insert(key, (now, outcome));
                }
            }
        }
    }

    /// None if it waited in vain, or if the call will end whatever its facts are.
    async fn wait_for_locks(&mut self, admission: &Admission, names: &[String]) -> Result<Option<Seen>> {
        let (runtime, mut last_holder) = (self.runtime, None);
        let process = &runtime.0.process;
        // Every call takes them in the order of their names, so none can wait for another that waits for it.
        for name in names {
            let place = runtime.0.turnstiles.enter(locks::digest(name), self.until_impatient()).await;
            self.places.extend(place);
        }
        loop {
            let (now, mut released) = (runtime.now(), pin!(runtime.0.released.notified()));
            released.as_mut().enable();
            let look = runtime.store().read(|tables| {
                let is_foregone = ledger::is_foregone(tables, admission, now)?;
                (!is_foregone).then(|| locks::look(tables, names, process, now)).transpose()
            });
            let needs_turn = match look.await? {
                None => {
                    self.findings.reset();
                    return Ok(None);
                }
                Some(Look::Free(seen)) if !self.is_impatient() => return Ok(Some(seen)),
                Some(Look::Free(_)) => false,
                Some(Look::Busy { holder, needs_turn }) => {
                    last_holder = holder.or(last_holder);
                    needs_turn
                }
            };
            if self.is_impatient() {
                let holder = last_holder.map_or("other writes".into(), |id| id.to_string());
                let detail = format!("the lock `{}` was held by {holder}", names.join("`, `"));
                return Ok(self.give_up(Lack::of_lock(Reason::Locked, detail)));
            }
            if needs_turn {
                let (names, process) = (names.to_vec(), process.clone());
                runtime
                    .store()
                    .write(Durability::Written, move |ledger| locks::ask_for_turn(ledger, &names, &process))
                    .await?;
            }
            tokio::select! {
                biased;
                () = released => {}
                () = runtime.store().ambient().sleep(POLL) => {}
            }
        }
    }

    fn give_up(&mut self, lack: Lack) -> Option<Seen> {
        self.findings.fail(lack);
        None
    }

    fn is_impatient(&mut self) -> bool {
        patience_left(self.runtime, self.waiting_since()).is_zero()
    }

    fn until_impatient(&mut self) -> impl Future + use<'a> {
        let (runtime, since) = (self.runtime, self.waiting_since());
        async move {
            while let left = patience_left(runtime, since)
                && !left.is_zero()
            {
                runtime.store().ambient().sleep(left).await;
            }
        }
    }

    fn waiting_since(&mut self) -> Timestamp {
        *self.waiting_since.get_or_insert_with(|| self.runtime.now())
    }
}

/// A clock that has gone back counts as time that has passed, so that nothing waits for it to catch up.
fn patience_left(runtime: &Runtime, since: Timestamp) -> Duration {
    locks::PATIENCE.duration().saturating_sub(Duration::from_millis(runtime.now().0.abs_diff(since.0)))
}
