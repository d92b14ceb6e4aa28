//! What origins and a run's history add to a call.

use serde_json::json;

use crate::{
    Result,
    http::{Client, Style, Target},
    rig::{NOTE, Project, Rig, Service, policy},
    sections::{RULES, over_http},
    stats::{heading, interleave, whole},
};

const TABLE: &str = "[tools.\"echo.tool0\"]\nargs.order = { target = true }\nargs.note = { text = true }\n";
const VOUCHES: &str = "vouches = [\"$.order\"]\n";
const RULE: &str = "forbid (principal, action == Action::\"echo.tool0\", resource)\n\
    when { context.origin.weakest == \"record\" || context.run.labels.contains(\"secret\") };\n";
const PROMPTS: usize = 100;
/// Each is kept alone, and with its neighbour.
const WORDS: usize = 5000;

fn fill(rig: &Rig, project: &Project, served: &Service) -> Result {
    let token = project.run(&["key", "add", "--caller", "bench", "--host"])?.trim().to_owned();
    rig.tokio.block_on(async {
        let mut host = Client::connect(&Target { token, style: Style::Api, ..served.target.clone() }).await?;
        for prompt in 0..PROMPTS {
            let text = String::from_iter((0..=WORDS).map(|word| format!("seen-{prompt}-{word} ")));
            if host.post_to("/v1/prompts", &json!({ "text": text }).to_string()).await? != b"{}" {
                return Err("a prompt was refused".into());
            }
        }
        Ok(())
    })
}

pub fn cost(rig: &Rig) -> Result {
    let (echo, traced) = (rig.echo_service(false)?, policy(RULES) + RULE);
    let projects = [
        rig.project(Some(&echo), &policy(RULES), "")?,
        rig.project(Some(&echo), &traced, TABLE)?,
        rig.project(Some(&echo), &traced, TABLE)?,
        rig.project(Some(&echo), &traced, &format!("{TABLE}{VOUCHES}"))?,
    ];
    let served = projects.iter().map(Project::serve).collect::<Result<Vec<_>>>()?;
    fill(rig, &projects[2], &served[2])?;
    let subject = |at: usize| over_http(rig, &served[at].target, NOTE);
    let times = interleave(50, 200, [subject(0)?, subject(1)?, subject(2)?, subject(3)?])?;
    heading(&["One write at a time, over MCP on HTTP", "µs", "Of the first row"]);
    let names = [
        "no provenance",
        "a target, a text and a rule on origin and labels",
        "the same in a run that has seen 1,000,000 values",
        "the second row, and its result is read for what it vouches",
    ];
    for (name, time) in names.iter().zip(&times) {
        println!("| {name} | {} | {:.2}x |", whole(time.median()), time.median() / times[0].median());
    }
    Ok(())
}
