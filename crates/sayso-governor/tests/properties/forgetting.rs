//! A grant is good up to its expiry and not at it. A day after its root's, nothing of it is left in the state.

use std::{
    pin::Pin,
    sync::{
        Arc,
        atomic::{AtomicI64, Ordering},
    },
    time::Duration,
};

use sayso_core::{Applied, Bundle, Timestamp, ledger::Process};
use sayso_runtime::{Caller, Machine, Runtime};
use sayso_store::{Ambient, Store, System, sqlite};
use serde_json::json;

use crate::{applied, runs};

struct Clock(AtomicI64);

impl Ambient for Clock {
    fn now(&self) -> Timestamp {
        Timestamp(self.0.load(Ordering::Relaxed))
    }

    fn random(&self) -> [u8; 16] {
        System.random()
    }

    fn sleep(&self, time: Duration) -> Pin<Box<dyn Future<Output = ()> + Send>> {
        System.sleep(time)
    }

    fn process(&self) -> Process {
        System.process()
    }

    fn has_ended(&self, _: &Process) -> bool {
        false
    }
}

#[tokio::test]
async fn a_grant_expires_on_time_and_is_then_forgotten() {
    let (folder, clock) = (tempfile::tempdir().unwrap(), Arc::new(Clock(AtomicI64::new(0))));
    let (writer, reader) = sqlite::open_parts(&folder.path().join("store.db"), clock.clone()).unwrap();
    let nothing = Arc::new(Applied::new(0, Bundle::default()).unwrap());
    let runtime = Runtime::without_upkeep(Store::start(writer, reader).unwrap(), Arc::new(Machine), nothing);
    let (runtime, program) = (applied(runtime, &folder).await, Caller::local("agent"));
    let keys = async || {
        Vec::from_iter(
            runtime.store().read(|it| it.scan("", usize::MAX)).await.unwrap().into_iter().map(|it| it.0),
        )
    };
    let before = keys().await;

    let terms = |ttl: &str| {
        let returns = json!({ "type": "t", "fields": {} });
        let terms = json!({ "exercise": { "*": "*" }, "delegate": { "*": "*" }, "ttl": ttl, "inputs": { "a": 1 }, "returns": returns, "budget": { "time": "1m" } });
        serde_json::from_value(terms).unwrap()
    };
    let (root, token) = runtime.delegate(&program, program.clone(), terms("7d")).await.unwrap().unwrap();
    let (child, child_s_token) =
        runtime.delegate(&program, root.clone(), terms("1s")).await.unwrap().unwrap();
    assert!(runs(&runtime, &child, ("s.put", "a"), 3).await);
    runtime.publish(child, None, json!({})).await.unwrap().unwrap();

    const DAY: i64 = 86_400_000;
    for (now, is_live) in [(7 * DAY - 1, true), (7 * DAY, false), (8 * DAY, false)] {
        clock.0.store(now, Ordering::Relaxed);
        runtime.tend().await.unwrap();
        assert_eq!(runs(&runtime, &root, ("s.put", "a"), 0).await, is_live, "at {now}");
        // A run that is taken up days later must still find its attempts.
        assert_eq!(runtime.identify_grant(&child_s_token).await.unwrap().is_some(), now < 8 * DAY);
    }
    assert_eq!(keys().await, before);
    assert_eq!(runtime.identify_grant(&token).await.unwrap(), None);
}
