//! Holds the format to implementations that are not ours, and the verifier to every kind of tampering.
#![allow(clippy::unwrap_used)]

use std::convert::Infallible;

use proptest::{prelude::*, test_runner::RngSeed};
use sayso_evidence::{
    Broken, Checkpoint, CheckpointError, Frontier, Hash, Leaf, Payload, PublicKey, Record, SignedCheckpoint,
    Signer, Verified, Verifier, export,
    proof::{self, Nodes},
};

struct Log {
    records: Vec<Record>,
    roots: Vec<Hash>,
}

impl Log {
    fn of(size: u64, word: &str) -> Self {
        let mut tree = Frontier::default();
        let mut log = Self { records: Vec::new(), roots: vec![tree.root()] };
        for n in 0..size {
            let leaf = Leaf { kind: "from-the-future".into(), time: n.to_string(), ..Leaf::default() };
            let payload = Payload { salt: [n as u8; 16], json: format!(r#"{{"{word}":9007199254740993}}"#) };
            log.records.push(Record::append(&mut tree, leaf, (n % 3 != 2).then_some(payload)).unwrap().0);
            log.roots.push(tree.root());
        }
        log
    }

    fn checkpoint(&self, size: usize) -> SignedCheckpoint {
        signer(1).sign(size as u64, self.roots[size])
    }

    fn export(&self) -> Vec<String> {
        let mut lines = vec![export::header_line("example")];
        lines.extend(self.records.iter().map(|record| export::record_line(&record.as_ref())));
        lines.push(export::checkpoint_line(&self.checkpoint(self.records.len())));
        lines
    }
}

impl Nodes for Log {
    type Error = Infallible;

    fn leaf(&self, seq: u64) -> Result<Hash, Infallible> {
        Ok(Hash::of_leaf(&self.records[seq as usize].leaf))
    }

    fn peak(&self, seq: u64) -> Result<Hash, Infallible> {
        Ok(self.records[seq as usize].peak)
    }
}

fn signer(seed: u8) -> Signer {
    Signer::new("example", [seed; 32]).unwrap()
}

fn verify(lines: &[String], earlier: Option<Checkpoint>) -> Result<Verified, Broken> {
    let mut verifier = export::ExportVerifier::new(Verifier::new(signer(1).public().clone(), earlier));
    lines.iter().try_for_each(|line| verifier.push(line))?;
    verifier.finish()
}

fn theirs(hashes: &[Hash]) -> Vec<tlog_tiles::Hash> {
    hashes.iter().map(|hash| tlog_tiles::Hash(hash.0)).collect()
}

#[test]
fn another_implementation_accepts_every_proof_up_to_70_records() {
    let log = Log::of(70, "n");
    let roots = theirs(&log.roots);
    for size in 1..=70 {
        let frontier = Frontier::restore(size, |seq| log.peak(seq)).unwrap();
        assert_eq!(frontier.root(), log.roots[size as usize]);
        for seq in 0..size {
            let path = proof::inclusion(&log, seq, size).unwrap();
            let leaf = tlog_tiles::record_hash(log.records[seq as usize].leaf.as_bytes());
            tlog_tiles::check_record(&theirs(&path), size, roots[size as usize], seq, leaf).unwrap();
            assert_eq!(proof::root_from_inclusion(Hash(leaf.0), seq, size, &path), Some(frontier.root()));

            let old = seq + 1;
            let path = theirs(&proof::consistency(&log, old, size).unwrap());
            tlog_tiles::check_tree(&path, size, roots[size as usize], old, roots[old as usize]).unwrap();
        }
    }
}

#[test]
fn another_implementation_reads_our_keys_and_checkpoints() {
    let (log, key) = (Log::of(5, "n"), signer(1));
    let note = signed_note::Note::from_bytes(log.checkpoint(5).to_string().as_bytes()).unwrap();
    let public = signed_note::StandardVerifier::new(&key.public().to_string()).unwrap();
    let (signed, unknown) = note.verify(&signed_note::VerifierList::new(vec![Box::new(public)])).unwrap();
    assert_eq!((signed.len(), unknown.len()), (1, 0));
    let checkpoint = tlog_tiles::Checkpoint::from_bytes(note.text()).unwrap();
    assert_eq!((checkpoint.origin(), checkpoint.size(), checkpoint.hash().0), ("example", 5, log.roots[5].0));
    signed_note::StandardSigner::new(&key.to_secret_text()).unwrap();
    assert_eq!(key.to_secret_text().parse::<Signer>().unwrap().public(), key.public());
    assert_eq!(&key.public().to_string().parse::<PublicKey>().unwrap(), key.public());
}

#[test]
fn changing_any_byte_of_an_export_fails() {
    let lines = Log::of(4, "n").export();
    assert_eq!(verify(&lines, None).unwrap().checkpoint.size, 4);
    for (at, line) in lines.iter().enumerate() {
        for (offset, old) in line.char_indices() {
            let mut edited = lines.clone();
            edited[at].replace_range(offset..offset + old.len_utf8(), if old == '2' { "3" } else { "2" });
            assert!(verify(&edited, None).is_err(), "accepted {}", edited[at]);
        }
    }
}

#[test]
fn removing_repeating_or_moving_any_line_fails() {
    let lines = Log::of(6, "n").export();
    for a in 0..lines.len() {
        let mut removed = lines.clone();
        removed.remove(a);
        assert!(verify(&removed, None).is_err());
        for b in 0..lines.len() {
            let (mut added, mut swapped) = (lines.clone(), lines.clone());
            added.insert(b, lines[a].clone());
            swapped.swap(a, b);
            assert!(verify(&added, None).is_err());
            assert_eq!(verify(&swapped, None).is_err(), a != b);
        }
    }
}

#[test]
fn a_payload_cannot_be_dropped_or_added() {
    let mut log = Log::of(3, "n");
    let payload = log.records[0].payload.take();
    assert_eq!(verify(&log.export(), None), Err(Broken::Unaccounted { seq: 0 }));
    log.records[0].payload = payload.clone();
    log.records[2].payload = payload;
    assert_eq!(verify(&log.export(), None), Err(Broken::Payload { seq: 2 }));
}

#[test]
fn an_earlier_checkpoint_exposes_the_key_holder() {
    let earlier = || Some(Log::of(20, "n").checkpoint(20).unverified().clone());
    assert_eq!(verify(&Log::of(25, "n").export(), earlier()).unwrap().extends, Some(20));
    assert_eq!(
        verify(&Log::of(17, "n").export(), earlier()),
        Err(Broken::Truncated { found: 17, signed: 20 })
    );
    assert_eq!(verify(&Log::of(25, "other").export(), earlier()), Err(Broken::Rewritten { size: 20 }));
}

#[test]
fn another_key_of_the_same_name_is_refused() {
    let log = Log::of(2, "n");
    let mut lines = log.export();
    lines[3] = export::checkpoint_line(&signer(2).sign(2, log.roots[2]));
    assert_eq!(verify(&lines, None), Err(CheckpointError::BadSignature("example".into()).into()));
}

#[test]
fn a_torn_tail_is_not_called_an_edit() {
    let mut lines = Log::of(3, "n").export();
    lines.truncate(4);
    lines[3].truncate(30);
    assert_eq!(verify(&lines, None), Err(Broken::Unfinished { records: 2 }));
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

    #[test]
    fn leaves_are_rfc_8785(text in "(?s)(.|[\\x00-\\x20\\x7f\"\\\\\\u{2028}]){0,20}", number in 0..1u64 << 53) {
        let some = || Some(text.clone());
        let leaf = Leaf {
            applied: Some(number), approval: some(), approver: some(), caller: some(), engine: some(), gate: some(), grant: some(), id: some(), kind: text.clone(),
            mode: some(), payload: Some(Hash::of(&[])), reason: some(), rules: Some(vec![text.clone()]),
            run: some(), seq: number, source: some(), state: some(), task: some(), time: text.clone(), tool: some(),
            verdict: some(),
        };
        prop_assert_eq!(serde_json::to_string(&leaf).unwrap(), serde_json_canonicalizer::to_string(&leaf).unwrap());
    }
}
