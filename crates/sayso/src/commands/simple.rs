//! `sayso allow`, `ask` and `deny`

use std::{collections::BTreeMap, fs, path::Path};

use sayso_core::{
    Applied, Caller, Problem, Problems, Source, SourceFile, Verdict, World,
    policy::{Rule, SimpleCase},
    tool::Tool,
};
use sayso_runtime::Machine;
use serde_json::json;

use crate::{
    agents::settings::saved_like,
    changes,
    draft::observe_warnings,
    failure::{Failure, Result},
    project::{Files, Project, administrator, replace_file},
    ui,
};

/// Where the rules go when the policy is a folder.
const OWN_FILE: &str = "sayso.cedar";
/// A name that no rule singles out.
const ANYTHING: &str = "\u{1f}";

#[derive(clap::Args)]
#[command(after_help = "\
The rules are plain Cedar in your policy, for every caller. Giving the same tool and resource again
replaces them. Exits 1 if another rule still wins.

Examples:
  sayso allow git.git_status
  sayso ask   git.git_commit
  sayso allow fs.write_file --resource './src/*'
  sayso deny  fs --resource '*/.env'")]
pub struct Args {
    /// SERVER.TOOL, or a server for all its tools
    tool: String,
    /// Only this resource; * stands for anything
    #[arg(long, value_name = "PATTERN")]
    resource: Option<String>,
}

pub async fn run(project: &Project, verdict: Verdict, args: Args) -> Result {
    let (mut files, runtime) = (project.files()?, project.runtime().await?);
    let current = runtime.applied();
    if current.version() == 0 {
        return Err(Failure::refused("nothing is applied yet").with_help("run `sayso apply` first"));
    }
    if !files.are_applied(current.bundle()) {
        return Err(Failure::refused(
            "the files differ from what is applied, and this would put them in force unseen",
        )
        .with_help("run `sayso apply` first"));
    }
    let action = args.tool.strip_suffix(".*").unwrap_or(&args.tool);
    let tools = tools_of(&current, action)?;
    let resource = args.resource.map(|pattern| resource_for(&pattern, &tools)).transpose()?;
    let case = SimpleCase { verdict, action, resource: resource.as_deref() };

    let before = files.policy.clone();
    rewrite(&mut files, &case)?;
    let draft = Applied::new(0, files.bundle(current.bundle().servers.clone()))?;
    Problems::check(draft.problems(Some(&files.config_file)))?;
    if files.policy != before {
        // If applying then fails, the files merely differ, which `sayso apply` mends.
        files
            .policy
            .iter()
            .filter(|file| !before.contains(file))
            .try_for_each(|file| save(&files.root, file))?;
        runtime
            .apply(
                current.version(),
                project.files()?.bundle(draft.bundle().servers.clone()),
                &administrator(),
            )
            .await?;
    }
    changes::show(&changes::between(&current, &draft), project.json)?;
    let version = runtime.applied().version();
    if project.json {
        ui::json(&json!({ "version": version }))?
    } else {
        ui::done(&format!("Version {version} is in force."))?
    }

    let mut problems = obstacles(&draft, &case, &tools);
    problems.extend(observe_warnings(&draft));
    ui::problems(&Problems::check(problems)?, project.json);
    Ok(())
}

fn tools_of<'a>(applied: &'a Applied, action: &str) -> Result<Vec<&'a Tool>> {
    let tools: Vec<_> = applied
        .tools()
        .filter(|tool| !tool.is_agent())
        .chain(applied.agent_tools())
        .filter(|tool| tool.name() == action || tool.server() == action)
        .map(|tool| &**tool)
        .collect();
    if tools.is_empty() && !applied.is_unreached(action) {
        let problem = Problem::error(format!("there is no tool or server `{action}`"));
        return Err(Failure::Usage(vec![match applied.tools().find(|tool| tool.own_name() == action) {
            Some(tool) => problem.help(format!("did you mean `{}`?", tool.name())),
            None => problem.suggest(action, applied.tools().map(|tool| tool.name())),
        }]));
    }
    Ok(tools)
}

