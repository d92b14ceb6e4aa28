//! What a grant adds to a call, and what the model boundary does.

use serde_json::{Value, json};

use crate::{
    Result,
    floor::BareCommit,
    http::{Client, Style, Target},
    rig::{NOTE, Rig, check_answer, policy},
    sections::{RULES, over_http},
    stats::{Subject, heading, interleave, whole},
};

pub const MODELS: &str = "permit (principal, action in Action::\"model\", resource);\n";

/// The same target, with the token of a grant that has this many ancestors, each with three budgets.
fn under(rig: &Rig, target: &Target, ancestors: usize) -> Result<Target> {
    let budget = json!({ "tokens": 1u64 << 50, "tool_calls": 1u64 << 50, "concurrency": 64 });
    let terms = json!({ "exercise": { "*": "*" }, "delegate": { "*": "*" }, "depth": 64, "budget": budget })
        .to_string();
    (0..=ancestors).try_fold(target.clone(), |parent, _| {
        let made: Value = rig.tokio.block_on(async {
            Result::Ok(serde_json::from_slice(
                Client::connect(&parent).await?.post_to("/v1/grants", &terms).await?,
            )?)
        })?;
        Ok(Target { token: made["token"].as_str().ok_or(made.to_string())?.to_owned(), ..parent })
    })
}

fn chat<'a>(rig: &'a Rig, target: &Target, bytes: usize) -> Result<Subject<'a>> {
    let message = json!({ "role": "user", "content": NOTE });
    let body =
        json!({ "model": "echo", "messages": vec![&message; bytes.div_ceil(message.to_string().len())] })
            .to_string();
    let mut client = rig.tokio.block_on(Client::connect(target))?;
    Ok(Box::new(move || check_answer(rig.tokio.block_on(client.post_to("/v1/chat/completions", &body))?)))
}

pub fn latency(rig: &Rig) -> Result {
    let (echo, bare) = (rig.echo_service(false)?, BareCommit::new(&rig.scratch.path().join("grants.db"))?);
    let project = rig.project(Some(&echo), &(policy(RULES) + MODELS), &echo.as_model())?;
    let served = project.serve()?;
    let [direct, own] =
        [&echo, &served].map(|service| Target { style: Style::Api, ..service.target.clone() });
    let [child, deep] = [under(rig, &own, 1)?, under(rig, &own, 16)?];
    let [commit, tool, plain, as_child, as_deep, model, ungranted, granted] = interleave(
        25,
        200,
        [
            Box::new(|| bare.commit()),
            over_http(rig, &echo.target, NOTE)?,
            over_http(rig, &own, NOTE)?,
            over_http(rig, &child, NOTE)?,
            over_http(rig, &deep, NOTE)?,
            chat(rig, &direct, 4096)?,
            chat(rig, &own, 4096)?,
            chat(rig, &child, 4096)?,
        ],
    )?;
    let [large, governed] = interleave(10, 10, [chat(rig, &direct, 1 << 20)?, chat(rig, &child, 1 << 20)?])?;
    heading(&["One call at a time", "Added, µs", "Added / bare commit"]);
    for (name, through, alone) in [
        ("a write, with no grant", &plain, &tool),
        ("the same by a child", &as_child, &tool),
        ("the same, 16 generations down", &as_deep, &tool),
        ("a model's call of 4 KiB, with no grant", &ungranted, &model),
        ("the same by a child", &granted, &model),
        ("the same, of 1 MiB in 12,000 messages", &governed, &large),
    ] {
        let added = through.median() - alone.median();
        println!("| {name} | {} | {:.2}x |", whole(added), added / commit.median());
    }
    Ok(())
}
