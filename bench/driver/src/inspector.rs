//! The Inspector's pages on a large store, and what open ones cost the gateway.

use std::time::{Duration, Instant};

use serde_json::{Value, json};
use tokio::{task::JoinSet, time::sleep};

use crate::{
    Result,
    approvals::{ASKING, api, ask},
    governor,
    http::{self, Client, Target},
    rig::{NOTE, Project, Rig, Service, policy, proposal},
    sections::{IN_FLIGHT, RULES},
    stats::{Samples, heading, whole},
};

const RUNS: usize = 4800;
const CALLS_A_RUN: usize = 100;
const OPEN: u32 = 10;
const ROUNDS: usize = 9;
const ROUND: Duration = Duration::from_secs(5);

/// Each run has one call that waits, and some that are denied. Returns the id of a call that waits.
async fn fill(target: Target) -> Result<String> {
    let mut agents = JoinSet::new();
    for agent in 0..IN_FLIGHT {
        let target = target.clone();
        agents.spawn(async move {
            let mut waiting = String::new();
            for run in (agent..RUNS).step_by(IN_FLIGHT) {
                let mut client = Client::connect(&target).await?;
                client.add_header("sayso-run", &format!("run-{run}"));
                waiting = ask(&mut client, &proposal("tool1", NOTE)).await?;
                for call in 1..CALLS_A_RUN {
                    client
                        .post_to(
                            "/v1/actions",
                            &proposal(if call % 20 == 0 { "tool2" } else { "tool0" }, NOTE),
                        )
                        .await?;
                }
            }
            Result::Ok(waiting)
        });
    }
    agents.join_all().await.into_iter().collect::<Result<Vec<_>>>().map(|mut ids| ids.swap_remove(0))
}

async fn sign_in(service: &Service, token: &str) -> Result<Client> {
    let (mut door, mut client) =
        (Client::connect(&api(service)).await?, Client::connect(&api(service)).await?);
    door.add_header("sayso-proof", "");
    let answer: Value =
        serde_json::from_slice(door.post_to("/sign-in", &json!({ "token": token }).to_string()).await?)?;
    client.add_header("sayso-proof", answer["proof"].as_str().ok_or("it did not sign in")?);
    client.add_header("cookie", door.header("set-cookie")?.split(';').next().unwrap_or_default());
    Ok(client)
}

/// Returns the page once it has `mark`.
async fn wait_for(client: &mut Client, path: &str, mark: &str) -> Result<String> {
    for _ in 0..1200 {
        let page = String::from_utf8_lossy(client.send("GET", path, "").await?).into_owned();
        if page.contains(mark) {
            return Ok(page);
        }
        sleep(Duration::from_millis(50)).await;
    }
    Err(format!("{path} never had `{mark}`").into())
}

pub fn cost(rig: &Rig) -> Result {
    let echo = rig.echo_service(false)?;
    let project = rig.project(Some(&echo), &(policy(RULES) + ASKING), "max_waiting = 10000")?;
    let key =
        |args: &[&str]| project.run(&[&["key", "add"], args].concat()).map(|token| token.trim().to_owned());
    let (viewer, approver) = (key(&["--viewer", "v"])?, key(&["--approver", "a"])?);
    governor::run_large(rig, &project, 10_000)?;
    let service = project.serve()?;
    let waiting = rig
        .tokio
        .block_on(fill(Target { token: key(&["--caller", "bench", "--host"])?, ..api(&service) }))?;
    let records = serde_json::from_str::<Value>(&project.run(&["verify", "--json"])?)?["records"]
        .as_f64()
        .unwrap_or(0.0);
    rig.tokio.block_on(pages(&service, [&viewer, &approver], &waiting, records))?;
    drop(service);
    slowdown(rig, &project, &viewer)
}

