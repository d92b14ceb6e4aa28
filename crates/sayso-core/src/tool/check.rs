//! Holds the `[tools]` tables against the tools that the servers really have.

use super::{Field, Fields, Shape, Tool, Values};
use crate::{
    Applied, Problem, Selector, SourceFile, Template,
    config::{
        Amount, ArgConfig, ArgType, Budget, Idempotency, ToolConfig, covers,
        toml_file::{locate, locate_exactly},
    },
    facts,
    text::suggest,
};

/// `file` is the config's text, if at hand, to give each problem its line.
pub(crate) fn config_problems(applied: &Applied, file: Option<&SourceFile>) -> Vec<Problem> {
    let mut found = Vec::new();
    let mut report =
        |path: &[&str], problem: Problem| found.push(problem.at(file.and_then(|it| locate(it, path))));
    for (pattern, table) in &applied.config().tools {
        let covered = |tool: &&Tool| {
            let is_meant = !tool.is_built_in
                && tool.model.is_none()
                && (!tool.is_agent() || pattern.starts_with("agent."));
            tool.name == *pattern || is_meant && covers(pattern, &tool.name)
        };
        let tools: Vec<&Tool> = applied.tools().map(|tool| &**tool).filter(covered).collect();
        let server = pattern.split_once('.').map_or("*", |(server, _)| server);
        if applied.tool(pattern).is_none() && applied.unreached().any(|name| covers(server, name)) {
            continue;
        }
        if tools.is_empty() {
            let problem = Problem::error(format!("no tool matches `{pattern}`"));
            report(&["tools", pattern], problem.suggest(pattern, applied.tools().map(|tool| tool.name())));
        } else if let Some((name, problem)) = unknown_argument(table, &tools) {
            report(&["tools", pattern, "args", name], problem);
        } else if let Some(problem) = table.mask.keys().find_map(|path| unknown_field(path, &tools)) {
            report(&["tools", pattern, "mask"], problem);
        } else if let Some(problem) =
            table.vouches.iter().chain(table.binds.values()).find_map(|path| unknown_field(path, &tools))
        {
            report(
                &["tools", pattern],
                Problem { message: problem.message.replace("masks nothing", "selects nothing"), ..problem },
            );
        }
    }
    for (name, budget) in &applied.config().budgets {
        let may_come = |pattern: &str| {
            applied.unreached().any(|name| covers(pattern.split('.').next().unwrap_or("*"), name))
        };
        let matches =
            |pattern: &&String| may_come(pattern) || applied.tools().any(|tool| covers(pattern, &tool.name));
        if let Some(pattern) = budget.tools.0.iter().find(|pattern| !matches(pattern)) {
            let problem = Problem::error(format!("no tool matches `{pattern}`"));
            report(
                &["budgets", name, "tools"],
                problem.suggest(pattern, applied.tools().map(|tool| tool.name())),
            );
        }
    }
    for tool in applied.tools() {
        let tables = applied.config().tables_for(&tool.name);
        let setter = |sets: fn(&ToolConfig) -> bool| {
            tables.iter().rfind(|(_, table)| sets(table)).map_or("", |it| it.0)
        };
        for template in tool.config.resource.iter().flat_map(|templates| &templates.0) {
            if let Err(problem) = tool.check_holes(template) {
                report(&["tools", setter(|table| table.resource.is_some()), "resource"], problem);
            }
        }
        if let Some(Err(problem)) =
            tool.config.environment.as_ref().map(|template| tool.check_environment(template))
        {
            report(&["tools", setter(|table| table.environment.is_some()), "environment"], problem);
        }
        if let Some(Err(problem)) = tool.config.cost.as_ref().map(|cost| tool.check_amount(cost)) {
            report(&["tools", setter(|table| table.cost.is_some()), "cost"], problem);
        }
        if let Err(problem) = tool.check_split() {
            report(&["tools", setter(|table| !table.args.is_empty() || table.resource.is_some())], problem);
        }
        if let Err(problem) = tool.check_idempotency() {
            report(&["tools", setter(|table| table.idempotency.is_some()), "idempotency"], problem);
        }
        if let Err(problem) = tool.check_probe(applied) {
            report(&["tools", setter(|table| table.probe.is_some()), "probe"], problem);
        }
        for (keys, problem) in
            facts::problems(applied, tool).into_iter().chain(tool.membrane_problems(applied))
        {
            let is_set = |name: &&str| {
                file.and_then(|file| locate_exactly(file, &[&["tools", name], &keys[..]].concat())).is_some()
            };
            let table = tables.iter().map(|(name, _)| *name).rfind(is_set).unwrap_or(&tool.name);
            report(&[&["tools", table], &keys[..]].concat(), problem);
        }
        for (name, budget) in &tool.budgets {
            if let Err(problem) = tool.check_budget(budget) {
                report(&["budgets", name], problem);
            }
        }
        if let Err(cause) = tool.validator() {
            let message = format!("`{}` cannot be called, because its schema is invalid: {cause}", tool.name);
            report(&[], Problem::warning(message).help("this is a fault in its server"));
        }
    }
    found
}

