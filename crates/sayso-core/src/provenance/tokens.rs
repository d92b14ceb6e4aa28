//! The one spelling of a value, and the values in a text.

use std::{collections::BTreeSet, path::Path};

/// Of one prompt. The rest are not the user's as far as sayso knows.
const MAX_TOKENS: usize = 20_000;
const MAX_PHRASE: usize = 64;
/// "The top 3 files" does not name the file 3.
const MIN_DIGITS: usize = 3;
/// Mail and chat programs make a link of a bare name with one of these endings. Any other takes a scheme, `www.` or a path.
const ENDINGS: &str = "com net org edu gov io co ai app dev me info biz xyz top site online link club shop ly tk ru cn uk de fr ch nl eu us ca in test example";

const FOLDED: char = ' ';
const PLAIN: &str = "http://";
/// A link may start after one of these.
const BEFORE_LINK: &str = "()[]<>\"'`|:=,;*";
/// How much of a word shows whether it is one.
const MAX_HOST: usize = 300;

/// What to look for, to learn whether a value was given.
pub struct Spellings {
    /// Any one of these will do.
    pub whole: Vec<String>,
    /// For a value of several words: so will all of these together, which are each two neighbours.
    pub pairs: Vec<String>,
}

impl Spellings {
    pub fn of(value: &str) -> Self {
        let words: Vec<_> = value.split_whitespace().take(MAX_PHRASE + 1).map(bare).collect();
        let pairs = words.windows(2).filter(|_| words.len() <= MAX_PHRASE && !words.contains(&"")).map(pair);
        Self { whole: vec![canonical(value)], pairs: pairs.collect() }
    }

    /// The user may have typed a resolved path from the project's folder, or from home.
    pub(super) fn of_path(path: &str, root: &Path, home: Option<&str>) -> Self {
        let from = |folder: &Path, start: &str| {
            Some(format!("{start}{}", Path::new(path).strip_prefix(folder).ok()?.to_str()?))
        };
        let others = [from(root, ""), from(root, "./"), home.and_then(|home| from(home.as_ref(), "~/"))];
        Self {
            whole: [path.to_owned()].into_iter().chain(others.into_iter().flatten()).collect(),
            pairs: Vec::new(),
        }
    }
}

/// Names, addresses and hosts are the same in any case. Identifiers and paths are not, and a mark keeps the two kinds apart.
pub(super) fn canonical(value: &str) -> String {
    let value = value.trim();
    if is_link(value) && !value.contains(char::is_whitespace) {
        let (rest, plain) = match strip_start(value, PLAIN) {
            Some(rest) => (rest, PLAIN),
            None => (strip_start(value, "https://").unwrap_or(value), ""),
        };
        let (host, path) = rest.split_at(rest.find(['/', '?', '#']).unwrap_or(rest.len()));
        return format!("{FOLDED}{plain}{}{}", host.to_lowercase(), path.trim_end_matches('/'));
    }
    let is_name = !value.is_empty() && value.chars().all(|c| c.is_alphabetic() || " '-".contains(c));
    // Only ASCII: the Kelvin sign's lower case is `k`.
    if is_name || value.contains('@') && !value.contains('/') {
        format!("{FOLDED}{}", value.to_ascii_lowercase())
    } else {
        value.to_owned()
    }
}

/// A link that is typed with no scheme, or with `http`, stands for both. One with `https` is never taken for `http`.
fn other_scheme(link: &str) -> Option<String> {
    let unschemed = || (!link.contains("://")).then(|| format!("{PLAIN}{link}"));
    strip_start(link, PLAIN).map(|rest| format!("https://{rest}")).or_else(unschemed).map(|it| canonical(&it))
}

fn strip_start<'a>(text: &'a str, start: &str) -> Option<&'a str> {
    text.split_at_checked(start.len()).filter(|(head, _)| head.eq_ignore_ascii_case(start)).map(|it| it.1)
}

/// A token less the punctuation around it. A dot or a slash at its start is part of a path, and a sign is part of a number.
fn bare(token: &str) -> &str {
    let is_mark = |c: char| !c.is_alphanumeric() && !"/_~".contains(c);
    token.trim_end_matches(is_mark).trim_start_matches(|c: char| is_mark(c) && !".-+#@".contains(c))
}

fn pair(words: &[&str]) -> String {
    words.join("\n").to_ascii_lowercase()
}

fn is_link(word: &str) -> bool {
    let (host, rest) = word.split_at(word.find(['/', '?', '#', ':']).unwrap_or(word.len()));
    let path = rest.strip_prefix(':').map_or(rest, |it| it.trim_start_matches(|c: char| c.is_ascii_digit()));
    let ending = host.rsplit_once('.').filter(|(name, _)| !name.is_empty() && !host.contains('@'));
    let is_host = |(_, ending): (_, &str)| {
        ENDINGS.split(' ').any(|it| it.eq_ignore_ascii_case(ending.trim_end_matches('_')))
            || path.starts_with('/') && ending.len() > 1 && ending.chars().all(char::is_alphabetic)
    };
    rest.starts_with("://")
        || ["//", "www.", "mailto:", "http:", "https:"].iter().any(|it| strip_start(word, it).is_some())
        || ending.is_some_and(is_host)
        || host.parse::<std::net::Ipv4Addr>().is_ok()
}

