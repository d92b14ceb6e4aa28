//! A run on the terminal: the graph's live state, or else one line for each change.

use std::{io::IsTerminal, sync::Arc, time::Duration};

use indicatif::{ProgressBar, ProgressDrawTarget, ProgressState, ProgressStyle};
use parking_lot::Mutex;
use sayso_core::{
    State,
    grant::{Amounts, Meter},
    ledger::runs::{RunState, TaskState},
    router::{How, Who},
    text::{clip, count},
    workload::Workload,
};
use sayso_governor::{Event, Report};
use serde_json::json;

use crate::{
    failure::Result,
    project::Project,
    ui::{self, BOLD, DIM, PLAIN, paint},
};

/// Of a larger graph, only the tasks that are at work or in trouble are drawn.
const MAX_ROWS: usize = 20;
const SPINNER: [&str; 8] = ["⠋", "⠙", "⠸", "⢰", "⣠", "⣄", "⡆", "⠇"];

pub struct Display {
    is_json: bool,
    graph: Arc<Mutex<Graph>>,
    live: Option<ProgressBar>,
}

struct Graph {
    run: String,
    /// Each task's name, those that it waits for, and its last event.
    tasks: Vec<(String, String, Option<Event>)>,
    width: usize,
}

impl Display {
    pub fn new(workload: &Workload, run: &str, is_json: bool) -> Self {
        let tasks = workload.tasks.iter().map(|(name, task)| {
            let before = task.waits_for().filter(|it| workload.tasks.contains_key(*it)).take(8);
            (name.clone(), Vec::from_iter(indexmap::IndexSet::<_>::from_iter(before)).join(", "), None)
        });
        let width = workload.tasks.keys().map(String::len).max().unwrap_or(0);
        let graph = Arc::new(Mutex::new(Graph { run: run.to_owned(), tasks: tasks.collect(), width }));
        let live = (!is_json && std::io::stdout().is_terminal())
            .then(|| ProgressBar::with_draw_target(None, ProgressDrawTarget::stdout()));
        let live = live.filter(|bar| !bar.is_hidden()).zip(ProgressStyle::with_template("{graph}").ok()).map(
            |(bar, style)| {
                let graph = graph.clone();
                let draw = move |state: &ProgressState, out: &mut dyn std::fmt::Write| {
                    let text = graph
                        .lock()
                        .draw(SPINNER[(state.elapsed().as_millis() / 100) as usize % SPINNER.len()]);
                    let _ = out.write_str(&ui::for_stdout(&text));
                };
                bar.set_style(style.with_key("graph", draw));
                bar.enable_steady_tick(Duration::from_millis(100));
                bar
            },
        );
        Self { is_json, graph, live }
    }

    /// A reader that has left does not stop the run.
    pub fn tell(&mut self, at: usize, event: &Event) {
        let mut graph = self.graph.lock();
        let _ = match self.live {
            _ if self.is_json => ui::json(event),
            None if event.state != TaskState::Ready => ui::line(&row(event, graph.width, "›")),
            _ => Ok(()),
        };
        graph.tasks[at].2 = Some(event.clone());
    }

    pub fn finish(self) {
        if let Some(bar) = self.live {
            bar.finish_and_clear();
            let graph = self.graph.lock();
            let _ = graph.tasks.iter().any(|(.., event)| event.is_some()).then(|| ui::line(&graph.draw("■")));
        }
    }
}

impl Graph {
    fn draw(&self, spinner: &str) -> String {
        let state = |event: &Option<Event>| event.as_ref().map_or(TaskState::Pending, |event| event.state);
        let ended = self
            .tasks
            .iter()
            .filter(|(.., event)| matches!(state(event), TaskState::Done | TaskState::Skipped))
            .count();
        let mut used = Amounts::new();
        for (meter, amount) in self.tasks.iter().flat_map(|(.., event)| event).flat_map(|event| &event.used) {
            *used.entry(*meter).or_default() += amount;
        }
        let progress = format!("{ended} of {}{}", count(self.tasks.len(), "task"), spent(&used));
        let is_quiet = |state| {
            matches!(state, TaskState::Pending | TaskState::Ready | TaskState::Done | TaskState::Skipped)
        };
        let shown =
            self.tasks.iter().filter(|(.., event)| self.tasks.len() <= MAX_ROWS || !is_quiet(state(event)));
        let rows = shown.take(MAX_ROWS).map(|(name, before, event)| match event {
            Some(event) => row(event, self.width, spinner),
            None if before.is_empty() => paint(DIM, &format!("· {name}")),
            None => paint(DIM, &format!("· {}  after {}", ui::pad(name, self.width), clip(before, 50))),
        });
        [format!("{}  {}", paint(BOLD, &self.run), paint(DIM, &progress))]
            .into_iter()
            .chain(rows)
            .collect::<Vec<_>>()
            .join("\n")
    }
}

