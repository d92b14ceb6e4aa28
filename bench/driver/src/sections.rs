//! What is measured. Each section prints one table.

use std::time::{Duration, Instant};

use crate::{
    Result, approvals,
    floor::BareCommit,
    governor, grants,
    http::{self, Style, Target},
    inspector, membrane,
    rig::{NOTE, Rig, Service, policy},
    stats::{Samples, Subject, heading, interleave, whole},
    stdio,
};

type Section = fn(&Rig) -> Result;

pub const ALL: [(&str, Section); 13] = [
    ("latency", latency),
    ("rate", rate),
    ("rules", rules),
    ("volume", volume),
    ("gates", approvals::gates),
    ("resume", approvals::resume),
    ("masking", membrane::masking),
    ("replay", membrane::replay),
    ("grants", grants::latency),
    ("governor", governor::cost),
    ("inspector", inspector::cost),
    ("hooks", crate::hooks::cost),
    ("provenance", crate::provenance::cost),
];

pub const RULES: usize = 100;
pub const IN_FLIGHT: usize = 32;

fn over_stdio<'a>(mut client: stdio::Client, note: &'a str) -> Subject<'a> {
    Box::new(move || client.call(note))
}

pub fn over_http<'a>(rig: &'a Rig, target: &Target, note: &'a str) -> Result<Subject<'a>> {
    let mut client = rig.tokio.block_on(http::Client::connect(target))?;
    Ok(Box::new(move || rig.tokio.block_on(client.call(note))))
}

fn latency(rig: &Rig) -> Result {
    let (echo, bare) = (rig.echo_service(false)?, BareCommit::new(&rig.scratch.path().join("bare.db"))?);
    let (local, remote) =
        (rig.project(None, &policy(RULES), "")?, rig.project(Some(&echo), &policy(RULES), "")?);
    let served = remote.serve()?;
    let subjects = |note| -> Result<[Subject<'_>; 6]> {
        Ok([
            Box::new(|| bare.commit()),
            over_stdio(stdio::Client::start(&mut rig.echo())?, note),
            over_stdio(local.stdio()?, note),
            over_http(rig, &echo.target, note)?,
            over_http(rig, &served.target, note)?,
            over_http(rig, &Target { style: Style::Api, ..served.target.clone() }, note)?,
        ])
    };
    heading(&[
        "One write at a time",
        "Direct, µs",
        "Through sayso, µs",
        "p99",
        "Added",
        "Added / bare commit",
    ]);
    let large = "x".repeat(1 << 20);
    for (size, note, rounds, calls) in [("", NOTE, 40, 250), (", 1 MiB each way", &large, 10, 10)] {
        let [bare, stdio_direct, stdio, http_direct, http, api] = interleave(rounds, calls, subjects(note)?)?;
        if size.is_empty() {
            println!("| a bare synced commit | {} | | {} | | |", whole(bare.median()), whole(bare.p99()));
        }
        for (door, direct, through) in [
            ("MCP on stdio", &stdio_direct, stdio),
            ("MCP on HTTP", &http_direct, http),
            ("HTTP API", &http_direct, api),
        ] {
            let added = through.median() - direct.median();
            let ratio =
                if size.is_empty() { format!("{:.2}x", added / bare.median()) } else { String::new() };
            let [direct, p50, p99, added] =
                [direct.median(), through.median(), through.p99(), added].map(whole);
            println!("| {door}{size} | {direct} | {p50} | {p99} | {added} | {ratio} |");
        }
    }
    Ok(())
}

pub struct Contender<'a> {
    pub name: &'a str,
    pub service: &'a Service,
    pub style: Style,
    /// Where its calls end up.
    pub echo: &'a Service,
}

