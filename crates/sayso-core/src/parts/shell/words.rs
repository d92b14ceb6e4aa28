//! A word's value, as far as it can be known before anything runs.

use std::borrow::Cow;

/// Where an unquoted expansion splits a word. No script that holds it is analysed.
pub(super) const BREAK: char = '\u{1}';
const SPECIAL: [char; 8] = ['\\', '*', '?', '[', ']', '{', '}', ','];

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Certainty {
    #[default]
    Exact,
    /// A stand-in for something that names nothing special: a number, a date, a new temporary file.
    Harmless,
    /// Part of it comes from the environment, and is left out. The command did not choose that part.
    Ambient,
    /// Part of it is made at run time, and may be anything.
    Computed,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub(super) struct Word {
    /// A backslash stands before each character that would otherwise match files.
    pub pattern: String,
    pub certainty: Certainty,
    /// As it was written, unless it is exact.
    pub source: String,
}

impl Word {
    pub fn exact(text: &str) -> Self {
        let mut word = Self::default();
        word.push_text(text);
        word
    }

    pub fn unknown(certainty: Certainty) -> Self {
        Self { certainty, ..Self::default() }
    }

    pub fn harmless(text: &str) -> Self {
        Self { certainty: Certainty::Harmless, ..Self::exact(text) }
    }

    /// Several, as one that splits into them wherever it is used.
    pub fn list(words: impl IntoIterator<Item = Self>) -> Self {
        Self::joined(words, BREAK)
    }

    pub fn joined(words: impl IntoIterator<Item = Self>, separator: char) -> Self {
        let mut all = Self::default();
        for (at, word) in words.into_iter().enumerate() {
            all.pattern.extend((at > 0).then_some(separator));
            all.push(&word);
        }
        all
    }

    pub fn push_text(&mut self, text: &str) {
        text.chars()
            .for_each(|c| self.pattern.extend(SPECIAL.contains(&c).then_some('\\').into_iter().chain([c])));
    }

    pub fn push(&mut self, other: &Self) {
        self.pattern.push_str(&other.pattern);
        self.certainty = self.certainty.max(other.certainty);
    }

    /// As an expansion outside quotes leaves it: split at blanks, and matching files.
    pub fn unquoted(&self) -> Self {
        let live =
            self.pattern.replace(r"\*", "*").replace(r"\?", "?").replace(r"\[", "[").replace(r"\]", "]");
        self.with(live.replace([' ', '\t', '\n'], &BREAK.to_string()))
    }

    pub fn with(&self, pattern: impl Into<String>) -> Self {
        Self { pattern: pattern.into(), certainty: self.certainty, source: self.source.clone() }
    }

    pub fn split(&self) -> Vec<Self> {
        let pieces: Vec<_> =
            self.pattern.split(BREAK).filter(|it| !it.is_empty()).map(|it| self.with(it)).collect();
        if pieces.is_empty() { vec![self.with("")] } else { pieces }
    }

    pub fn text(&self) -> Cow<'_, str> {
        unescape(&self.pattern)
    }

    pub fn is_known(&self) -> bool {
        self.certainty <= Certainty::Harmless
    }

    pub fn is_option(&self) -> bool {
        self.pattern.len() > 1 && self.pattern.starts_with('-')
    }

    /// For a person, and for policy.
    pub fn shown(&self) -> String {
        match self.certainty {
            Certainty::Exact => quote(&self.text()).into(),
            _ if self.source.is_empty() => "…".into(),
            _ => self.source.clone(),
        }
    }
}

pub(super) fn unescape(pattern: &str) -> Cow<'_, str> {
    if !pattern.contains(['\\', BREAK]) {
        return pattern.into();
    }
    let mut chars = pattern.chars();
    std::iter::from_fn(|| match chars.next()? {
        '\\' => chars.next(),
        BREAK => Some(' '),
        c => Some(c),
    })
    .collect()
}

/// The characters of a pattern that are not escaped, with their positions.
pub(super) fn live(pattern: &str) -> impl Iterator<Item = (usize, char)> {
    let mut chars = pattern.char_indices();
    std::iter::from_fn(move || {
        loop {
            match chars.next()? {
                (_, '\\') => chars.next(),
                found => return Some(found),
            };
        }
    })
}

pub(super) fn is_glob(pattern: &str) -> bool {
    live(pattern).any(|(at, c)| matches!(c, '*' | '?') || c == '[' && pattern[at..].contains(']'))
}

pub(super) fn is_name(text: &str) -> bool {
    !text.is_empty()
        && !text.starts_with(|c: char| c.is_ascii_digit())
        && text.chars().all(|c| c.is_ascii_alphanumeric() || c == '_')
}

