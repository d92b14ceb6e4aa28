//! Untrusted text, made fit to show.

use std::{borrow::Cow, fmt::Write};

/// Spells out every character that is invisible, or that moves the cursor or turns the text round.
/// The escapes are JSON's, so a line of compact JSON stays valid and keeps its meaning.
pub fn visible(text: &str) -> Cow<'_, str> {
    if !text.contains(is_hidden) {
        return text.into();
    }
    let mut shown = String::with_capacity(text.len() + 16);
    for c in text.chars() {
        match c {
            '\n' => shown.push_str("\\n"),
            '\t' => shown.push_str("\\t"),
            c if is_hidden(c) => {
                for unit in c.encode_utf16(&mut [0; 2]) {
                    let _ = write!(shown, "\\u{unit:04x}");
                }
            }
            c => shown.push(c),
        }
    }
    shown.into()
}

pub fn is_hidden(c: char) -> bool {
    match c {
        ' '..='~' => false,
        // Unicode counts these as printable, but they draw nothing: joiners, fillers, selectors.
        '\u{34f}' | '\u{115f}' | '\u{1160}' | '\u{17b4}' | '\u{17b5}' | '\u{180b}'..='\u{180f}' => true,
        '\u{2800}' | '\u{3164}' | '\u{fe00}'..='\u{fe0f}' | '\u{ffa0}' | '\u{e0100}'..='\u{e01ef}' => true,
        // After a letter, `escape_debug` leaves combining marks alone and escapes only the unprintable.
        _ => String::from_iter(['a', c]).escape_debug().count() > 2,
    }
}

/// At most `max` characters, ending in `…` if some were cut.
pub fn clip(text: &str, max: usize) -> Cow<'_, str> {
    let mut starts = text.char_indices().skip(max.saturating_sub(1));
    match (starts.next(), starts.next()) {
        (Some((cut, _)), Some(_)) => format!("{}…", &text[..cut]).into(),
        _ => text.into(),
    }
}

/// "`a`, `b`, `c`"
pub fn quoted<T: AsRef<str>>(names: impl IntoIterator<Item = T>) -> String {
    names.into_iter().map(|name| format!("`{}`", name.as_ref())).collect::<Vec<_>>().join(", ")
}

/// "1 rule", "2 rules"
pub fn count(number: impl TryInto<u64>, noun: &str) -> String {
    let number = number.try_into().unwrap_or(u64::MAX);
    format!("{number} {noun}{}", if number == 1 { "" } else { "s" })
}

/// "did you mean `x`?", if one of the candidates is close enough to have been meant.
pub fn suggest<T: AsRef<str>>(wrong: &str, candidates: impl IntoIterator<Item = T>) -> Option<String> {
    let wrong = clip(wrong, 200).to_lowercase();
    let distance = |name: &T| strsim::osa_distance(&wrong, &name.as_ref().to_lowercase());
    let best = candidates.into_iter().min_by_key(distance)?;
    (distance(&best) <= (wrong.len() / 3).max(2)).then(|| format!("did you mean `{}`?", best.as_ref()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn hidden_characters_are_spelt_out_and_scripts_are_kept() {
        assert_eq!(visible("a\x1b[2J\r\n\u{202e}\u{200b}\u{9b}"), r"a\u001b[2J\u000d\n\u202e\u200b\u009b");
        assert_eq!(visible("\u{e0041}\u{fe0f}"), r"\udb40\udc41\ufe0f");
        assert_eq!(visible("naïve 東京 हिन्दी \"it's\" \\"), "naïve 東京 हिन्दी \"it's\" \\");
    }

    #[test]
    fn clipping_counts_characters() {
        assert_eq!((clip("äöü", 3), clip("äöüß", 3)), ("äöü".into(), "äö…".into()));
    }
}
