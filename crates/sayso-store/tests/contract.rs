//! What every store must do. Each test takes a way to open one store again and again.
#![allow(clippy::unwrap_used)]

use sayso_core::{
    ActionId,
    ledger::{Ledger, Result, StoreError},
};
use sayso_evidence::Leaf;
use sayso_store::{
    Durability::{Synced, Written},
    Store, audit, memory, sqlite,
};

type Open<'a> = &'a (dyn Fn() -> Store + Sync);

macro_rules! on_each_store {
    ($($test:ident),+) => {
        mod on_sqlite {$(
            #[tokio::test]
            async fn $test() {
                let folder = tempfile::tempdir().unwrap();
                super::$test(&|| super::sqlite::open(&folder.path().join("store.db")).unwrap()).await;
            }
        )+}

        mod in_memory {$(
            #[tokio::test]
            async fn $test() {
                let database = super::memory::Database::default();
                let signer = std::sync::Arc::new(sayso_evidence::Signer::new("test", [1; 32]).unwrap());
                let writer = || sayso_store::Writer::new(database.connect(), signer.clone(), std::sync::Arc::new(sayso_store::System));
                super::$test(&|| super::Store::start(writer(), database.connect()).unwrap()).await;
            }
        )+}
    };
}

on_each_store!(
    racing_writers_make_one_log_and_lose_no_update,
    a_batch_reads_its_own_writes,
    a_failed_transition_writes_nothing,
    nothing_unsynced_is_signed_for,
    every_record_of_a_batch_has_a_receipt,
    an_actions_records_are_found_near_and_far,
    a_dropped_write_still_commits
);

fn note(ledger: &mut dyn Ledger) -> Result<u64> {
    ledger.append(Leaf { kind: "note".into(), ..Leaf::default() }, Some("{}".into()))
}

/// How many records are signed for, and how many are not yet.
async fn verified(store: &Store) -> (u64, u64) {
    let signer = store.signer();
    let audit = store
        .read(|tables| audit::verify(tables, signer.public(), Some(signer), None, &|_| ()))
        .await
        .unwrap()
        .unwrap();
    (audit.signed.checkpoint.size, audit.pending)
}

async fn racing_writers_make_one_log_and_lose_no_update(open: Open<'_>) {
    let count = |ledger: &mut dyn Ledger| {
        let before: u64 = ledger.get("count")?.map_or(0, |text| text.parse().unwrap());
        ledger.put("count", Some((before + 1).to_string()));
        assert_eq!(note(ledger)?, before);
        Ok(())
    };
    let writer = || {
        tokio::runtime::Builder::new_current_thread().build().unwrap().block_on(async {
            let store = open();
            for round in 0..50 {
                store.write(if round % 3 == 0 { Written } else { Synced }, count).await.unwrap();
            }
        });
    };
    std::thread::scope(|scope| (0..6).for_each(|_| drop(scope.spawn(writer))));
    let store = open();
    assert_eq!(store.read(|tables| tables.get("count")).await.unwrap().unwrap(), "300");
    assert_eq!(verified(&store).await, (300, 0));
}

async fn a_batch_reads_its_own_writes(open: Open<'_>) {
    let store = open();
    let put = |entries: &'static [(&str, Option<&str>)]| {
        store.write(Synced, move |ledger| {
            entries.iter().for_each(|(key, value)| ledger.put(key, value.map(str::to_owned)));
            let seq = note(ledger)?;
            Ok((ledger.scan("k/", 3)?, ledger.record(seq)?.is_some()))
        })
    };
    put(&[
        ("j", Some("0")),
        ("k/1", Some("a")),
        ("k/2", Some("b")),
        ("k/4", Some("d")),
        ("k/5", Some("e")),
        ("l", Some("0")),
    ])
    .await
    .unwrap();
    let (seen, has_record) =
        put(&[("k/1", None), ("k/2", Some("B")), ("k/3", Some("c"))]).await.unwrap().value;
    assert_eq!(
        seen,
        [("k/2", "B"), ("k/3", "c"), ("k/4", "d")].map(|(key, value)| (key.to_owned(), value.to_owned()))
    );
    assert_eq!(open().read(|tables| tables.scan("k/", 3)).await.unwrap(), seen);
    assert!(has_record);
}

async fn a_failed_transition_writes_nothing(open: Open<'_>) {
    let store = open();
    let failing = |ledger: &mut dyn Ledger| {
        ledger.put("key", Some("value".into()));
        note(ledger).and(Err::<(), _>(StoreError::Full))
    };
    assert_eq!(store.write(Synced, failing).await.err(), Some(StoreError::Full));
    assert_eq!(
        store.write(Synced, |ledger| Ok((note(ledger)?, ledger.get("key")?))).await.unwrap().value,
        (0, None)
    );
}

async fn nothing_unsynced_is_signed_for(open: Open<'_>) {
    let store = open();
    store.write(Synced, note).await.unwrap();
    assert_eq!(store.write(Written, note).await.unwrap().batch.receipt(1), None);
    store.close();
    assert_eq!(verified(&open()).await, (2, 0), "closing syncs and signs");
    assert!(store.write(Synced, note).await.is_err());
}

async fn every_record_of_a_batch_has_a_receipt(open: Open<'_>) {
    let store = open();
    for size in 1..12 {
        let written = store
            .write(Synced, move |ledger| (0..size).map(|_| note(ledger)).collect::<Result<Vec<_>>>())
            .await
            .unwrap();
        for &seq in &written.value {
            let receipt = written.batch.receipt(seq).unwrap();
            let checkpoint = receipt.checkpoint.clone();
            receipt.open(store.signer().public()).unwrap();
            assert_eq!(
                store.read(|tables| audit::receipt(tables, seq, checkpoint)).await.unwrap(),
                Some(receipt)
            );
        }
    }
}

async fn an_actions_records_are_found_near_and_far(open: Open<'_>) {
    const AT: [u64; 5] = [3, 4, 515, 516, 2000];
    let fill = |ledger: &mut dyn Ledger| {
        (0..=2000).try_for_each(|seq| {
            let id = if AT.contains(&seq) { ActionId::new(3, 9) } else { ActionId::new(seq / 2, 1) };
            ledger
                .append(
                    Leaf {
                        id: Some(id.to_string()).filter(|_| seq > 20 || AT.contains(&seq)),
                        ..Leaf::default()
                    },
                    None,
                )
                .map(drop)
        })
    };
    let store = open();
    store.write(Synced, fill).await.unwrap();
    let later = store.read(|tables| tables.about(3)).await.unwrap();
    let seqs: Vec<_> =
        later.iter().map(|record| serde_json::from_str::<Leaf>(&record.leaf).unwrap().seq).collect();
    assert_eq!(seqs, AT[1..]);
}

async fn a_dropped_write_still_commits(open: Open<'_>) {
    let store = open();
    drop(store.write(Synced, note));
    while store.read(|tables| tables.size()).await.unwrap() == 0 {
        std::thread::yield_now();
    }
}