fn row(event: &Event, width: usize, spinner: &str) -> String {
    let mark = match event.state {
        TaskState::Done => "✓",
        TaskState::Running => spinner,
        TaskState::Failed | TaskState::Blocked => "✗",
        TaskState::Waiting => "?",
        TaskState::Skipped => "-",
        TaskState::Pending | TaskState::Ready | TaskState::Deferred => "·",
    };
    let route = match (event.who, event.how) {
        (Some(Who::Specialist), Some(How::Parallel)) => ", delegated in parallel",
        (Some(Who::Specialist), _) => ", delegated",
        (Some(Who::Reuse), _) => ", by the current agent",
        (None, _) => "",
    };
    let why =
        event.message.as_ref().filter(|_| matches!(event.state, TaskState::Skipped | TaskState::Deferred));
    let rest =
        format!("{route}{}{}", spent(&event.used), why.map_or(String::new(), |why| format!(": {why}")));
    let mood = ui::mood(event.state.as_str());
    format!(
        "{} {}  {}{}",
        paint(mood, mark),
        paint(PLAIN, &ui::pad(&event.task, width)),
        paint(mood, event.state.as_str()),
        paint(DIM, &rest)
    )
}

/// ", 600 tokens, 2 tool calls"
fn spent(used: &Amounts) -> String {
    let part = |(meter, amount): (&Meter, &sayso_core::Decimal)| match meter {
        Meter::Tokens => format!(", {}", count(*amount, "token")),
        Meter::ToolCalls => format!(", {}", count(*amount, "tool call")),
        Meter::Money => format!(", cost {amount}"),
        Meter::Time => format!(", {amount} s"),
        Meter::Concurrency => String::new(),
    };
    used.iter().map(part).collect()
}

/// `again` is the command that goes on with the run.
pub fn summary(project: &Project, report: &Report, again: &str) -> Result {
    if project.json {
        return ui::json(&json!(report));
    }
    if let Some((task, artifact)) = report.task.as_ref().zip(report.artifact.as_ref()) {
        ui::line(&format!("\n{}", paint(BOLD, &format!("{task}:"))))?;
        format!("{artifact:#}").lines().try_for_each(|line| ui::line(&paint(PLAIN, line)))?;
    }
    let skipped = if report.skipped > 0 { format!(", {} skipped", report.skipped) } else { String::new() };
    let progress =
        format!("{} of {} done{skipped}{}.", report.done, count(report.tasks, "task"), spent(&report.used));
    let verb = match report.state {
        RunState::Succeeded if report.was_over => "had already succeeded",
        RunState::Succeeded => "succeeded",
        RunState::Failed => "failed",
        RunState::Waiting => "is waiting for a person",
        RunState::Ended => "was ended",
        RunState::Running | RunState::Interrupted => "was interrupted",
    };
    ui::line(&format!(
        "\n{} {}",
        paint(ui::mood(report.state.as_str()).bold(), &format!("The run {} {verb}:", report.run)),
        paint(PLAIN, &progress)
    ))?;
    let (mut notes, options) = (Vec::new(), project.options());
    for Event { task, state, reason, message, .. } in report.failed.iter().take(MAX_ROWS) {
        let message = message.as_ref().map_or(String::new(), |message| format!(": {message}"));
        notes.push(format!(
            "`{task}` {} ({}){message}",
            if *state == TaskState::Failed { "failed" } else { "is blocked" },
            reason.as_deref().unwrap_or_default()
        ));
    }
    for (task, call) in
        report.waiting.iter().flat_map(|event| event.calls.iter().map(|call| (&event.task, call)))
    {
        notes.push(match call.state {
            State::Unknown => format!("`{task}` made a write whose outcome is unknown: sayso reconcile {}{options} --happened, or --did-not-happen", call.id),
            State::Waiting => format!("`{task}` needs an approval: sayso approve {}{options}", call.id),
            state => format!("`{task}` has the call {}, which is {state}", call.id),
        });
    }
    notes.extend(match report.state {
        _ if report.was_over || report.state == RunState::Ended => {
            Some("Nothing more will run; --new starts another run.".into())
        }
        RunState::Succeeded => None,
        RunState::Waiting => Some(format!("Then: {again}")),
        _ => Some(format!(
            "To go on from here{}: {again}",
            if report.failed.is_empty() { "" } else { ", once that is mended" }
        )),
    });
    notes.iter().try_for_each(|note| ui::line(&format!("  {}", paint(PLAIN, note))))
}
