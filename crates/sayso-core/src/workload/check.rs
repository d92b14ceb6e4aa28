//! What a workload must satisfy beyond its types.

use super::{Task, Worker, Workload};
use crate::{
    Applied, Problem, SourceFile, check_name,
    config::toml_file::locate,
    grant::Rights,
    router::Who,
    text::{clip, quoted},
};

const MAX_TASKS: usize = 100_000;
/// Finding a problem's line reads the file again.
const MAX_SHOWN: usize = 10;

/// With the keys that lead to it.
type Fault<'a> = (Vec<&'a str>, Problem);

pub(super) fn located<'a>(file: &SourceFile, faults: impl Iterator<Item = Fault<'a>>) -> Vec<Problem> {
    faults.take(MAX_SHOWN).map(|(path, problem)| problem.at(locate(file, &path))).collect()
}

pub(super) fn faults(workload: &Workload) -> impl Iterator<Item = Fault<'_>> {
    let count = (!(1..=MAX_TASKS).contains(&workload.tasks.len()))
        .then(|| format!("a workload needs 1 to {MAX_TASKS} tasks"));
    let whole = [
        ("name", check_name(&workload.name).err()),
        ("caller", check_name(&workload.caller).err()),
        ("grant", workload.root_terms().check().err()),
        ("tasks", count),
    ];
    let whole = whole.into_iter().filter_map(|(key, message)| Some((vec![key], Problem::error(message?))));
    let default =
        workload.worker.iter().filter_map(|name| Some((vec!["worker"], unknown_worker(workload, name)?)));
    let workers = workload
        .workers
        .iter()
        .filter_map(|(name, worker)| Some((vec!["workers", name], worker_problem(worker)?)));
    let tasks = workload.tasks.iter().filter_map(|(name, task)| {
        let (key, problem) = task_problem(workload, name, task)?;
        Some((vec!["tasks", name.as_str(), key], problem))
    });
    whole.chain(default).chain(workers).chain(tasks).chain(cycle(workload))
}

pub(super) fn unknown_worker(workload: &Workload, name: &str) -> Option<Problem> {
    let problem =
        || Problem::error(format!("there is no worker `{name}`")).suggest(name, workload.workers.keys());
    (!workload.workers.contains_key(name)).then(problem)
}

fn worker_problem(worker: &Worker) -> Option<Problem> {
    let message = match (worker.command.is_empty(), &worker.model) {
        (true, None) => "a worker needs a `command`, a `model`, or both",
        (true, _) if !(worker.files.is_empty() && worker.read.is_empty() && worker.env.is_empty()) => {
            "`files`, `read` and `env` are only for a worker with a `command`"
        }
        (false, _) if worker.max_turns.is_some() => "`max_turns` is only for a worker with no `command`",
        _ => return None,
    };
    Some(Problem::error(message))
}