/// A pattern may declare an argument that only some of its tools have, but not one that none has.
fn unknown_argument<'a>(table: &'a ToolConfig, tools: &[&Tool]) -> Option<(&'a str, Problem)> {
    let (name, _) = table.args.iter().find(|(name, arg)| {
        !tools.iter().any(|tool| tool.args.clone().declare(&tool.args.split_path(name), arg))
    })?;
    let problem = match tools {
        [tool] => format!("`{}` has no argument `{name}`", tool.name),
        _ => format!("none of these tools has an argument `{name}`"),
    };
    Some((name, Problem::error(problem).suggest(name, tools.iter().flat_map(|tool| tool.args.paths()))))
}

/// A path that finds nothing would leave the field that it was meant for in view.
fn unknown_field(path: &Selector, tools: &[&Tool]) -> Option<Problem> {
    let problem = |tool: &&Tool| path.check_loosely(&Shape::of_output(&tool.definition)?).err();
    let problem = tools.iter().map(problem).collect::<Option<Vec<_>>>()?.pop()?;
    let message = format!("`{path}` masks nothing: the tool's output schema {}", problem.message);
    Some(Problem { message, ..problem })
}

impl Tool {
    /// Whether its resources are whole `path` arguments, and so always absolute.
    pub fn acts_on_paths(&self) -> bool {
        let is_path = |template: &Template| {
            let field = template.whole().and_then(|path| self.check_hole(path, false).ok());
            field.is_some_and(|field| matches!(field.shape.item(), Shape::Declared(ArgType::Path, _)))
        };
        self.config.resource.as_ref().is_some_and(|templates| templates.0.iter().all(is_path))
    }

    /// The field that each hole names.
    pub(crate) fn check_holes(&self, template: &Template) -> Result<Vec<Field>, Problem> {
        template.holes().map(|path| self.check_hole(path, false)).collect()
    }

    pub(crate) fn check_hole(&self, path: &[String], takes_objects: bool) -> Result<Field, Problem> {
        if Values::fact_path(self, path).is_some() {
            return Err(Problem::error("only a fact or a lock can be made from facts")
                .help("use the call's arguments here"));
        }
        self.hole(&self.args, path, takes_objects)
    }

    fn hole(&self, fields: &Fields, path: &[String], takes_objects: bool) -> Result<Field, Problem> {
        let (name, rest) = path.split_first().ok_or_else(|| Problem::error("a hole is empty"))?;
        let field = fields.known.get(name).ok_or_else(|| {
            let problem =
                Problem::error(format!("`{}` has no argument `{name}` to fill this template", self.name));
            match fields.known.len() {
                0 => problem.help(format!("give [tools.\"{}\"] a template of its own", self.name)),
                _ => problem.suggest(name, fields.known.keys()),
            }
        })?;
        match (field.shape.item(), field.shape.item().seen().as_ref(), rest) {
            _ if field.secret => {
                Err(Problem::error(format!("`{name}` is secret, so no template may use it")))
            }
            (_, Shape::Record(inner), [_, ..]) => self.hole(inner, rest, takes_objects),
            (Shape::Record(inner), _, [])
                if !takes_objects || inner.known.values().any(|field| field.secret) =>
            {
                Err(Problem::error(format!("`{name}` is an object; name one of its fields"))
                    .suggest("", inner.known.keys()))
            }
            (_, _, []) => Ok(field.clone()),
            (_, _, [part, ..]) => Err(Problem::error(format!("`{name}` has no field `{part}`"))
                .help("declare the argument's `type`, such as \"url\" or \"email\"")),
        }
    }

    fn check_budget(&self, budget: &Budget) -> Result<(), Problem> {
        budget.templates().try_for_each(|template| self.check_holes(template).map(drop))?;
        budget.amount.as_ref().map_or(Ok(()), |amount| self.check_amount(amount))
    }

    fn check_amount(&self, amount: &Amount) -> Result<(), Problem> {
        match self.check_holes(&amount.0)?.iter().any(|field| field.handle.is_some()) {
            true => Err(Problem::error(format!("`{}` takes its amount as a handle", self.name))
                .help("what is left of the budget would give the value away; do not mask it")),
            false => Ok(()),
        }
    }

