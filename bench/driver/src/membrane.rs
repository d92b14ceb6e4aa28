//! Masking large results, and replaying a long log.

use std::{
    process::Stdio,
    time::{Duration, Instant},
};

use memchr::memmem;

use crate::{
    Result, http,
    rig::{Process, Rig, policy},
    sections::{IN_FLIGHT, RULES},
    stats::{Samples, heading, whole},
    stdio::Client,
};

const FIELDS: &str = r#"mask = { "$.instances[*].id" = "instance", "$.instances[*].address" = "ip", "$.instances[*].owner" = "email" }"#;
const PATTERNS: &str = r#"mask_patterns = ["secret", "email", "resource", "account", "ip"]"#;
const VALUES: usize = 100_000;
const ROUNDS: u64 = 25;

fn call_for(tool: usize, form: &str, page: u64) -> String {
    let arguments = format!(r#"{{"order":"list","cents":{page},"note":"{form}"}}"#);
    format!(
        r#"{{"jsonrpc":"2.0","id":1,"method":"tools/call","params":{{"name":"tool{tool}","arguments":{arguments}}}}}"#
    )
}

/// Returns the result's length in bytes, the values that it leaves unmasked, and the seconds that it took.
fn list(client: &mut Client, tool: usize, form: &str, page: u64) -> Result<(usize, usize, f64)> {
    client.exchange(call_for(0, &format!("prepare {form}"), page))?;
    let began = Instant::now();
    let answer = client.exchange(call_for(tool, form, page))?;
    let seconds = began.elapsed().as_secs_f64();
    if answer.len() < 1_000_000 {
        return Err(format!("the result was not given: {}", String::from_utf8_lossy(answer)).into());
    }
    let real =
        ["i-0", "@example", "\"10.", " 10."].iter().map(|part| memmem::find_iter(answer, part).count());
    Ok((answer.len(), real.sum(), seconds))
}

pub fn masking(rig: &Rig) -> Result {
    let tables = [FIELDS, "", PATTERNS, &[FIELDS, PATTERNS].join("\n")];
    let config: String =
        (1..).zip(tables).map(|(tool, table)| format!("[tools.\"echo.tool{tool}\"]\n{table}\n")).collect();
    let [masked, plain] =
        [&config, ""].map(|config| rig.project(None, "permit (principal, action, resource);", config));
    let (masked, plain) = (masked?, plain?);
    let (mut masked, mut plain, mut pages, mut values) = (masked.stdio()?, plain.stdio()?, 0, 0);
    while values < VALUES {
        list(&mut masked, 1, "json", pages)?;
        (values, pages) = (values + list(&mut plain, 1, "json", pages)?.1 / 2, pages + 1);
    }
    heading(&[
        &format!("A 1 MiB result, with {} values in the run", whole(values as f64)),
        "Replaced",
        "Unmasked, ms",
        "Masked, ms",
        "MB/s",
    ]);
    // The last adds to the run, so it comes last.
    for (name, tool, form, is_new) in [
        ("JSON and its text copy, three declared fields", 1, "json", false),
        ("the same from a tool that declares nothing", 2, "json", false),
        ("the same with the fields and all five patterns", 4, "json", false),
        ("a log from a tool that declares nothing", 2, "log", false),
        ("a log with all five patterns", 3, "log", false),
        ("JSON with three declared fields, every value new", 1, "json", true),
    ] {
        let (mut times, mut size) = ([Vec::new(), Vec::new()], (0, 0));
        for round in 0..ROUNDS {
            let page = if is_new { pages + round } else { round % pages };
            let ((_, left, with), (bytes, real, without)) =
                (list(&mut masked, tool, form, page)?, list(&mut plain, tool, form, page)?);
            if left > 0 {
                return Err(format!("{name}: {left} of {real} values were not masked").into());
            }
            times[0].push(without * 1e3);
            times[1].push(with * 1e3);
            size = (bytes, real);
        }
        let [without, with] = times.map(|times| Samples::of(times).median());
        println!(
            "| {name} | {} | {without:.1} | {with:.1} | {} |",
            whole(size.1 as f64),
            whole(size.0 as f64 / 1e3 / (with - without))
        );
    }
    Ok(())
}

pub fn replay(rig: &Rig) -> Result {
    let echo = rig.echo_service(false)?;
    let project = rig.project(Some(&echo), &policy(RULES), "")?;
    let (sayso, mut calls) = (project.serve()?, 0);
    heading(&["Replay", "Decisions", "Decisions/s", "Peak memory, MiB"]);
    for size in [20_000, 200_000] {
        while calls < size {
            calls += rig.tokio.block_on(http::load(&sayso.target, IN_FLIGHT, Duration::from_millis(100)))?.0;
        }
        project.run(&["export", "log.jsonl"])?;
        for args in [&["replay"][..], &["replay", "log.jsonl"], &["replay", "--policy", "policy.cedar"]] {
            let (mut rates, mut peak) = (Vec::new(), 0.0);
            for _ in 0..3 {
                let (began, mut process) =
                    (Instant::now(), Process(project.command(args).stdout(Stdio::null()).spawn()?));
                while process.0.try_wait()?.is_none() {
                    peak = process.mebibytes("VmHWM").unwrap_or(0.0).max(peak);
                    std::thread::sleep(Duration::from_millis(2));
                }
                rates.push(calls as f64 / began.elapsed().as_secs_f64());
            }
            if !project.run(args)?.contains(&format!("Replayed {calls} decisions, each to the same")) {
                return Err("not every decision was replayed to its verdict".into());
            }
            println!(
                "| `sayso {}` | {} | {} | {peak:.1} |",
                args.join(" "),
                whole(calls as f64),
                whole(Samples::of(rates).median())
            );
        }
    }
    Ok(())
}
