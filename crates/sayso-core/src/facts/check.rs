//! Holds a tool's facts, lock and claims against the tools that the servers really have.

use super::{FACTS, Fact};
use crate::{
    Applied, Problem, Template,
    config::Effect,
    tool::{Shape, Tool, Values},
};

/// Each problem comes with the keys, in the tool's table, that lead to it.
pub(crate) fn problems<'a>(applied: &Applied, tool: &'a Tool) -> Vec<(Vec<&'a str>, Problem)> {
    let mut found = Vec::new();
    let mut report = |keys: &[&'a str], checked: Result<(), Problem>| {
        found.extend(checked.err().map(|it| (keys.to_vec(), it)))
    };
    for fact in tool.facts() {
        report(&[FACTS, &fact.name], check_fact(applied, tool, fact));
    }
    report(&["lock"], tool.locks().iter().try_for_each(|lock| check_holes(tool, lock)));
    let by_path = |paths: &[String]| paths.iter().try_for_each(|path| check_path(tool, path.split('.')));
    report(&["expect"], by_path(tool.required_claims()));
    report(&["approval", "unchanged"], by_path(tool.config().approval.unchanged()));
    found
}

fn check_fact(applied: &Applied, tool: &Tool, fact: &Fact) -> Result<(), Problem> {
    for template in fact.templates() {
        check_holes(tool, &template.map_err(Problem::error)?)?;
    }
    let output =
        fact.config.tool.as_ref().and_then(|name| Shape::of_output(applied.tool(name)?.definition()));
    if let Some((select, output)) = fact.config.select.as_ref().zip(output) {
        select.check(&output).map_err(|problem| Problem {
            message: format!("`{select}` finds nothing: the tool's output schema {}", problem.message),
            ..problem
        })?;
    }
    let mut needed: Vec<&String> = fact.needs.iter().collect();
    for at in 0.. {
        let Some(&name) = needed.get(at) else { break };
        if *name == fact.name {
            return Err(
                Problem::error(format!("the fact `{name}` is made from itself")).help("break the circle")
            );
        }
        for further in tool.facts().iter().filter(|other| other.name == *name).flat_map(|other| &other.needs)
        {
            needed.extend((!needed.contains(&further)).then_some(further));
        }
    }
    fact.config
        .tool
        .as_ref()
        .map_or(Ok(()), |name| check_read(applied, name, fact.config.args.keys(), "a fact"))
}

/// For a read that sayso makes itself. `role` is what it is made for.
pub(crate) fn check_read<'a>(
    applied: &Applied,
    name: &str,
    args: impl Iterator<Item = &'a String> + Clone,
    role: &str,
) -> Result<(), Problem> {
    let tool = match applied.tool(name) {
        None if applied.is_unreached(name) => return Ok(()),
        None => {
            return Err(Problem::error(format!("there is no tool `{name}`"))
                .suggest(name, applied.tools().map(|it| it.name())));
        }
        Some(tool) => tool,
    };
    if !tool.effects().contains(&Effect::Read) || tool.model().is_some() {
        return Err(Problem::error(format!("`{name}` cannot be {role}"))
            .help(format!("{role} is a server's tool with effect = \"read\"")));
    }
    let known = &tool.args().known;
    if let Some(arg) = args.clone().find(|arg| !tool.args().open && !known.contains_key(*arg)) {
        return Err(Problem::error(format!("`{name}` has no argument `{arg}`")).suggest(arg, known.keys()));
    }
    match known.iter().find(|(arg, field)| field.required && !args.clone().any(|given| given == *arg)) {
        Some((arg, _)) => {
            Err(Problem::error(format!("`{name}` needs the argument `{arg}`")).help("add it to `args`"))
        }
        None => Ok(()),
    }
}

fn check_holes(tool: &Tool, template: &Template) -> Result<(), Problem> {
    if let Some(name) = template.variables().find(|name| tool.args().known.contains_key(*name)) {
        let problem = Problem::error(format!("`${{{name}}}` reads the environment"));
        return Err(problem.help(format!("for the argument, write `{{{name}}}`")));
    }
    let text = template.to_string();
    let named = text.strip_prefix("facts.").and_then(|path| path.split('.').next());
    if tool.facts().iter().any(|fact| Some(&*fact.name) == named) {
        let problem = Problem::error(format!("`{text}` is only text"));
        return Err(problem.help(format!("for the fact, write `{{{text}}}`")));
    }
    template.holes().try_for_each(|path| match Values::fact_path(tool, path) {
        Some(path) => check_path(tool, path.iter().map(String::as_str)),
        // One that is a whole value is passed on as it is, so it may be an object.
        None => tool.check_hole(path, template.whole().is_some()).map(drop),
    })
}

fn check_path<'a>(tool: &Tool, mut path: impl Iterator<Item = &'a str>) -> Result<(), Problem> {
    let name = path.next().unwrap_or_default();
    let fact = tool.facts().iter().find(|fact| fact.name == name).ok_or_else(|| {
        Problem::error(format!("`{}` has no fact `{name}`", tool.name()))
            .suggest(name, tool.facts().iter().map(|fact| &fact.name))
    })?;
    let mut shape = &fact.shape;
    for step in path {
        let missing = || Problem::error(format!("the fact `{name}` has no field `{step}`"));
        shape = match (shape, shape.item()) {
            (Shape::Set(item), _) if step.parse::<usize>().is_ok() => item,
            (_, Shape::Record(fields)) if let Some(field) = fields.known.get(step) => &field.shape,
            (_, Shape::Record(fields)) if !fields.open => {
                return Err(missing().suggest(step, fields.known.keys()));
            }
            (_, Shape::Record(_) | Shape::Opaque) => break,
            _ => return Err(missing()),
        };
    }
    Ok(())
}