fn task_problem(workload: &Workload, name: &String, task: &Task) -> Option<(&'static str, Problem)> {
    let error = |key, message: String| Some((key, Problem::error(message)));
    let is_plain = |byte: u8| byte.is_ascii_alphanumeric() || b"_-".contains(&byte);
    if !(1..=64).contains(&name.len()) || !name.bytes().all(is_plain) {
        return error(
            "",
            format!("`{}` cannot name a task; use up to 64 letters, digits, `_` and `-`", clip(name, 80)),
        );
    }
    if workload.inputs.contains_key(name) {
        return error("", format!("an input has the name `{name}` too; rename one of them"));
    }
    if !workload.artifacts.contains_key(&task.returns) {
        let problem = Problem::error(format!("there is no [artifacts.{}]", task.returns));
        return Some(("returns", problem.suggest(&task.returns, workload.artifacts.keys())));
    }
    match &task.worker {
        Some(own) if let Some(problem) = unknown_worker(workload, own) => return Some(("worker", problem)),
        None if workload.worker.is_none() => {
            return error("", format!("`{name}` needs a `worker`, here or at the top of the file"));
        }
        _ => {}
    }
    if !(task.gain >= 0.0 && task.gain.is_finite()) {
        return error("gain", "`gain` must be a number that is not negative".into());
    }
    let lists = [("needs", &task.needs), ("wants", &task.wants), ("after", &task.after)];
    let named = lists.into_iter().flat_map(|(key, names)| names.iter().map(move |other| (key, other)));
    for (key, other) in named.chain(task.visible_to.iter().flatten().map(|other| ("visible_to", other))) {
        match workload.tasks.get(other) {
            None if matches!(key, "needs" | "wants") && workload.inputs.contains_key(other) => {}
            None => {
                let problem = Problem::error(format!("there is no task or input `{other}`"));
                return Some((
                    key,
                    problem.suggest(other, workload.tasks.keys().chain(workload.inputs.keys())),
                ));
            }
            Some(source) if key == "needs" && source.optional && !task.optional => {
                return error(
                    key,
                    format!("`{other}` is optional, so `{name}` cannot need it; put it under `wants`"),
                );
            }
            Some(source)
                if key == "needs" && source.visible_to.as_ref().is_some_and(|all| !all.contains(name)) =>
            {
                return error(key, format!("`{name}` needs `{other}`, and is not among its `visible_to`"));
            }
            Some(_) => {}
        }
    }
    if let Some((source, field)) = task.condition() {
        let kind = workload.tasks.get(source).and_then(|source| workload.artifacts.get(&source.returns));
        if !kind.is_some_and(|kind| kind.has_flag(field)) {
            return error("when", "`when` must be TASK.FIELD, a boolean that another task returns".into());
        }
    }
    workload.terms((name, task), Who::Specialist, 1).check().err().and_then(|message| error("", message))
}

/// Takes away each task that waits for nothing, until only those on or behind a cycle are left.
fn cycle(workload: &Workload) -> Option<Fault<'_>> {
    let (dependents, mut unmet) = (workload.dependents(), vec![0; workload.tasks.len()]);
    dependents.iter().flatten().for_each(|&at| unmet[at] += 1);
    let mut free = Vec::from_iter((0..unmet.len()).filter(|&at| unmet[at] == 0));
    while let Some(at) = free.pop() {
        for &next in &dependents[at] {
            unmet[next] -= 1;
            free.extend((unmet[next] == 0).then_some(next));
        }
    }
    let (mut at, mut walked) = (unmet.iter().position(|&count| count > 0)?, indexmap::IndexSet::new());
    while walked.insert(at) {
        at = workload.tasks[at]
            .waits_for()
            .filter_map(|name| workload.tasks.get_index_of(name))
            .find(|&it| unmet[it] > 0)?;
    }
    let names: Vec<_> = walked
        .iter()
        .skip_while(|&&it| it != at)
        .filter_map(|&it| Some(workload.tasks.get_index(it)?.0))
        .collect();
    let problem = Problem::error(format!("these tasks wait for each other: {}", clip(&quoted(&names), 300)));
    Some((vec!["tasks", names.first()?], problem))
}

pub(super) fn faults_against<'a>(
    workload: &'a Workload,
    applied: &'a Applied,
) -> impl Iterator<Item = Fault<'a>> {
    let unknown_tool = move |rights: &Rights| rights.unknown_tool(applied);
    let root = [("exercise", &workload.grant.exercise), ("delegate", &workload.grant.delegate)];
    let root =
        root.into_iter().filter_map(move |(key, rights)| Some((vec!["grant", key], unknown_tool(rights)?)));
    let tasks = workload
        .tasks
        .iter()
        .filter_map(move |(name, task)| Some((vec!["tasks", name, "uses"], unknown_tool(&task.uses)?)));
    let models = workload.workers.iter().filter_map(|(name, worker)| {
        let model = worker.model.as_ref().filter(|model| !applied.config().models.contains_key(*model))?;
        let problem = Problem::error(format!("no [models.{model}] is applied"));
        Some((vec!["workers", name, "model"], problem.suggest(model, applied.config().models.keys())))
    });
    root.chain(tasks).chain(models)
}