/// Also those in Markdown and HTML. One runs to the end of its word, unless a quote or a bracket was opened just before it.
pub(super) fn links(text: &str) -> Vec<&str> {
    let mut found = Vec::new();
    for mut rest in text.split_whitespace().filter(|word| word.contains(['.', ':', '/'])) {
        let mut opener = None;
        while !rest.is_empty() {
            let head = &rest[..rest.floor_char_boundary(MAX_HOST)];
            let head = head.split(|c| c != ':' && BEFORE_LINK.contains(c)).next().unwrap_or(head);
            let mut end = 0;
            if is_link(bare(head)) {
                let closed = match opener {
                    Some('(') => rest.rfind(')'),
                    Some('[') => rest.find("]("),
                    Some('<') => rest.find('>'),
                    Some('>') => rest.find("</"),
                    Some(quote @ ('"' | '\'' | '`')) => rest.find(quote),
                    _ => None,
                };
                end = closed.unwrap_or(rest.len());
                found.push(bare(&rest[..end]));
            }
            let Some(at) = rest[end..].find(|c| BEFORE_LINK.contains(c)).map(|at| at + end) else { break };
            (opener, rest) = (rest[at..].chars().next(), &rest[at + 1..]);
        }
    }
    found
}

/// All that a user's words name, each in its one spelling.
pub fn of_prompt(text: &str) -> BTreeSet<String> {
    let words: Vec<_> = text.split_whitespace().take(MAX_TOKENS).map(bare).collect();
    // `#general`, `@ana` and `...done` each also stand for what follows their mark.
    let inner = words.iter().filter_map(|word| word.strip_prefix("...").or(word.strip_prefix(['#', '@'])));
    let links = Vec::from_iter(links(text).into_iter().take(MAX_TOKENS));
    let single = words.iter().copied().chain(inner).chain(links.iter().copied());
    let says_something =
        |word: &&str| word.len() >= MIN_DIGITS || word.contains(|c: char| !c.is_ascii_digit());
    single
        .filter(says_something)
        .flat_map(|word| [canonical(word), word.to_owned()])
        .chain(words.windows(2).map(pair))
        .chain(links.iter().filter_map(|it| other_scheme(it)))
        .collect()
}

/// All that a tool might echo of a text that it is given, in lower case.
pub(super) fn echoes(text: &str) -> impl Iterator<Item = String> {
    let pieces = text.split(|c: char| c.is_whitespace() || ",;:=\"'<>()[]".contains(c));
    [text]
        .into_iter()
        .chain(text.split_whitespace().chain(pieces).map(bare))
        .map(|it| canonical(it).to_lowercase())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_whole_token_or_a_run_of_them_was_typed() {
        let prompt = of_prompt(
            "Mail 'Ana@Example.com', and (see https://Docs.example/Ab/). Pay DE89 3704 to Lunch Club: top 3, id 4471, ./a.md",
        );
        let was_typed = |value| {
            let Spellings { whole, pairs } = Spellings::of(value);
            whole.iter().any(|it| prompt.contains(it))
                || !pairs.is_empty() && pairs.iter().all(|it| prompt.contains(it))
        };
        for value in ["ana@example.com", "docs.example/Ab", "DE89 3704", "lunch club", "4471", "./a.md"] {
            assert!(was_typed(value), "{value}");
        }
        for value in [
            "example.com",
            "ana@example.com.evil.test",
            "docs.example/ab",
            "http://docs.example/Ab",
            "de89",
            "Club Lunch",
            "3",
            "447",
            "/a.md",
            "",
        ] {
            assert!(!was_typed(value), "{value}");
        }
    }

    #[test]
    fn links_are_found_in_markup_and_file_names_are_none() {
        let text = "See [a](http://a.zz/x), <img src=\"//b.zz\">, WWW.c.zz, d.com. and e.zz/f; not main.py, 1.5 or ana@example.com";
        assert_eq!(links(text), ["http://a.zz/x", "//b.zz", "WWW.c.zz", "d.com", "e.zz/f"]);
        let text =
            "Details:www.a.zz [x](https:b.zz) c.zz:8080/x https://d.zz/a(code) (e.com/a(code)) <b>f.com</b>";
        assert_eq!(
            links(text),
            ["www.a.zz", "https:b.zz", "c.zz:8080/x", "https://d.zz/a(code", "e.com/a(code", "f.com"]
        );
    }
}
