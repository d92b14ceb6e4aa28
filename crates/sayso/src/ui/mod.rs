//! The terminal. Text that is not ours reaches it only through [`paint`] or [`json`], which make
//! hidden characters visible.

pub mod notices;

use std::{
    io::{self, IsTerminal, Write},
    time::Duration,
};

use anstyle::{AnsiColor, Style};
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use sayso_core::{Problem, Timestamp, text::visible};
use serde::Serialize;
use unicode_width::UnicodeWidthStr;

use crate::failure::Result;

pub const PLAIN: Style = Style::new();
pub const BOLD: Style = Style::new().bold();
pub const DIM: Style = Style::new().dimmed();
pub const GREEN: Style = AnsiColor::Green.on_default();
pub const YELLOW: Style = AnsiColor::Yellow.on_default();
pub const RED: Style = AnsiColor::Red.on_default();
pub const CYAN: Style = AnsiColor::Cyan.on_default();

pub fn paint(style: Style, text: &str) -> String {
    format!("{style}{}{style:#}", visible(text))
}

/// The colour of a verdict or a state.
pub fn mood(word: &str) -> Style {
    match word.trim() {
        "allow" | "succeeded" | "approved" | "done" => GREEN,
        "deny" | "failed" | "rejected" | "revoked" | "refused" | "halt" | "blocked" => RED,
        "ask" | "unknown" | "waiting" | "expired" | "deferred" | "interrupted" => YELLOW,
        _ => CYAN,
    }
}

pub fn width(text: &str) -> usize {
    visible(text).width()
}

pub fn pad(text: &str, columns: usize) -> String {
    format!("{text}{}", " ".repeat(columns.saturating_sub(width(text))))
}

/// Writes painted text to stdout, without its colours unless that is a terminal.
pub fn write(text: &str) -> Result {
    let mut out = anstream::stdout().lock();
    out.write_all(text.as_bytes())?;
    Ok(out.flush()?)
}

/// For painted text that something else writes there.
pub fn for_stdout(text: &str) -> String {
    match anstream::AutoStream::choice(&io::stdout()) {
        anstream::ColorChoice::Never => anstream::adapter::strip_str(text).to_string(),
        _ => text.to_owned(),
    }
}

pub fn line(text: &str) -> Result {
    write(&format!("{text}\n"))
}

pub fn done(text: &str) -> Result {
    line(&format!("{} {}", paint(GREEN, "✓"), paint(PLAIN, text)))
}

pub fn json_line(value: &impl Serialize) -> Result<String> {
    Ok(format!("{}\n", visible(&serde_json::to_string(value)?)))
}

pub fn json(value: &impl Serialize) -> Result {
    Ok(io::stdout().write_all(json_line(value)?.as_bytes())?)
}

/// Rows in aligned columns, the first of them the heading.
pub fn table(rows: &[Vec<String>]) -> Result {
    let columns = |at: usize| rows.iter().map(|row| width(&row[at])).max().unwrap_or(0) + 2;
    let widths: Vec<_> = (0..rows.first().map_or(0, Vec::len)).map(columns).collect();
    rows.iter().enumerate().try_for_each(|(number, row)| {
        let text: String = row.iter().zip(&widths).map(|(cell, &columns)| pad(cell, columns)).collect();
        line(&paint(if number == 0 { DIM } else { PLAIN }, text.trim_end()))
    })
}

/// To stderr, which may be closed or full: that must never stop a gateway.
pub fn aside(text: &str) {
    let _ = writeln!(anstream::stderr().lock(), "{text}");
}

/// Errors and warnings go to stderr, also as JSON.
pub fn problems(problems: &[Problem], json: bool) {
    for problem in problems {
        aside(if json { json_line(problem).unwrap_or_default() } else { render(problem) }.trim_end());
    }
}