async fn pages(service: &Service, [viewer, approver]: [&str; 2], waiting: &str, records: f64) -> Result {
    let mut people = [sign_in(service, viewer).await?, sign_in(service, approver).await?];
    let (began, memory) = (Instant::now(), service.process.mebibytes("VmRSS")?);
    wait_for(&mut people[0], "/", "row-link").await?;
    let (first, grown) = (began.elapsed().as_secs_f64(), service.process.mebibytes("VmRSS")? - memory);
    let runs = wait_for(&mut people[0], "/runs?search=:", "workload").await?;
    let large = runs
        .split("href=\"/run?")
        .nth(1)
        .and_then(|rest| rest.split('"').next())
        .ok_or("no run")?
        .replace("&amp;", "&");
    heading(&[
        &format!("With {} records, ms", whole(records)),
        "A viewer",
        "Slowest of 20",
        "An approver",
        "Slowest",
    ]);
    for (name, path, mark) in [
        ("activity", "/".to_owned(), "row-link"),
        ("by caller and time", "/?caller=bench&since=24h".into(), "row-link"),
        ("by a pattern of tools, far back", "/?tool=echo.*&before=200000".into(), "row-link"),
        ("by verdict", "/?verdict=ask".into(), "row-link"),
        ("by an early run", "/?run=run-3".into(), "row-link"),
        ("by rule", "/?rule=bench-refunds".into(), "row-link"),
        ("by a caller with no calls", "/?caller=nobody".into(), "No call matches"),
        ("an action", format!("/actions/{waiting}"), "verified"),
        ("the inbox, with 4,800 waiting", "/inbox".into(), "Newer"),
        ("the runs", "/runs".into(), "row-link"),
        ("a run of 100 calls", "/run?caller=bench&name=run-3".into(), "row-link"),
        ("a run of 10,000 tasks", format!("/run?{large}&from=5000"), "Return gate"),
        ("evidence", "/evidence".into(), "verified"),
    ] {
        let mut cells = Vec::new();
        for person in &mut people {
            let mut times = Vec::new();
            for _ in 0..20 {
                let began = Instant::now();
                wait_for(person, &path, mark).await?;
                times.push(began.elapsed().as_secs_f64() * 1e3);
            }
            let times = Samples::of(times);
            cells.push(format!("{:.1} | {:.1}", times.median(), times.p99()));
        }
        println!("| {name} | {} |", cells.join(" | "));
    }
    heading(&["The first visit after a start", "Seconds", "MiB"]);
    println!("| reading the log into the index | {first:.1} | {grown:.0} |");
    Ok(())
}

/// Each asks for the activity again when the server says to, as the page's script does.
fn slowdown(rig: &Rig, project: &Project, viewer: &str) -> Result {
    let rate = |open: u32| {
        let service = project.serve()?;
        rig.tokio.block_on(async {
            let mut tabs = JoinSet::<Result>::new();
            for tab in 0..open {
                let mut client = sign_in(&service, viewer).await?;
                wait_for(&mut client, "/", "row-link").await?;
                let mut wait =
                    client.header("sayso-wait")?.parse::<u64>()? * u64::from(tab) / u64::from(open);
                tabs.spawn(async move {
                    loop {
                        sleep(Duration::from_millis(wait)).await;
                        client.send("GET", "/", "").await?;
                        wait = client.header("sayso-wait")?.parse()?;
                    }
                });
            }
            let before = service.process.cpu_seconds()?;
            let (calls, seconds) = http::load(&service.target, IN_FLIGHT, ROUND).await?;
            tabs.try_join_next().transpose()?.transpose()?;
            Result::Ok([
                calls as f64 / seconds,
                (service.process.cpu_seconds()? - before) * 1e6 / calls as f64,
            ])
        })
    };
    let rounds = (0..3 * ROUNDS).map(|_| Ok([rate(0)?, rate(OPEN)?])).collect::<Result<Vec<_>>>()?;
    let median = |of: &dyn Fn(&[[f64; 2]; 2]) -> f64| Samples::of(rounds.iter().map(of).collect()).median();
    heading(&["32 in flight on that store", "Calls/s", "Of the first row", "CPU a call, µs"]);
    for (at, name) in ["no Inspector", "ten open on the activity"].into_iter().enumerate() {
        let (rate, ratio, cost) =
            (median(&|it| it[at][0]), median(&|it| it[at][0] / it[0][0]), median(&|it| it[at][1]));
        println!("| {name} | {} | {ratio:.2}x | {cost:.0} |", whole(rate));
    }
    Ok(())
}
