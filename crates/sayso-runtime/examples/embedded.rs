//! A program that embeds sayso, and runs its tools itself.
//!
//! `embedded STORE CALLER SOURCE EFFECTS_FILE` opens a store that `sayso apply` has prepared. Each
//! line of stdin, `{"tool": …, "args": {…}}`, is a call. Its one tool appends the arguments to the
//! file, and with `"raise": true` then fails in a way that says nothing of its effect.

use std::{error::Error, fs::File, io::Write, path::Path};

use sayso_runtime::{Caller, Executor, Outcome, Permit, Proposal, Runtime, core::ledger::Cause};
use serde_json::{Value, json};

struct Appender<'a> {
    file: &'a File,
    raises: bool,
}

impl Executor for Appender<'_> {
    async fn execute(&mut self, permit: Permit) -> Outcome {
        match writeln!(self.file, "{}", permit.call().args_json()) {
            Ok(()) if !self.raises => Outcome::answered(&json!("done")),
            _ => Outcome::without_answer(Cause::Raised, "the function raised an error"),
        }
    }
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<(), Box<dyn Error>> {
    let args: Vec<String> = std::env::args().skip(1).collect();
    let [store, name, source, effects] = &args[..] else {
        return Err("usage: embedded STORE CALLER SOURCE EFFECTS_FILE".into());
    };
    // The embedding program is the door, so it says who is calling.
    let caller = Caller { source: source.parse()?, ..Caller::local(name) };
    let (runtime, file) =
        (Runtime::open(Path::new(store)).await?, File::options().create(true).append(true).open(effects)?);
    for line in std::io::stdin().lines() {
        let call: Value = serde_json::from_str(&line?)?;
        let proposal = Proposal::new(
            call["tool"].as_str().unwrap_or_default(),
            call["args"].as_object().cloned().unwrap_or_default(),
        );
        let reply = runtime
            .call(&caller, &proposal, &mut Appender { file: &file, raises: call["raise"] == true })
            .await?;
        let ruling = &reply.ruling;
        println!(
            "{}",
            json!({ "id": reply.id, "verdict": ruling.verdict, "state": reply.state, "gate": ruling.gate(), "reason": ruling.reason })
        );
    }
    runtime.close().await;
    Ok(())
}