/// The pattern as policy will see it. One that could never match would make a `deny` do nothing.
fn resource_for(pattern: &str, tools: &[&Tool]) -> Result<String> {
    if let Some(tool) = tools.first().filter(|_| tools.iter().all(|tool| tool.config().resource.is_none())) {
        return Err(Failure::usage(format!(
            "`{}` does not say what it acts on, so no pattern could match",
            tool.name()
        ))
        .with_help(format!(
            "set `resource`, such as \"{{path}}\", under [tools.\"{}\"] and run `sayso apply`",
            tool.name()
        )));
    }
    let mut declaring =
        tools.iter().filter(|tool| tool.config().resource.is_some() && !tool.is_built_in()).peekable();
    if pattern.starts_with('*') || declaring.peek().is_none() || !declaring.all(|tool| tool.acts_on_paths()) {
        return Ok(pattern.to_owned());
    }
    let from_home = pattern.strip_prefix("~/").and_then(|rest| Some(std::env::home_dir()?.join(rest)));
    Ok(Machine
        .resolve(&std::path::absolute(from_home.unwrap_or(pattern.into()))?)?
        .to_string_lossy()
        .into_owned())
}

fn rewrite(files: &mut Files, case: &SimpleCase<'_>) -> Result {
    let in_folder = files.root.join(&files.policy_path).is_dir();
    let target = if in_folder { files.policy_path.join(OWN_FILE) } else { files.policy_path.clone() };
    let target = target.to_string_lossy();
    if !files.policy.iter().any(|file| file.name == target) {
        files.policy.push(SourceFile::new(target.clone(), ""));
    }
    for file in &mut files.policy {
        file.text = case.remove_from(file)?;
        if file.name == target {
            let kept = file.text.trim_end();
            file.text = format!("{kept}{}{}", if kept.is_empty() { "" } else { "\n\n" }, case.rules());
        }
    }
    Ok(())
}

fn save(root: &Path, file: &SourceFile) -> Result {
    let path = root.join(&file.name);
    replace_file(&path, &saved_like(&fs::read_to_string(&path).unwrap_or_default(), &file.text), false)
}

/// The other rules that override the new ones: an error where they do for every call of some caller.
fn obstacles(applied: &Applied, case: &SimpleCase<'_>, tools: &[&Tool]) -> Vec<Problem> {
    let resource = case.resource.map(|pattern| pattern.replace('*', ANYTHING));
    let names = applied
        .config()
        .callers
        .keys()
        .map(String::as_str)
        .chain([ANYTHING])
        .chain(applied.policy().forbidden_callers());
    let callers: Vec<_> = names
        .flat_map(|name| Source::ALL.iter().map(|&source| Caller { source, ..Caller::local(name) }))
        .collect();
    let mut found = BTreeMap::<&str, (&Rule, bool)>::new();
    for (tool, caller) in tools
        .iter()
        .filter(|_| case.verdict != Verdict::Deny)
        .flat_map(|tool| callers.iter().map(move |it| (tool, it)))
    {
        let outlook = applied.policy().outlook(
            &applied.subject(caller, tool),
            resource.as_deref(),
            case.verdict == Verdict::Ask,
        );
        let sure = outlook.sure_forbids.into_iter().map(|rule| (rule, true));
        for (rule, wins) in sure.chain(outlook.possible_forbids.into_iter().map(|rule| (rule, false))) {
            found.entry(rule.id()).or_insert((rule, false)).1 |= wins;
        }
    }
    let problem = |(rule, wins): (&Rule, bool)| {
        match wins {
            true => Problem::error(format!("the rule `{}` still wins", rule.id()))
                .help("edit or remove it, then run `sayso apply`"),
            false => Problem::warning(format!("the rule `{}` can still stop some of these calls", rule.id())),
        }
        .at(rule.place())
    };
    found.into_values().filter(|(rule, _)| !case.owns(rule)).map(problem).collect()
}
