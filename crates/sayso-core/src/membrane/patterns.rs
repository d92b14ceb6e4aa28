//! Patterns, for values in plain text.

use regex_automata::meta::Regex;

/// Each name is also the kind of its handles. Of two that start at one place, the earlier wins.
pub const BUILT_IN: [(&str, &str); 5] = [
    (
        super::SECRET,
        r"(?x)
        -----BEGIN\ [A-Z\ ]*PRIVATE\ KEY-----[A-Za-z0-9+/=,:\ \t\r\n-]*?-----END\ [A-Z\ ]*PRIVATE\ KEY-----
        | \b (?: (?:AKIA|ASIA) [A-Z0-9]{16} \b
            | (?: gh[pousr]_ | github_pat_ | glpat- | npm_ | hf_ | pypi- | sayso_ | sk- | [sr]k_(?:live|test)_
                | xox[abeprs]- | AIza ) [A-Za-z0-9_-]{20,}
            | eyJ [A-Za-z0-9_-]+ \. eyJ [A-Za-z0-9_-]+ \. [A-Za-z0-9_-]* )",
    ),
    ("email", r"[A-Za-z0-9\xC0-\u052F._%+-]+@(?:[A-Za-z0-9\xC0-\u052F-]+\.)+[A-Za-z\xC0-\u052F]{2,}"),
    (
        "resource",
        r"(?x)
        \b arn:aws[a-z-]*:[a-z0-9-]+:[a-z0-9-]*:[0-9a-z]*:[A-Za-z0-9_+=.@:/*-]*[A-Za-z0-9*]
        | \b (?:i|ami|vol|snap|vpc|subnet|sg|eni|igw|nat|rtb|acl|eipalloc|lt|r) - [0-9a-f]{8,} \b
        | \b (?:ip|ec2) (?:-[0-9]{1,3}){4} (?: [a-z0-9.-]* \. (?:internal|amazonaws\.com) )? \b
        | /subscriptions/ [0-9a-fA-F-]{36} /resource[Gg]roups/ [A-Za-z0-9_./-]* [A-Za-z0-9]
        | \b projects/ [a-z][a-z0-9-]+ / (?:zones|regions|global|locations) / [A-Za-z0-9_./-]* [A-Za-z0-9]",
    ),
    ("account", r"\b[0-9]{12}\b|/subscriptions/[0-9a-fA-F-]{36}"),
    (
        "ip",
        r"(?x)
        \b (?: (?:25[0-5]|2[0-4][0-9]|1?[0-9]?[0-9]) \. ){3} (?:25[0-5]|2[0-4][0-9]|1?[0-9]?[0-9]) \b
        | \b [23fF][0-9a-fA-F]{3} (?: (?: :[0-9a-fA-F]{1,4} ){7} \b
            | (?: :[0-9a-fA-F]{1,4} )* : (?: (?: :[0-9a-fA-F]{1,4} )+ \b | : ) )",
    ),
];

/// A Unicode word boundary would take the search off its fast engine at each gap between two strings.
fn with_ascii_boundaries(pattern: &str) -> String {
    let pieces = pattern.split(r"\\").map(|piece| piece.replace(r"\b", r"(?-u:\b)"));
    pieces.collect::<Vec<_>>().join(r"\\")
}

pub(super) fn compile<'a>(patterns: impl Iterator<Item = &'a str>) -> Result<Regex, String> {
    Regex::new_many(&patterns.map(with_ascii_boundaries).collect::<Vec<_>>())
        .map_err(|error| error.to_string())
}

pub fn check_pattern(pattern: &str) -> Result<(), String> {
    let parsed = regex_syntax::parse(pattern).map_err(|error| {
        let cause = error.to_string();
        format!("this is not a regular expression: {}", cause.rsplit("error: ").next().unwrap_or_default())
    })?;
    if parsed.properties().minimum_len() == Some(0) {
        return Err("this pattern matches empty text; make it need at least one character".into());
    }
    if parsed.properties().look_set().contains_anchor() {
        return Err(r"a pattern is searched for anywhere, so it can have no ^ or $; use \b".into());
    }
    compile([pattern].into_iter()).map(drop)
}
