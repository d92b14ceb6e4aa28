//! The real runtime and writer on a database in memory, with one seed choosing every interleaving,
//! crash, failed commit, power cut and clock jump. `SAYSO_SEEDS=FROM..TO` picks the seeds.
#![allow(clippy::unwrap_used)]

mod checks;
mod instants;
mod machine;
mod world;

use std::{collections::BTreeMap, ops::Range, panic, thread};

use self::world::{Sabotage, World};

/// How often each thing worth testing came about.
type Coverage = BTreeMap<String, u64>;

fn run(seed: u64, sabotage: Sabotage) -> Result<Coverage, String> {
    let mut world = World::new(seed, sabotage);
    for _ in 0..world.dice(60..260) {
        world.step();
    }
    checks::all(&mut world).map_err(|broken| format!("seed {seed}: {broken}"))
}

fn seeds() -> Range<u64> {
    let given = std::env::var("SAYSO_SEEDS").unwrap_or("0..2000".into());
    let (from, to) = given.split_once("..").unwrap();
    from.parse().unwrap()..to.parse().unwrap()
}

#[test]
fn no_seed_breaks_a_promise() {
    let threads = thread::available_parallelism().unwrap().get();
    let share = |offset| {
        let mut coverage = Coverage::new();
        for seed in seeds().skip(offset).step_by(threads) {
            let seen = panic::catch_unwind(|| run(seed, Sabotage::None))
                .unwrap_or(Err(format!("seed {seed} panicked")));
            seen.unwrap().into_iter().for_each(|(what, count)| *coverage.entry(what).or_default() += count);
        }
        coverage
    };
    let mut coverage = Coverage::new();
    thread::scope(|scope| {
        for thread in (0..threads).map(|offset| scope.spawn(move || share(offset))).collect::<Vec<_>>() {
            thread
                .join()
                .unwrap()
                .into_iter()
                .for_each(|(what, count)| *coverage.entry(what).or_default() += count);
        }
    });
    println!("{coverage:#?}");
    if seeds().count() >= 2000 {
        for what in checks::MUST_COME_ABOUT {
            assert!(
                coverage.get(what) > Some(&10),
                "`{what}` hardly came about, so the seeds prove little of it"
            );
        }
    }
}

#[test]
fn a_store_that_lies_about_syncing_is_caught() {
    let caught = (0..500).find_map(|seed| run(seed, Sabotage::SyncLies).err()).unwrap();
    assert!(
        caught.contains("no record") || caught.contains("lost") || caught.contains("earlier checkpoint"),
        "{caught}"
    );
}

#[test]
fn an_executor_that_resends_a_write_is_caught() {
    let caught = (0..500).find_map(|seed| run(seed, Sabotage::Resends).err()).unwrap();
    assert!(caught.contains("twice"), "{caught}");
}

#[test]
fn a_seed_gives_the_same_run_again() {
    for seed in 0..20 {
        assert_eq!(run(seed, Sabotage::None), run(seed, Sabotage::None));
    }
}
