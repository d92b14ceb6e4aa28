//! Turns a word as it is written into its value, and analyses each command that is substituted into it.
//!
//! brush has a parser for words too, but it ends `$(…)` at a bracket inside a here-document, which is how agents write
//! commit messages. Here the grammar itself says where one ends.

use super::{
    Analysis, syntax,
    words::{self, BREAK, Certainty, Word},
};

const MAX_BRACED: usize = 256;
/// A value can double with each assignment.
const MAX_VALUE: usize = 1 << 20;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Quoting {
    None,
    /// Outside quotes, but neither split nor matched against files.
    Assignment,
    Double,
    Document,
}

impl Analysis<'_> {
    /// The arguments that one written word becomes.
    pub(super) fn fields(&mut self, source: &str) -> Vec<Word> {
        let word = self.value(source, Quoting::None);
        let Some(patterns) = words::expand_braces(&word.pattern, MAX_BRACED) else {
            return vec![Word { certainty: Certainty::Computed, ..word }];
        };
        let home = self.variable("HOME").pattern;
        let from_home = |pattern: String| match pattern.strip_prefix("~/").filter(|_| source.starts_with('{'))
        {
            Some(rest) => format!("{home}/{rest}"),
            None => pattern,
        };
        let fields = patterns.into_iter().flat_map(|pattern| word.with(from_home(pattern)).split());
        // What expands to nothing is no argument at all, unless it is quoted.
        fields
            .filter(|it| !(it.pattern.is_empty() && it.is_known()) || source.contains(['"', '\'']))
            .collect()
    }

    pub(super) fn value(&mut self, source: &str, quoting: Quoting) -> Word {
        let (mut word, mut rest) = (Word::default(), source);
        if let Some(after) =
            source.strip_prefix('~').filter(|_| matches!(quoting, Quoting::None | Quoting::Assignment))
        {
            let (name, after) = after.split_at(after.find('/').unwrap_or(after.len()));
            word = match name {
                "" => self.variable("HOME"),
                "+" => self.variable("PWD"),
                _ => Word { certainty: Certainty::Ambient, ..Word::exact(&format!("/home/{name}")) },
            };
            rest = if name.contains(['$', '`']) { &source[1..] } else { after };
        }
        if self.scan(&mut rest, quoting, None, &mut word).is_none() {
            self.lose_track(syntax::UNREAD);
            word.certainty = Certainty::Computed;
        }
        Word { source: source.to_owned(), ..word }
    }

    /// Reads up to and past `end`. None if that never comes.
    fn scan(&mut self, rest: &mut &str, quoting: Quoting, end: Option<char>, word: &mut Word) -> Option<()> {
        let is_quoted = matches!(quoting, Quoting::Double | Quoting::Document);
        while let Some(c) = take_char(rest) {
            match c {
                _ if Some(c) == end => return Some(()),
                '\\' if is_quoted
                    && !rest.starts_with(['$', '`', '\\', '\n'])
                    && !(rest.starts_with('"') && quoting == Quoting::Double) =>
                {
                    word.push_text("\\")
                }
                '\\' => word.push_text(&String::from_iter(take_char(rest).filter(|c| *c != '\n'))),
                '\'' if !is_quoted => word.push_text(take_until(rest, '\'', false)?),
                '$' if !is_quoted && rest.starts_with('\'') => {
                    take_char(rest);
                    word.push_text(&words::decode(take_until(rest, '\'', true)?));
                }
                '$' if !is_quoted && rest.starts_with('"') => {}
                '"' if quoting != Quoting::Document => {
                    self.deeper(|it| it.scan(rest, Quoting::Double, Some('"'), word))??
                }
                '$' | '`' => {
                    let value = self.deeper(|it| {
                        if c == '$' { it.expansion(rest, quoting) } else { it.backquoted(rest) }
                    })??;
                    self.fuel = self
                        .fuel
                        .checked_sub(value.pattern.len())
                        .filter(|_| word.pattern.len() < MAX_VALUE)?;
                    match quoting {
                        Quoting::None if self.state.variables.contains_key("IFS") => {
                            word.push(&Word { certainty: Certainty::Computed, ..value })
                        }
                        Quoting::None => word.push(&value.unquoted()),
                        _ => word.push(&value),
                    }
                }
                // bash's extended patterns, and zsh's qualifiers, which can run commands.
                '(' if quoting == Quoting::None && end.is_none() => {
                    word.push(&Word { pattern: "*".into(), ..Word::unknown(Certainty::Computed) })
                }
                _ if quoting == Quoting::None => word.pattern.push(c),
                _ => word.push_text(c.encode_utf8(&mut [0; 4])),
            }
        }
        end.is_none().then_some(())
    }

    fn backquoted(&mut self, rest: &mut &str) -> Option<Word> {
        let script =
            take_until(rest, '`', true)?.replace(r"\\", "\0").replace(r"\`", "`").replace(r"\$", "$");
        Some(self.substitute(&script.replace('\0', r"\")))
    }

    /// What follows a `$`.
    fn expansion(&mut self, rest: &mut &str, quoting: Quoting) -> Option<Word> {
        if let Some(inner) = rest.strip_prefix("((").and_then(arithmetic) {
            *rest = &rest[inner.len() + 4..];
            self.compute(inner);
            return Some(Word::harmless("0"));
        }
        if let Some(after) = rest.strip_prefix('(') {
            let mut ends = after.match_indices(')').map(|(at, _)| at);
            let end =
                ends.find(|&at| syntax::parse(&format!("( :; {})", &after[..at]), &mut self.fuel).is_ok())?;
            *rest = &after[end + 1..];
            // The tokenizer empties one that shares a line with the start of a here-document.
            return (end > 0).then(|| self.substitute(&after[..end]));
        }
        if let Some(after) = rest.strip_prefix('{') {
            *rest = after;
            return self.braced(rest, quoting);
        }
        match take_parameter(rest) {
            "" => (!rest.starts_with('[')).then(|| Word::exact("$")),
            name => Some(self.variable(name)),
        }
    }

    /// What follows a `${`.
    fn braced(&mut self, rest: &mut &str, quoting: Quoting) -> Option<Word> {
        let (name, mut operand) = (take_parameter(rest), Word::default());
        let operator = [":-", ":=", ":?", ":+", "%%", "##", "[@]", "[*]", "-", "%", "#"]
            .into_iter()
            .find(|it| rest.starts_with(it));
        *rest = &rest[operator.map_or(0, str::len)..];
        let is_pattern = operator.is_some_and(|it| it.starts_with(['%', '#']));
        self.scan(rest, if is_pattern { Quoting::None } else { quoting }, Some('}'), &mut operand)?;
        let value = self.variable(name);
        // `${ command; }` runs it, `${x@P}` runs the value, and so may `${!x}` and an index or an offset.
        let is_plain = operator.is_some()
            || operand.pattern.is_empty()
            || name == "#"
            || operand.pattern.starts_with(['/', '^', ',', '\\']);
        if name.is_empty()
            || !is_plain && !operand.text().chars().all(|c| c.is_ascii_digit() || ": -[]".contains(c))
        {
            return None;
        }
        Some(match operator {
            None | Some("[@]" | "[*]") if operand.pattern.is_empty() => value,
            None if name == "#" => Word::harmless("0"),
            Some(":?") => value,
            Some(":-" | "-") if value.pattern.is_empty() => {
                Word { certainty: value.certainty.max(operand.certainty), ..operand }
            }
            Some(":-" | "-") => value,
            Some(operator) if is_pattern && operand.is_known() => trimmed(&value, operator, &operand.pattern),
            Some(":=") => {
                self.state.variables.insert(name.into(), Word::unknown(Certainty::Computed));
                Word { certainty: Certainty::Computed, ..operand }
            }
            _ => Word { certainty: Certainty::Computed, ..value },
        })
    }

    /// Arithmetic takes a variable's value for more arithmetic, and runs what is substituted into an index there.
    pub(super) fn compute(&mut self, expression: &str) {
        let value = self.value(expression, Quoting::Document).text().into_owned();
        let mut names = value.split(|c: char| !c.is_alphanumeric() && c != '_');
        let is_code = |text: &str| text.contains(['$', '`']);
        if is_code(&value)
            || names.any(|name| self.state.variables.get(name).is_some_and(|it| is_code(&it.pattern)))
        {
            self.lose_track("its arithmetic may run a command");
        }
    }

    /// Only variables that hold no secret are taken from the environment, since their values are recorded.
    pub(super) fn variable(&self, name: &str) -> Word {
        let from_environment = || self.site.world.var(name).map(|it| Word::exact(&it));
        let known =
            self.state.variables.get(name).cloned().or_else(|| match (name, &self.state.folders[..]) {
                ("HOME" | "USER", _) => from_environment(),
                ("TMPDIR", _) => from_environment(),
                ("PWD", [folder]) => Some(Word::exact(folder)),
                ("PWD" | "OLDPWD" | "_" | "REPLY" | "BASH_REMATCH", _) => {
                    Some(Word::unknown(Certainty::Computed))
                }
                ("IFS", _) => Some(Word::exact(" ")),
                ("*", _) => self.state.variables.get("@").cloned(),
                (
                    "?" | "$" | "!" | "#" | "RANDOM" | "SECONDS" | "UID" | "PPID" | "LINENO" | "PIPESTATUS",
                    _,
                ) => Some(Word::harmless("0")),
                _ => None,
            });
        known.unwrap_or(Word::unknown(Certainty::Ambient))
    }
}

/// `${value%pattern}` and its three relatives.
fn trimmed(value: &Word, operator: &str, pattern: &str) -> Word {
    let trim = |one: Word| {
        let text = &one.pattern;
        let mut cuts: Vec<_> = (0..=text.len()).filter(|&at| text.is_char_boundary(at)).collect();
        if matches!(operator, "%" | "##") {
            cuts.reverse();
        }
        let kept = cuts.into_iter().map(|at| text.split_at(at)).find_map(|(head, tail)| {
            let (kept, cut) = if operator.starts_with('%') { (head, tail) } else { (tail, head) };
            words::matches(pattern, cut).then_some(kept)
        });
        one.with(kept.unwrap_or(text))
    };
    match value.pattern.len().max(pattern.len()) {
        ..=512 => Word::joined(value.split().into_iter().map(trim), BREAK),
        _ => Word::unknown(Certainty::Computed),
    }
}

/// What stands before the `))`, if the brackets pair up that way. Otherwise it is a subshell.
fn arithmetic(text: &str) -> Option<&str> {
    let mut depth = 0;
    let end = text.find(|c| {
        depth += i32::from(c == '(') - i32::from(c == ')');
        depth < 0
    })?;
    text[end..].starts_with("))").then(|| &text[..end])
}

fn take_char(rest: &mut &str) -> Option<char> {
    let c = rest.chars().next()?;
    *rest = &rest[c.len_utf8()..];
    Some(c)
}

fn take_until<'a>(rest: &mut &'a str, end: char, has_escapes: bool) -> Option<&'a str> {
    let at = if has_escapes { words::live(rest).find(|(_, c)| *c == end)?.0 } else { rest.find(end)? };
    let taken = &rest[..at];
    *rest = &rest[at + 1..];
    Some(taken)
}

fn take_parameter<'a>(rest: &mut &'a str) -> &'a str {
    let length = match rest.starts_with(|c: char| c.is_ascii_digit() || "@*#?-$!".contains(c)) {
        true => 1,
        false => rest.find(|c: char| !c.is_ascii_alphanumeric() && c != '_').unwrap_or(rest.len()),
    };
    let name;
    (name, *rest) = rest.split_at(length);
    name
}