    /// A command or a statement that was not split would be judged as one string.
    fn check_split(&self) -> Result<(), Problem> {
        let own = self.split().map(|(name, ..)| name);
        let is_passed_over = |(path, arg): &(&String, &ArgConfig)| {
            matches!(arg.kind, Some(ArgType::Shell | ArgType::Sql))
                && Some(path.as_str()) != own
                && self.args.paths().contains(path)
        };
        if let Some((path, _)) = self.config.args.iter().find(is_passed_over) {
            let problem = Problem::error(format!(
                "`{path}` of `{}` cannot be split into commands or statements",
                self.name
            ));
            return Err(problem.help("a tool can have one such argument, at the top level"));
        }
        let is_whole =
            |it: &Template| it.whole().is_some_and(|path| path.len() == 1 && Some(path[0].as_str()) == own);
        match own.filter(|_| !self.config.resource.iter().flat_map(|it| &it.0).all(is_whole)) {
            Some(name) => Err(Problem::error(format!("the resources of `{}` come from `{name}`", self.name))
                .help("leave `resource` out; a rule can read its other arguments in `context.args`")),
            None => Ok(()),
        }
    }

    fn check_idempotency(&self) -> Result<(), Problem> {
        let Some(Idempotency { from, pass, .. }) = &self.config.idempotency else { return Ok(()) };
        match from.iter().chain(pass).find(|name| !self.args.known.contains_key(*name)) {
            Some(name) => Err(Problem::error(format!("`{}` has no argument `{name}`", self.name))
                .suggest(name, self.args.known.keys())),
            None if pass.as_ref().is_some_and(|pass| from.contains(pass)) => {
                Err(Problem::error("the argument that is given the key cannot be part of it"))
            }
            None => Ok(()),
        }
    }

    fn check_probe(&self, applied: &Applied) -> Result<(), Problem> {
        let Some(probe) = &self.config.probe else { return Ok(()) };
        for template in probe.args.values().chain([&probe.equals]).flat_map(Template::all_in) {
            self.check_holes(&template.map_err(Problem::error)?)?;
        }
        let server = probe.tool.split_once('.').and_then(|(name, _)| applied.config().servers.get(name));
        if server.is_some_and(|server| server.hosted) {
            let problem = Problem::error(format!("`{}` is hosted, so it cannot be a probe", probe.tool));
            return Err(problem.help("a probe runs when no host is there: use a server's tool"));
        }
        facts::check_read(applied, &probe.tool, probe.args.keys(), "a probe")
    }

    /// Each comes with the keys, in the tool's table, that lead to it.
    fn membrane_problems(&self, applied: &Applied) -> Vec<(Vec<&str>, Problem)> {
        let mut found = Vec::new();
        for name in self.added_arguments().filter(|name| self.args.known.contains_key(*name)) {
            let problem = Problem::error(format!("`{}` already has an argument `{name}`", self.name));
            found.push((
                vec![name],
                problem.help(format!("leave this key out; a client can send `_meta[\"sayso/{name}\"]`")),
            ));
        }
        let tables = || applied.config().tools.values();
        let masks = || {
            tables().flat_map(|table| {
                [&table.mask].into_iter().chain(table.facts.values().map(|fact| &fact.mask))
            })
        };
        let kinds =
            || masks().flat_map(|mask| mask.values()).chain(tables().flat_map(|table| &table.mask_patterns));
        for (name, kind) in
            self.config.args.iter().filter_map(|(name, arg)| Some((name, arg.handle.as_ref()?)))
        {
            let problem = if self.is_hosted {
                Problem::error(format!("`{}` is hosted, so it can take no handle", self.name))
            } else if !kinds().any(|made| made == kind) {
                let help = suggest(kind, kinds())
                    .unwrap_or("declare it in the `mask` of a tool that returns it".into());
                Problem::warning(format!(
                    "nothing makes a handle of the kind `{kind}`, so every call is denied"
                ))
                .help(help)
            } else {
                continue;
            };
            found.push((vec!["args", name], problem));
        }
        if self.is_hosted && !self.config.mask.is_empty() {
            let problem =
                Problem::error(format!("`{}` is hosted, so sayso never sees its results", self.name));
            found.push((vec!["mask"], problem.help("mask them in the host")));
        }
        found
    }

    /// Otherwise the model could make up an environment that no rule mentions.
    fn check_environment(&self, template: &Template) -> Result<(), Problem> {
        if self.check_holes(template)?.iter().all(|field| field.is_enum) {
            return Ok(());
        }
        Err(Problem::error(format!(
            "the environment of `{}` can come only from an argument with an `enum`",
            self.name
        ))
        .help("give the argument an enum in the tool's schema, or set a fixed environment"))
    }
}
