//! Checks the built binary's evidence with nothing of ours: only a transparency-log library.
#![allow(clippy::unwrap_used)]

use std::{
    collections::HashMap,
    fs,
    path::Path,
    process::{Command, Stdio},
};

use serde_json::{Value, value::RawValue};
use signed_note::{Note, StandardVerifier, VerifierList};
use tlog_tiles::{Checkpoint, Hash, check_record, check_tree, record_hash};

fn sayso(folder: &Path, args: &[&str], input: impl Into<Stdio>) -> String {
    let mut command = Command::new(env!("CARGO_BIN_EXE_sayso"));
    command
        .args(args)
        .args(["--config", "sayso.toml", "--store", "store.db"])
        .current_dir(folder)
        .stdin(input);
    let output = command.output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}

fn open(note: &str, key: &str) -> Checkpoint {
    let note = Note::from_bytes(note.as_bytes()).unwrap();
    note.verify(&VerifierList::new(vec![Box::new(StandardVerifier::new(key.trim()).unwrap())])).unwrap();
    Checkpoint::from_bytes(note.text()).unwrap()
}

fn hashes(proof: &Value) -> Vec<Hash> {
    proof.as_array().unwrap().iter().map(|hash| Hash::parse_hash(hash.as_str().unwrap()).unwrap()).collect()
}

#[test]
fn checkpoints_and_proofs_verify_elsewhere() {
    let folder = tempfile::tempdir().unwrap();
    let (folder, program) = (folder.path(), env!("CARGO_BIN_EXE_sayso"));
    let config = format!(
        "policy = 'p.cedar'\n[servers.shop]\ncommand = '{program}'\nargs = ['demo', '--be-the-shop']"
    );
    let call = |n| {
        format!(
            r#"{{"id":{n},"method":"tools/call","params":{{"name":"get_order","arguments":{{"order":{n}}}}}}}"#
        )
    };
    fs::write(folder.join("sayso.toml"), config).unwrap();
    fs::write(
        folder.join("p.cedar"),
        "permit (principal, action, resource) when { context.args has order && context.args.order < 4 };",
    )
    .unwrap();
    fs::write(folder.join("calls"), (0..6).map(call).collect::<Vec<_>>().join("\n")).unwrap();
    let make_calls =
        || sayso(folder, &["stdio", "--as", "agent"], fs::File::open(folder.join("calls")).unwrap());
    let run = |args: &[&str]| sayso(folder, args, Stdio::null());
    let json = |args: &[&str]| serde_json::from_str::<Value>(&run(args)).unwrap();

    make_calls();
    fs::write(folder.join("earlier"), run(&["checkpoint"])).unwrap();
    make_calls();
    let (key, export) = (run(&["key", "public"]), run(&["export", "-"]));
    let lines: Vec<HashMap<&str, &RawValue>> =
        export.lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    let [_header, records @ .., last] = &lines[..] else { panic!("too short") };
    let head = open(&serde_json::from_str::<String>(last["checkpoint"].get()).unwrap(), &key);
    assert_eq!((head.size(), records.len()), (21, 21), "one apply, and twice 6 decisions and 4 outcomes");

    for (seq, record) in (0..).zip(records) {
        let receipt = json(&["prove", &seq.to_string()]);
        assert_eq!(open(receipt["checkpoint"].as_str().unwrap(), &key).hash(), head.hash());
        let leaf = record_hash(record["leaf"].get().as_bytes());
        check_record(&hashes(&receipt["proof"]), head.size(), *head.hash(), seq, leaf).unwrap();
        assert!(
            check_record(&hashes(&receipt["proof"]), head.size(), *head.hash(), seq, record_hash(b"{}"))
                .is_err()
        );
    }
    let earlier = open(&fs::read_to_string(folder.join("earlier")).unwrap(), &key);
    let proof = hashes(&json(&["prove", "--extends", "earlier"])["proof"]);
    check_tree(&proof, head.size(), *head.hash(), earlier.size(), *earlier.hash()).unwrap();
}
