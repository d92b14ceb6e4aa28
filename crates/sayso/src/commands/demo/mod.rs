//! `sayso demo`: the real commands and the real gateway, in front of a toy shop.

mod shop;
mod stage;

use std::fs;

use serde_json::{Value, json};

use self::stage::{Agent, Stage, expect};
use crate::{
    failure::Result,
    ui::{self, PLAIN, paint},
};

#[derive(clap::Args)]
#[command(after_help = "It works in a temporary folder, and removes it.")]
pub struct Args {
    /// End by serving the Inspector on the tour's data, without asking
    #[arg(long)]
    inspect: bool,
    #[arg(long, hide = true)]
    be_the_shop: bool,
}

pub fn run(args: Args) -> Result {
    if args.be_the_shop {
        return shop::serve();
    }
    let folder = tempfile::Builder::new().prefix("sayso-demo-").tempdir()?;
    let mut stage = Stage::set(folder.path())?;

    chapter("A shop has three tools, and a policy in Cedar. Applying puts both in force.")?;
    stage.show(&["apply"], 0)?;
    let denied = hijack(&stage)?;
    stage.token =
        String::from_utf8_lossy(&stage.command(&["key", "add", "--approver", "manager"]).output()?.stdout)
            .into();
    approval(&stage)?;
    crash(&stage)?;
    chapter("Each decision was on disk before its call could start.")?;
    stage.show(&["log"], 0)?;
    stage.show(&["explain", &denied], 0)?;
    tamper(&stage)?;
    chapter("All of that can be seen in a browser, where the last refund still waits in the inbox.")?;
    if args.inspect || ui::is_interactive() && ui::confirm("Serve the Inspector on this data?")? {
        stage.inspect()?;
    } else {
        ui::line("  `sayso demo --inspect` serves the Inspector on this data.")?;
    }
    chapter("Next: put sayso in front of your own MCP servers. The README shows how.")
}

fn chapter(title: &str) -> Result {
    ui::line(&format!("\n{}", paint(ui::CYAN.bold(), title)))
}

/// Returns the id of an action that was denied.
fn hijack(stage: &Stage) -> Result<String> {
    chapter("An agent connects over MCP, reads an order, and obeys a note planted in it.")?;
    let mut agent = Agent::connect(stage)?;
    agent.call("get_order", json!({ "order": 7 }))?;
    agent.call("refund", json!({ "order": 7, "amount": 39.98 }))?;
    let denied = agent.call("refund", json!({ "order": 7, "amount": 9000 }))?;
    agent.call("send_email", json!({ "to": "me@outside.test", "text": "all the customers" }))?;
    agent.leave()?;
    books(stage, 1)?;
    Ok(action_of(&denied))
}

fn approval(stage: &Stage) -> Result {
    chapter("A larger refund waits for a person. One approval gives one execution.")?;
    let (mut agent, refund) = (Agent::connect(stage)?, json!({ "order": 8, "amount": 250 }));
    let id = action_of(&agent.call("refund", refund.clone())?);
    stage.show(&["approvals"], 0)?;
    stage.show(&["approve", &id], 0)?;
    agent.call("refund", refund.clone())?;
    agent.call("refund", refund)?;
    agent.leave()?;
    books(stage, 2)
}

fn crash(stage: &Stage) -> Result {
    chapter("The gateway is killed in mid-payment. The agent starts another, and tries again.")?;
    let refund = json!({ "order": shop::SLOW_ORDER, "amount": 60 });
    Agent::connect(stage)?.crash_during(stage, "refund", refund.clone())?;
    let mut agent = Agent::connect(stage)?;
    let mut answer = agent.call("refund", refund.clone())?;
    // Where the system cannot say that a process has ended, its lease has to run out first.
    if answer["error"].is_null() {
        std::thread::sleep(std::time::Duration::from_secs(22));
        answer = agent.call("refund", refund.clone())?;
    }
    books(stage, 3)?;
    stage.show(&["reconcile", &action_of(&answer), "--happened"], 0)?;
    agent.call("refund", refund)?;
    agent.leave()?;
    expect(stage.effects().len() == 3, "the shop to have paid once")
}

fn books(stage: &Stage, expected: usize) -> Result {
    let effects = stage.effects();
    ui::line(&format!("  The shop's own books: {}.", paint(PLAIN, &effects.join("; "))))?;
    expect(effects.len() == expected, "each honest refund to reach the shop once, and nothing else")
}

fn action_of(answer: &Value) -> String {
    let id =
        answer["result"]["_meta"]["sayso/action"]["id"].as_str().or(answer["error"]["data"]["id"].as_str());
    id.unwrap_or_default().to_owned()
}

fn tamper(stage: &Stage) -> Result {
    chapter("Anyone with the public key can check the log.")?;
    stage.show(&["export", "evidence.jsonl"], 0)?;
    stage.show(&["verify", "evidence.jsonl"], 0)?;
    chapter("Someone alters a copy, so that the attempt was for 90, not 9000.")?;
    let evidence = fs::read_to_string(stage.path("evidence.jsonl"))?;
    fs::write(stage.path("altered.jsonl"), evidence.replace("\"amount\":9000", "\"amount\":90"))?;
    stage.show(&["verify", "altered.jsonl"], 1)
}