/// In quotes only if it would otherwise not read as one word.
pub fn quote(text: &str) -> Cow<'_, str> {
    let is_plain =
        !text.is_empty() && text.chars().all(|c| c.is_alphanumeric() || "/._-=:,@%+^~*?[]{}".contains(c));
    if is_plain { text.into() } else { literal(text).into() }
}

pub(crate) fn literal(text: &str) -> String {
    format!("'{}'", text.replace('\'', r"'\''"))
}

/// What `a{b,c}` and `{1..3}` stand for. None if that is more than `most`.
pub(super) fn expand_braces(pattern: &str, most: usize) -> Option<Vec<String>> {
    let (mut pending, mut done) = (vec![pattern.to_owned()], Vec::new());
    while let Some(pattern) = pending.pop() {
        match first_braces(&pattern) {
            Some((start, members, end)) => {
                let member = |it: &String| format!("{}{it}{}", &pattern[..start], &pattern[end + 1..]);
                pending.extend(members.iter().rev().take(most + 1).map(member));
            }
            None => done.push(pattern),
        }
        if pending.len() + done.len() > most {
            return None;
        }
    }
    Some(done)
}

fn first_braces(pattern: &str) -> Option<(usize, Vec<String>, usize)> {
    let mut open: Vec<Vec<usize>> = Vec::new();
    for (at, c) in live(pattern) {
        match c {
            '{' => open.push(vec![at]),
            ',' => open.last_mut().into_iter().for_each(|cuts| cuts.push(at)),
            '}' if let Some(mut cuts) = open.pop() => {
                cuts.push(at);
                let members: Vec<_> =
                    cuts.windows(2).map(|pair| pattern[pair[0] + 1..pair[1]].to_owned()).collect();
                if let Some(members) = if let [one] = &members[..] { sequence(one) } else { Some(members) } {
                    return Some((cuts[0], members, at));
                }
            }
            _ => {}
        }
    }
    None
}

/// A range of numbers names nothing special, so its ends stand for it.
fn sequence(text: &str) -> Option<Vec<String>> {
    let [from, to] = {
        let mut ends = text.split("..");
        [ends.next()?, ends.next()?]
    };
    match (from.as_bytes(), to.as_bytes()) {
        _ if from.parse::<i64>().is_ok() && to.parse::<i64>().is_ok() => Some(vec![from.into(), to.into()]),
        (&[a], &[b]) => {
            Some((a.min(b)..=a.max(b)).map(|c| Word::exact(&char::from(c).to_string()).pattern).collect())
        }
        _ => None,
    }
}

/// Whether a pattern matches a whole text. A class counts as any one character, which errs toward naming more files.
pub(super) fn matches(pattern: &str, text: &str) -> bool {
    let (mut loose, mut chars) = (String::new(), pattern.chars());
    while let Some(c) = chars.next() {
        match c {
            '\\' => loose.extend(chars.next()),
            '[' if let Some(end) = chars.as_str().rfind(']') => {
                loose.push(if chars.as_str()[..end].contains([']', '[']) { '*' } else { '?' });
                chars = chars.as_str()[end + 1..].chars();
            }
            c => loose.push(c),
        }
    }
    wildmatch::WildMatch::new(&loose).matches(text)
}

/// The escapes of `$'…'`, `printf` and `echo -e`.
pub(super) fn decode(text: &str) -> String {
    let (mut decoded, mut rest) = (String::new(), text);
    while let Some((before, after)) = rest.split_once('\\') {
        decoded.push_str(before);
        let Some(kind) = after.chars().next() else { return decoded + "\\" };
        let (radix, skip, most) = match kind {
            'x' => (16, 1, 2),
            'u' => (16, 1, 4),
            'U' => (16, 1, 8),
            '0'..='7' => (8, 0, 3),
            _ => (10, kind.len_utf8(), 0),
        };
        let length = after[skip..].chars().take(most).take_while(|c| c.is_digit(radix)).count();
        let coded = u32::from_str_radix(&after[skip..skip + length], radix)
            .ok()
            .map(|code| if radix == 8 { code & 0xff } else { code });
        match (kind, coded.and_then(char::from_u32)) {
            // The shell ends the string there.
            (_, Some('\0')) => return decoded,
            (_, Some(c)) => decoded.push(c),
            ('n', _) => decoded.push('\n'),
            ('t', _) => decoded.push('\t'),
            ('\\' | '\'' | '"' | '?', _) => decoded.push(kind),
            _ => decoded.extend(['\\', kind]),
        }
        rest = &after[skip + length..];
    }
    decoded + rest
}