pub fn render(problem: &Problem) -> String {
    let style = if problem.is_error() { RED } else { YELLOW }.bold();
    let mut text =
        format!("{} {}\n", paint(style, &format!("{}:", problem.severity)), paint(BOLD, &problem.message));
    if let Some(place) = &problem.place {
        // In a config, what follows a misspelt key may be a credential.
        let shown = if place.file.ends_with(".cedar") { usize::MAX } else { place.column - 1 + place.width };
        let mut excerpt: String = place.excerpt.replace('\t', " ").chars().take(shown).collect();
        excerpt.extend((excerpt.len() < place.excerpt.trim_end().len()).then_some(" …"));
        let (number, part) =
            (place.line.to_string(), |skip, take| excerpt.chars().skip(skip).take(take).collect::<String>());
        let from = place.column.saturating_sub(81);
        let carets = "^".repeat(width(&part(place.column - 1, place.width.min(80))).max(1));
        let indent = " ".repeat(width(&part(from, place.column - 1 - from)));
        text += &format!("  {}\n", paint(CYAN, &format!("{}:{number}:{}", place.file, place.column)));
        // Credentials are written on lines such as these, and errors end up in logs.
        if !["env", "headers", "authorization", "token", "secret", "password", "key"]
            .iter()
            .any(|word| is_setting(place, word))
        {
            text += &format!("  {} {}\n", paint(DIM, &format!("{number} |")), paint(PLAIN, &part(from, 200)));
            text += &format!(
                "  {} {indent}{}\n",
                paint(DIM, &format!("{} |", " ".repeat(number.len()))),
                paint(style, &carets)
            );
        }
    }
    text + &problem
        .help
        .as_ref()
        .map_or(String::new(), |help| format!("  {} {}\n", paint(BOLD, "help:"), paint(PLAIN, help)))
}

fn is_setting(place: &sayso_core::Place, word: &str) -> bool {
    !place.file.ends_with(".cedar")
        && place.excerpt.split('=').next().is_some_and(|key| key.to_lowercase().contains(word))
}

pub fn is_interactive() -> bool {
    io::stdin().is_terminal() && io::stderr().is_terminal()
}

/// Asks only on a terminal; elsewhere the answer is yes.
pub fn confirm(question: &str) -> Result<bool> {
    if !is_interactive() {
        return Ok(true);
    }
    write!(anstream::stderr(), "{} [y/N] ", paint(BOLD, question))?;
    let mut answer = String::new();
    io::stdin().read_line(&mut answer)?;
    Ok(matches!(answer.trim().to_lowercase().as_str(), "y" | "yes"))
}

/// Shown on a terminal, and cleared when dropped.
pub fn spinner(message: &'static str) -> ProgressBar {
    let spinner = ProgressBar::new_spinner().with_message(message).with_finish(ProgressFinish::AndClear);
    if !spinner.is_hidden() {
        spinner.enable_steady_tick(Duration::from_millis(80));
    }
    spinner
}

pub fn progress(message: &'static str, total: u64) -> ProgressBar {
    let style = ProgressStyle::with_template("{msg} {bar:30} {percent}% {eta}")
        .unwrap_or_else(|_| ProgressStyle::default_bar());
    ProgressBar::new(total).with_style(style).with_message(message).with_finish(ProgressFinish::AndClear)
}

/// In the local time zone, to the second.
pub fn local_time(time: Timestamp) -> String {
    let time = jiff::Timestamp::from_millisecond(time.0).unwrap_or_default();
    time.to_zoned_datetime(jiff::tz::TimeZone::system()).strftime("%Y-%m-%d %H:%M:%S").to_string()
}

/// For a command that the user is told to type.
pub fn shell_word(text: &str) -> String {
    let is_plain = !text.is_empty() && text.chars().all(|c| c.is_ascii_alphanumeric() || "/._-".contains(c));
    if is_plain { text.to_owned() } else { format!("'{}'", text.replace('\'', r"'\''")) }
}
