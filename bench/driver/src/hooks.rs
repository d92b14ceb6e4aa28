//! A whole hook process, beside the start of Python.

use std::{
    io::Write,
    process::{Command, Stdio},
};

use serde_json::json;

use crate::{
    Result, http,
    rig::{Project, Rig, policy},
    sections::IN_FLIGHT,
    stats::{heading, interleave, whole},
};

const RECORDS: u64 = 1_000_000;
const ORDINARY: &str = "cargo test --workspace 2>&1 | tail -20";
const LONG: &str = "cd src && for f in *.rs; do grep -n TODO \"$f\" | sort > \"/tmp/$f.todo\"; done; git add -A && \
    git commit -m \"$(cat <<'EOF'\nList what is left (all of it)\nEOF\n)\"";

fn hook(project: &Project, event: &str, call: usize, (tool, key, value): (&str, &str, &str)) -> Result {
    let payload = json!({
        "hook_event_name": event, "session_id": "bench", "cwd": project.path(""), "tool_use_id": call.to_string(),
        "tool_name": tool, "tool_input": { key: value },
    });
    let mut child =
        project.command(&["hook", "claude"]).stdin(Stdio::piped()).stdout(Stdio::piped()).spawn()?;
    child.stdin.take().ok_or("no stdin")?.write_all(payload.to_string().as_bytes())?;
    let output = child.wait_with_output()?;
    if output.status.success() && output.stdout.is_empty() {
        Ok(())
    } else {
        Err(String::from_utf8(output.stdout)?.into())
    }
}

pub fn cost(rig: &Rig) -> Result {
    // The interpreter itself, and not a version manager's shim. With -S, what is installed beside it does not slow it.
    let asked =
        Command::new("python3").args(["-c", "import sys; print(sys._base_executable, end='')"]).output()?;
    let (python, echo) = (String::from_utf8(asked.stdout)?, rig.echo_service(true)?);
    heading(&["A whole process", "Records", "ms", "p99", "Of Python's start"]);
    for records in [0, RECORDS] {
        let project = rig.project(Some(&echo), &policy(2), "")?;
        project.run(&["init", "--only", "claude"])?;
        std::fs::create_dir(project.path("src"))?;
        (0..20)
            .try_for_each(|number| std::fs::write(project.path(&format!("src/{number}.rs")), "// TODO"))?;
        let (service, mut made) = (project.serve()?, 0);
        while made < records {
            made += 2 * rig
                .tokio
                .block_on(http::load(&service.target, IN_FLIGHT, std::time::Duration::from_secs(2)))?
                .0;
        }
        drop(service);
        let before = |first: usize, call| {
            let (project, mut calls) = (&project, first..);
            move || hook(project, "PreToolUse", calls.next().unwrap_or_default(), call)
        };
        let (shell, mut ended) = (("Bash", "command", ORDINARY), 0..);
        let start = |options: &[&str]| {
            Ok(Command::new(&python).args(options).args(["-c", "import json"]).status().map(drop)?)
        };
        let times = interleave(
            250,
            1,
            [
                Box::new(|| start(&[])),
                Box::new(|| start(&["-S"])),
                Box::new(before(0, shell)),
                Box::new(|| hook(&project, "PostToolUse", ended.next().unwrap_or_default(), shell)),
                Box::new(before(1000, ("Read", "file_path", "src/1.rs"))),
                Box::new(before(2000, ("Bash", "command", "grep -rn TODO ."))),
                Box::new(before(3000, ("Bash", "command", LONG))),
            ],
        )?;
        let names = [
            "`python3 -c \"import json\"`",
            "the same with `-S`",
            "before a command",
            "after it",
            "before a read",
            "before a search of the project",
            "before a script that names 40 files",
        ];
        for (name, own) in names.iter().zip(&times) {
            let (median, ratio) = (own.median() / 1e3, own.median() / times[0].median());
            println!(
                "| {name} | {} | {median:.1} | {:.1} | {ratio:.2}x |",
                whole(made as f64),
                own.p99() / 1e3
            );
        }
    }
    Ok(())
}
