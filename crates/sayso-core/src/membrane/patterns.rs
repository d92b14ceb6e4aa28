//! Patterns, for values in plain text.

use std::{ops::Range, sync::Arc};

use regex_automata::{
    Input,
    hybrid::regex::{Cache, Regex},
    util::pool::Pool,
};

use super::Withheld;

const ACCOUNT: &str = r"\b[0-9]{12}\b|/subscriptions/[0-9a-fA-F-]{36}";
/// To settle on one match, a search may have to read to the end of the text, and so again for each of the
/// next. All of them together may read this many times its length.
const MAX_EFFORT: usize = 16;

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
    (
        "email",
        // Any other apostrophe is more likely a quotation mark, as in b'pat@…'.
        r"(?x) (?: [A-Za-z0-9._+-]* \b [DdOo] ' )? [A-Za-z0-9\xC0-\u052F._%+-]+
        @ (?: [A-Za-z0-9\xC0-\u052F-]+ \. )+ [A-Za-z\xC0-\u052F]{2,}",
    ),
    (
        "resource",
        r"(?x)
        \b arn:aws[a-z-]*:[a-z0-9-]+:[a-z0-9-]*:[0-9a-z]*:[A-Za-z0-9_+=.@:/*-]*[A-Za-z0-9*]
        | \b (?:i|ami|vol|snap|vpc|subnet|sg|eni|igw|nat|rtb|acl|eipalloc|lt|r) - [0-9a-f]{8,} \b
        | \b (?:ip|ec2) (?:-[0-9]{1,3}){4} (?: [a-z0-9.-]* \. (?:internal|amazonaws\.com) )? \b
        | /subscriptions/ [0-9a-fA-F-]{36} /resource[Gg]roups/ [A-Za-z0-9_./-]* [A-Za-z0-9]
        | \b projects/ [a-z][a-z0-9-]+ / (?:zones|regions|global|locations) / [A-Za-z0-9_./-]* [A-Za-z0-9]",
    ),
    ("account", ACCOUNT),
    (
        "ip",
        r"(?x)
        \b (?: (?:25[0-5]|2[0-4][0-9]|1?[0-9]?[0-9]) \. ){3} (?:25[0-5]|2[0-4][0-9]|1?[0-9]?[0-9]) \b
        | \b [23fF][0-9a-fA-F]{3} (?: (?: :[0-9a-fA-F]{1,4} ){7} \b
            | (?: :[0-9a-fA-F]{1,4} )* : (?: (?: :[0-9a-fA-F]{1,4} )+ \b | : ) )",
    ),
];

/// Some patterns, searched for together.
pub(super) struct Patterns {
    regex: Arc<Regex>,
    caches: Pool<Cache, Box<dyn Fn() -> Cache + Send + Sync>>,
    /// The place among them of the built-in one for accounts.
    account: Option<usize>,
}

impl Patterns {
    pub fn new<T: AsRef<str>>(patterns: &[T]) -> Result<Self, String> {
        let sources: Vec<_> =
            patterns.iter().map(|pattern| with_ascii_boundaries(pattern.as_ref())).collect();
        let regex = Arc::new(Regex::new_many(&sources).map_err(|error| error.to_string())?);
        let own = regex.clone();
        Ok(Self {
            regex,
            caches: Pool::new(Box::new(move || own.create_cache())),
            account: patterns.iter().position(|pattern| pattern.as_ref() == ACCOUNT),
        })
    }

    /// Gives `take` each match in turn, with its pattern's place.
    pub fn search(
        &self,
        text: &[u8],
        mut take: impl FnMut(Range<usize>, usize) -> Result<(), Withheld>,
    ) -> Result<(), Withheld> {
        let (mut cache, mut input, mut effort) = (self.caches.get(), Input::new(text), 0);
        loop {
            let (read, clears) = (cache.forward().search_total_len(), cache.forward().clear_count());
            let found = self.regex.try_search(&mut cache, &input).map_err(|_| Withheld::TooCostly)?;
            let Some(found) = found else { return Ok(()) };
            let cache = cache.forward();
            // When the cache is cleared its count starts again, from a place that the search had passed.
            effort += match cache.clear_count() == clears {
                true => cache.search_total_len() - read,
                false => cache.search_total_len() + (found.end() - input.start()),
            };
            if effort > MAX_EFFORT * (text.len() + (64 << 10)) {
                return Err(Withheld::TooCostly);
            }
            let pattern = found.pattern().as_usize();
            if self.account != Some(pattern) || !ends_in_longer_token(&text[..found.start()]) {
                take(found.range(), pattern)?;
            }
            input.set_start(found.end());
        }
    }
}

/// Whether twelve digits after this would be a number's decimal places, or the last group of a UUID.
fn ends_in_longer_token(before: &[u8]) -> bool {
    let is_group = |group: &[u8]| group[0] == b'-' && group[1..].iter().all(u8::is_ascii_hexdigit);
    match before {
        [.., b'0'..=b'9', b'.'] => true,
        [groups @ .., b'-'] => groups.last_chunk::<15>().is_some_and(|three| three.chunks(5).all(is_group)),
        _ => false,
    }
}

/// The one engine that can say how much it has read knows no Unicode word boundary.
fn with_ascii_boundaries(pattern: &str) -> String {
    let ascii = |piece: &str| piece.replace(r"\b", r"(?-u:\b)").replace(r"\B", r"(?-u:\B)");
    pattern.split(r"\\").map(ascii).collect::<Vec<_>>().join(r"\\")
}

pub fn check_pattern(pattern: &str) -> Result<(), String> {
    if pattern.contains(|c: char| c.is_control() && !c.is_whitespace()) {
        return Err(
            r"this pattern holds a control character; in double quotes \b is one, so use single quotes"
                .into(),
        );
    }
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
    Patterns::new(&[pattern]).map(drop)
}