/// Each one's median calls a second, and its own CPU microseconds a call.
pub fn race(rig: &Rig, contenders: &[Contender<'_>]) -> Result<Vec<(f64, f64)>> {
    let mut samples = vec![(Vec::new(), Vec::new()); contenders.len()];
    for round in 0..6 {
        for (Contender { name, service, style, echo }, (rates, costs)) in contenders.iter().zip(&mut samples)
        {
            let (effects, cpu) = (rig.effects(echo)?, service.process.cpu_seconds()?);
            let target = Target { style: *style, ..service.target.clone() };
            let (calls, seconds) =
                rig.tokio.block_on(http::load(&target, IN_FLIGHT, Duration::from_millis(1500)))?;
            if rig.effects(echo)? - effects != calls {
                return Err(
                    format!("{name}: the tool did not get exactly the calls that were answered").into()
                );
            }
            if round > 0 {
                rates.push(calls as f64 / seconds);
                costs.push((service.process.cpu_seconds()? - cpu) * 1e6 / calls as f64);
            }
        }
    }
    Ok(samples
        .into_iter()
        .map(|(rates, costs)| (Samples::of(rates).median(), Samples::of(costs).median()))
        .collect())
}

fn rate(rig: &Rig) -> Result {
    let (echo, lean) = (rig.echo_service(false)?, rig.echo_service(true)?);
    let project = rig.project(Some(&echo), &policy(RULES), "")?;
    let (sayso, rmcp, fastmcp) = (project.serve()?, rig.rmcp(&lean)?, rig.fastmcp(&lean)?);
    let contenders = [
        Contender { name: "no gateway", service: &echo, style: Style::Session, echo: &echo },
        Contender { name: "**sayso**, 2025-11-25", service: &sayso, style: Style::Session, echo: &echo },
        Contender { name: "**sayso**, 2026-07-28", service: &sayso, style: Style::Stateless, echo: &echo },
        Contender {
            name: "rmcp proxy, no policy or log",
            service: &rmcp,
            style: Style::Session,
            echo: &lean,
        },
        Contender {
            name: "FastMCP proxy, 2025-11-25",
            service: &fastmcp,
            style: Style::Session,
            echo: &lean,
        },
        Contender {
            name: "FastMCP proxy, 2026-07-28",
            service: &fastmcp,
            style: Style::Stateless,
            echo: &lean,
        },
    ];
    let results = race(rig, &contenders)?;
    let (direct, best) = (results[0].0, results[4].0.max(results[5].0));
    heading(&[
        "32 in flight, HTTP on both sides",
        "Calls/s",
        "Of direct",
        "Of FastMCP's best",
        "CPU a call, µs",
    ]);
    for (contender, (rate, cost)) in contenders.iter().zip(results) {
        println!(
            "| {} | {} | {:.1}% | {:.1}x | {} |",
            contender.name,
            whole(rate),
            100.0 * rate / direct,
            rate / best,
            whole(cost)
        );
    }
    Ok(())
}

fn rules(rig: &Rig) -> Result {
    let by_condition = |n| {
        format!(
            "forbid (principal, action == Action::\"echo.tool0\", resource) when {{ context.args.cents == -{n} }};\n"
        )
    };
    let cases = [
        ("10 rules", policy(10)),
        ("10,000 that differ in caller, tool or resource", policy(10_000)),
        ("1,000 that differ only in conditions", (3..=1000).map(by_condition).chain([policy(2)]).collect()),
    ];
    let (mut projects, mut subjects, mut times) = (Vec::new(), Vec::new(), Vec::new());
    for (_, policy) in &cases {
        let applying = Instant::now();
        let project = rig.project(None, policy, "")?;
        let applied = applying.elapsed().as_secs_f64() * 1e3;
        let [start] = interleave(10, 1, [Box::new(|| project.stdio()?.call(NOTE))])?;
        times.push((applied, start.median() / 1e3));
        subjects.push(over_stdio(project.stdio()?, NOTE));
        projects.push(project);
    }
    let calls: [Samples; 3] = interleave(40, 250, subjects.try_into().map_err(|_| "three cases")?)?;
    heading(&[
        "Policy",
        "A whole call on stdio, µs",
        "Of 10 rules",
        "`apply`, ms",
        "Start to first answer, ms",
    ]);
    for (((name, _), call), (applied, start)) in cases.iter().zip(&calls).zip(times) {
        println!(
            "| {name} | {} | {:.2}x | {} | {start:.1} |",
            whole(call.median()),
            call.median() / calls[0].median(),
            whole(applied)
        );
    }
    Ok(())
}

fn volume(rig: &Rig) -> Result {
    let echo = rig.echo_service(false)?;
    let project = rig.project(Some(&echo), &policy(RULES), "")?;
    let (sayso, mut calls) = (project.serve()?, 0);
    while calls < 100_000 {
        calls += rig.tokio.block_on(http::load(&sayso.target, IN_FLIGHT, Duration::from_millis(250)))?.0;
    }
    heading(&[&format!("After {} calls", whole(calls as f64)), ""]);
    println!(
        "| resident memory, now / at its peak | {:.1} / {:.1} MiB |",
        sayso.process.mebibytes("VmRSS")?,
        sayso.process.mebibytes("VmHWM")?
    );
    drop(sayso);
    project.run(&["checkpoint"])?;
    println!(
        "| the store | {} bytes a call |",
        whole(project.path("store.db").metadata()?.len() as f64 / calls as f64)
    );
    for args in
        [&["verify"][..], &["export", "log.jsonl"], &["verify", "log.jsonl"], &["log", "--json"], &["log"]]
    {
        let [time] = interleave(5, 1, [Box::new(|| project.run(args).map(drop))])?;
        println!("| `sayso {}` | {} records/s |", args.join(" "), whole(2e6 * calls as f64 / time.median()));
    }
    Ok(())
}
