//! Parses a script with brush's grammar, and keeps from it what would make that slow or stop it.

use brush_parser::{ParserOptions, Token, ast::Program, parse_tokens, uncached_tokenize_str};

use super::super::MAX_TEXT;

pub(super) const UNREAD: &str = "it cannot be parsed";
pub(super) const TOO_MUCH: &str = "it is too long or too deeply nested to analyse";
/// The tokenizer and the grammar recurse on these.
const MAX_NESTERS: usize = 200;
const KEYWORDS: [&str; 10] = ["!", "{", "do", "then", "else", "elif", "if", "while", "until", "time"];

/// `fuel` is what is left of the work that one call may take.
pub(super) fn parse(text: &str, fuel: &mut usize) -> Result<Program, &'static str> {
    let nesters = ["$(", "${", "$["].iter().map(|opener| text.matches(opener).count()).sum::<usize>();
    let options = ParserOptions::default();
    *fuel = fuel
        .checked_sub(text.len() + 20)
        .filter(|_| text.len() <= MAX_TEXT && nesters <= MAX_NESTERS)
        .ok_or(TOO_MUCH)?;
    let tokens = uncached_tokenize_str(text, &options.tokenizer_options()).map_err(|_| UNREAD)?;
    *fuel = cost(&tokens).and_then(|cost| fuel.checked_sub(cost)).ok_or(TOO_MUCH)?;
    parse_tokens(&part_subshells(tokens), &options).map_err(|_| UNREAD)
}

fn touches(a: &Token, b: &Token) -> bool {
    a.location().end.index == b.location().start.index
}

/// The grammar would take `( (command) )` for arithmetic. A new line between the brackets keeps it from that.
fn part_subshells(tokens: Vec<Token>) -> Vec<Token> {
    let is = |at: usize, text| matches!(tokens.get(at), Some(Token::Operator(it, _)) if it == text);
    let (mut open, mut parted) = (Vec::new(), std::collections::BTreeSet::new());
    for at in 0..tokens.len() {
        open.extend(is(at, "(").then_some(at));
        if let Some(start) =
            open.pop_if(|_| is(at, ")")).filter(|&start| is(start + 1, "(") && is(at - 1, ")"))
        {
            parted.extend(
                (!touches(&tokens[start], &tokens[start + 1]) || !touches(&tokens[at - 1], &tokens[at]))
                    .then_some(start),
            );
        }
    }
    let with_line = |(at, token): (usize, Token)| {
        let line = parted.contains(&at).then(|| Token::Operator("\n".into(), token.location().clone()));
        [token].into_iter().chain(line)
    };
    tokens.into_iter().enumerate().flat_map(with_line).collect()
}

/// The grammar backtracks, so a token may be read a few times more for each construct that it is in.
fn cost(tokens: &[Token]) -> Option<usize> {
    let (mut open, mut cost, mut starts_command, mut chained) = (Vec::new(), 0usize, true, 0);
    for (at, token) in tokens.iter().enumerate() {
        let (text, is_word) = (token.to_str(), matches!(token, Token::Word(..)));
        let closer = match text {
            "(" if !is_word => Some(")"),
            "{" => Some("}"),
            "[[" if starts_command => Some("]]"),
            "if" if starts_command => Some("fi"),
            "case" if starts_command => Some("esac"),
            "for" | "while" | "until" if starts_command => Some("done"),
            "coproc" if starts_command => return None,
            _ => None,
        };
        if open.last() == Some(&text) && (starts_command || !is_word || text == "]]") {
            open.pop();
        }
        open.extend(closer);
        chained += usize::from(open.contains(&"]]"));
        let is_descriptor = text.bytes().all(|byte| byte.is_ascii_digit())
            && tokens
                .get(at + 1)
                .is_some_and(|next| next.to_str().starts_with(['<', '>']) && touches(token, next));
        let subscript =
            text.split_once('[').filter(|(name, _)| super::words::is_name(name)).map_or("", |it| it.1);
        if is_descriptor && text.len() > 4
            || chained > 4 * MAX_NESTERS
            || subscript.matches(['[', '(', '{']).count() > 4
        {
            return None;
        }
        cost = cost.checked_add(3usize.checked_pow(open.len() as u32)?)?;
        starts_command = !is_word || starts_command && KEYWORDS.contains(&text) || text == "{";
    }
    Some(cost)
}
