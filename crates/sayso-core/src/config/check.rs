//! What a config must satisfy beyond its types.

use super::{
    ArgConfig, ArgType, Config, FactConfig, MODEL_SERVER, RESERVED_SERVERS, ServerConfig, ToolConfig, covers,
    toml_file::locate,
};
use crate::{
    Problem, SourceFile, Span, check_name,
    membrane::{BUILT_IN, check_kind, check_pattern},
    tool::agent,
};

/// Cedar's decimals have four places.
const MAX_PLACES: u32 = 4;
/// A write holds its place in the queue for its lock while its facts are fetched.
const MAX_FACT_TIMEOUT: Span = Span::seconds(60);
const NO_WEB_ADDRESS: &str = "`url` must start with http:// or https://";

pub(super) fn problems(config: &Config, file: &SourceFile) -> Vec<Problem> {
    let mut found = Vec::new();
    let mut report = |path: &[&str], problem: Problem| found.push(problem.at(locate(file, path)));
    for (name, server) in &config.servers {
        if let Some((key, problem)) = server_problem(name, server) {
            report(&["servers", name, key], problem);
        }
    }
    for (name, model) in &config.models {
        if config.servers.contains_key(MODEL_SERVER) {
            let problem =
                Problem::error(format!("models are tools of `{MODEL_SERVER}`, and a server has that name"));
            report(&["models", name], problem.help("rename the server"));
        } else if let Err(message) = check_name(name) {
            report(&["models", name], Problem::error(message));
        } else if !is_web_address(&model.url) {
            report(&["models", name, "url"], Problem::error(NO_WEB_ADDRESS));
        }
    }
    let callers = config.callers.iter().map(|(name, caller)| ("callers", name, &caller.roles));
    for (table, name, roles) in
        callers.chain(config.approvers.iter().map(|(name, it)| ("approvers", name, &it.roles)))
    {
        if let Some(message) = roles.iter().chain([name]).find_map(|name| check_name(name).err()) {
            report(&[table, name], Problem::error(message));
        }
    }
    for (name, budget) in &config.budgets {
        let no_tools = budget.tools.0.is_empty().then(|| "`tools` is an empty list".to_owned());
        let no_window = budget
            .window
            .filter(|window| window.millis() == 0)
            .map(|_| "`window` must be longer than 0".into());
        if let Some(message) = check_name(name).err().or(no_tools).or(no_window) {
            report(&["budgets", name], Problem::error(message));
        }
    }
    if config.approval_url.as_ref().is_some_and(|url| url::Url::parse(url).is_err() || !url.contains("{id}"))
    {
        report(&["approval_url"], Problem::error("`approval_url` must be a URL with {id} in it"));
    }
    for (name, pattern) in &config.patterns {
        if let Err(message) = check_kind(name).and_then(|()| check_pattern(pattern)) {
            report(&["patterns", name], Problem::error(message));
        }
    }
    let patterns = || config.patterns.keys().map(String::as_str).chain(BUILT_IN.map(|(name, _)| name));
    for (pattern, table) in &config.tools {
        if let Some(name) = table.mask_patterns.iter().find(|name| !patterns().any(|known| known == *name)) {
            let problem = Problem::error(format!("there is no pattern `{name}`")).suggest(name, patterns());
            report(&["tools", pattern, "mask_patterns"], problem);
        }
        if let Some(message) =
            table.labels.iter().chain(table.binds.keys()).find_map(|name| check_name(name).err())
        {
            report(&["tools", pattern], Problem::error(message));
        }
        if let Err(message) = table.mask.values().try_for_each(|kind| check_kind(kind)) {
            report(&["tools", pattern, "mask"], Problem::error(message));
        }
        for (name, fact) in &table.facts {
            if let Err(message) = check_fact(name, fact) {
                report(&["tools", pattern, "facts", name], Problem::error(message));
            }
        }
        if let Some(problem) = tool_problem(config, pattern, table) {
            let key = if problem.message.starts_with("`resource`") { "resource" } else { "" };
            report(&["tools", pattern, key], problem);
        }
        for (name, arg) in &table.args {
            if let Some(problem) = arg_problem(arg) {
                report(&["tools", pattern, "args", name], problem);
            }
        }
    }
    found
}

