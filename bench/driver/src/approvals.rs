//! What the HTTP API, budgets and approvals cost.

use std::time::{Duration, Instant};

use serde_json::Value;
use tokio::task::JoinSet;

use crate::{
    Result,
    http::{Client, Style, Target},
    rig::{NOTE, Project, Rig, Service, check_answer, policy, proposal},
    sections::{Contender, IN_FLIGHT, RULES, race},
    stats::{Samples, heading, whole},
};

const STORED: usize = 100_000;
const BUDGET: &str =
    r#"budgets.cents = { tools = "echo.tool0", amount = "{cents}", limit = 1e15, window = "24h" }"#;
pub const ASKING: &str = r#"
    permit (principal, action == Action::"echo.tool1", resource) when { context.approved };
    permit (principal, action == Action::"approve", resource);"#;

pub fn api(service: &Service) -> Target {
    Target { style: Style::Api, ..service.target.clone() }
}

fn approver(project: &Project, service: &Service) -> Result<Target> {
    Ok(Target {
        token: project.run(&["key", "add", "--approver", "person"])?.trim().to_owned(),
        ..api(service)
    })
}

/// Makes a call that asks, and returns its id.
pub async fn ask(client: &mut Client, call: &str) -> Result<String> {
    let action: Value = serde_json::from_slice(client.post_to("/v1/actions", call).await?)?;
    Ok(action["id"]
        .as_str()
        .filter(|_| action["state"] == "waiting")
        .ok_or("the call did not wait")?
        .to_owned())
}

/// Leaves `STORED` requests open, in the name of `caller`.
fn crowd(rig: &Rig, project: &Project, service: &Service, caller: &str) -> Result {
    let token = project.run(&["key", "add", "--caller", caller])?.trim().to_owned();
    let target = Target { token, ..api(service) };
    rig.tokio.block_on(async {
        let mut askers = JoinSet::new();
        for _ in 0..IN_FLIGHT {
            let mut client = Client::connect(&target).await?;
            askers.spawn(async move {
                for _ in 0..STORED / IN_FLIGHT {
                    ask(&mut client, &proposal("tool1", NOTE)).await?;
                }
                Result::Ok(())
            });
        }
        askers.join_all().await.into_iter().collect()
    })
}

pub fn gates(rig: &Rig) -> Result {
    let (echo, rules) = (rig.echo_service(false)?, policy(RULES) + ASKING);
    let (project, roomy) =
        (|config| rig.project(Some(&echo), &rules, config), format!("max_waiting = {STORED}"));
    let projects = [project("")?, project(BUDGET)?, project(&roomy)?, project(&roomy)?];
    let [plain, budgeted, shared, crowded] = projects.each_ref().map(Project::serve);
    let [plain, budgeted, shared, crowded] = [plain?, budgeted?, shared?, crowded?];
    crowd(rig, &projects[2], &shared, "another")?;
    crowd(rig, &projects[3], &crowded, "bench")?;
    let contenders = [
        Contender { name: "MCP, 2025-11-25", service: &plain, style: Style::Session, echo: &echo },
        Contender {
            name: "HTTP API, each answer with its receipt",
            service: &plain,
            style: Style::Api,
            echo: &echo,
        },
        Contender { name: "MCP, all on one budget", service: &budgeted, style: Style::Session, echo: &echo },
        Contender {
            name: "MCP, with 100,000 approvals stored, another caller's",
            service: &shared,
            style: Style::Session,
            echo: &echo,
        },
        Contender {
            name: "MCP, with 100,000 of the caller's own approvals open",
            service: &crowded,
            style: Style::Session,
            echo: &echo,
        },
    ];
    let results = race(rig, &contenders)?;
    heading(&["32 in flight", "Calls/s", "Of the first row", "CPU a call, µs"]);
    for (contender, (rate, cost)) in contenders.iter().zip(&results) {
        println!(
            "| {} | {} | {:.2}x | {} |",
            contender.name,
            whole(*rate),
            rate / results[0].0,
            whole(*cost)
        );
    }
    Ok(())
}

/// The approval goes through another process than the one that holds the call.
pub fn resume(rig: &Rig) -> Result {
    let echo = rig.echo_service(false)?;
    let project = rig.project(Some(&echo), ASKING, "")?;
    let (holder, other) = (project.serve()?, project.serve()?);
    let person = approver(&project, &other)?;
    let times = rig.tokio.block_on(async {
        let (mut agent, mut person, mut times) =
            (Client::connect(&api(&holder)).await?, Client::connect(&person).await?, Vec::new());
        for round in 0..100 {
            let call = proposal("tool1", NOTE);
            let path = format!("/v1/actions/{}/approve", ask(&mut agent, &call).await?);
            let held = async {
                check_answer(agent.post_to("/v1/actions?wait=30", &call).await?).map(|()| Instant::now())
            };
            let approve = async {
                tokio::time::sleep(Duration::from_millis(20 + round % 17)).await;
                let sent = Instant::now();
                person.post_to(&path, "").await.map(|_| sent)
            };
            let (answered, sent) = tokio::join!(held, approve);
            times.push((answered? - sent?).as_secs_f64() * 1e3);
        }
        Result::Ok(Samples::of(times))
    })?;
    heading(&["A held call", "Median, ms", "Slowest of 100"]);
    println!(
        "| from sending the approval to the call's result | {:.1} | {:.1} |",
        times.median(),
        times.p99()
    );
    Ok(())
}