fn server_problem(name: &str, server: &ServerConfig) -> Option<(&'static str, Problem)> {
    let plain = |byte: u8| byte.is_ascii_alphanumeric() || byte == b'-' || byte == b'_';
    let misplaced =
        |key, needs| Some((key, Problem::error(format!("`{key}` is only for a server with `{needs}`"))));
    if RESERVED_SERVERS.contains(&name) {
        return Some(("", Problem::error(format!("`{name}` is a reserved name")).help("rename the server")));
    }
    // `server__tool` must split in only one way.
    if !(1..=40).contains(&name.len())
        || !name.bytes().all(plain)
        || name.contains("__")
        || name.ends_with('_')
    {
        let help = "use up to 40 letters, digits, `-` and single `_` between them";
        return Some(("", Problem::error(format!("`{name}` cannot name a server")).help(help)));
    }
    match (&server.command, &server.url) {
        _ if !server.hosted && !server.describe.is_empty() => misplaced("describe", "hosted = true"),
        (None, None) if server.hosted => None,
        _ if server.hosted => Some(("hosted", Problem::error("a hosted server has no `command` or `url`"))),
        (Some(_), Some(_)) | (None, None) => Some((
            "",
            Problem::error(format!(
                "the server `{name}` needs either `command` or `url`, or else `hosted = true`"
            )),
        )),
        (Some(_), None) if !server.headers.is_empty() => misplaced("headers", "url"),
        (None, Some(_)) if !server.args.is_empty() => misplaced("args", "command"),
        (None, Some(_)) if !server.env.is_empty() => misplaced("env", "command"),
        (None, Some(_)) if server.cwd.is_some() => misplaced("cwd", "command"),
        (None, Some(url)) if !is_web_address(url) => Some(("url", Problem::error(NO_WEB_ADDRESS))),
        _ => None,
    }
}

fn is_web_address(url: &str) -> bool {
    ["http://", "https://", "${"].iter().any(|start| url.starts_with(start))
}

fn tool_problem(config: &Config, pattern: &str, table: &ToolConfig) -> Option<Problem> {
    let server = pattern.split_once('.').map_or(pattern, |(server, _)| server);
    if !pattern.contains(['.', '*']) {
        let help = format!("write the server and the tool in quotes, as in [tools.\"{pattern}.TOOL\"]");
        return Some(Problem::error(format!("`{pattern}` is not a tool's name")).help(help));
    }
    if !server.contains('*')
        && server != agent::SERVER
        && !config.servers.keys().any(|name| covers(server, name))
    {
        return Some(
            Problem::error(format!("there is no server `{server}`")).suggest(server, config.servers.keys()),
        );
    }
    let no_resource = table.resource.as_ref().is_some_and(|templates| templates.0.is_empty());
    no_resource.then(|| Problem::error("`resource` is an empty list").help("name one, or leave the key out"))
}

fn check_fact(name: &str, fact: &FactConfig) -> Result<(), String> {
    let misplaced = |keys, needs| Err(format!("{keys} only for a fact with `{needs}`"));
    match (&fact.tool, &fact.url) {
        _ if name.is_empty() || name.contains(['.', '{', '}']) => Err("a fact's name can have no dot or brace".into()),
        (Some(_), Some(_)) | (None, None) => Err(format!("the fact `{name}` needs either `tool` or `url`")),
        (Some(_), None) if !(fact.headers.is_empty() && fact.mask.is_empty() && fact.vouches.is_empty()) => misplaced("`headers`, `mask` and `vouches` are", "url"),
        (None, Some(_)) if !fact.args.is_empty() => misplaced("`args` is", "tool"),
        (None, Some(url)) if !url.has_fixed_origin() => {
            Err("`url` must start with http://, https:// or a variable, and can have holes only in its path and query".into())
        }
        _ if fact.timeout.is_some_and(|time| time.millis() == 0 || time > MAX_FACT_TIMEOUT) => {
            Err(format!("a fact's `timeout` must be above 0 and at most {MAX_FACT_TIMEOUT}"))
        }
        _ => fact.mask.values().try_for_each(|kind| check_kind(kind)),
    }
}

fn arg_problem(arg: &ArgConfig) -> Option<Problem> {
    let is_decimal = arg.kind == Some(ArgType::Decimal);
    match arg {
        ArgConfig { handle: Some(kind), .. } if let Err(message) = check_kind(kind) => {
            Some(Problem::error(message))
        }
        _ if arg.is_secret() && (arg.target || arg.text) => {
            Some(Problem::error("a target is recorded and shown to approvers, so it cannot be secret"))
        }
        ArgConfig { base: Some(_), kind, .. } if !matches!(kind, Some(ArgType::Path | ArgType::Shell)) => {
            Some(Problem::error("`base` is only for `type = \"path\"` or `\"shell\"`"))
        }
        ArgConfig { kind: Some(ArgType::Shell | ArgType::Sql), .. } if arg.secret || arg.handle.is_some() => {
            Some(Problem::error(
                "a command or a statement is recorded as it is judged, so it cannot be secret or a handle",
            ))
        }
        ArgConfig { places: Some(_), .. } if !is_decimal => {
            Some(Problem::error("`places` is only for `type = \"decimal\"`"))
        }
        ArgConfig { places: Some(places), .. } if *places > MAX_PLACES => Some(
            Problem::error(format!("`places` can be at most {MAX_PLACES}, as in Cedar's decimals"))
                .help("for finer amounts, have the tool take an integer of the smallest unit"),
        ),
        _ => None,
    }
}
