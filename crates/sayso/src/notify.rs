//! Tells a person that a call is waiting.

use std::{env, path::PathBuf, process::Stdio, sync::Arc, time::Duration};

use sayso_core::world::expand;
use sayso_runtime::{Machine, Runtime, Waiting};
use tokio::{process::Command, sync::Semaphore, time::timeout};

const MAX_RUNNING: usize = 8;
const PATIENCE: Duration = Duration::from_secs(30);

/// From now on, runs the config's `notify` for each new request. `store` goes into the message, so
/// that its command works from any folder.
pub fn install(runtime: &Runtime, store: PathBuf) {
    let places = Arc::new(Semaphore::new(MAX_RUNNING));
    runtime.on_waiting(move |runtime, Waiting { id, caller, tool }| {
        let quoted = crate::ui::shell_word(&store.to_string_lossy());
        // It starts with our own word, so that no program takes it for an option.
        let message = format!("Approve {tool} for {caller}? sayso approve {id} --store {quoted}");
        let message = sayso_core::text::visible(&message).into_owned();
        log::info!("{message}");
        let applied = runtime.applied();
        let (is_own, words) =
            (applied.config().notify.is_some(), applied.config().notify.clone().unwrap_or_else(desktop));
        let words: Result<Vec<_>, _> = words.iter().map(|word| expand(word, &Machine)).collect();
        let (program, args) = match words.as_deref().map(<[_]>::split_first) {
            Ok(Some(command)) => command,
            Ok(None) => return,
            Err(why) => return log::warn!("`notify` was not run: {why}"),
        };
        let root = &applied.bundle().root;
        let mut command =
            Command::new(if program.contains('/') { root.join(program) } else { program.into() });
        command.args(args).arg(message).current_dir(root).envs([
            ("SAYSO_ACTION", &*id.to_string()),
            ("SAYSO_CALLER", caller),
            ("SAYSO_TOOL", tool),
        ]);
        // Under `sayso stdio`, stdin and stdout are the client's.
        command
            .env("SAYSO_STORE", &store)
            .stdin(Stdio::null())
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            .kill_on_drop(true);
        let places = places.clone();
        tokio::spawn(async move {
            let _place = places.acquire().await;
            match timeout(PATIENCE, command.status()).await {
                Ok(Ok(status)) if status.success() => {}
                _ if !is_own => {}
                Ok(Ok(status)) => log::warn!("`notify` failed for {id} ({status})"),
                Ok(Err(error)) => log::warn!("`notify` could not be started: {error}"),
                Err(_) => log::warn!("`notify` was ended after {} seconds", PATIENCE.as_secs()),
            }
        });
    });
}

/// The desktop's own notifier, where there is a desktop.
fn desktop() -> Vec<String> {
    let has_display = ["DISPLAY", "WAYLAND_DISPLAY", "DBUS_SESSION_BUS_ADDRESS"]
        .iter()
        .any(|name| env::var_os(name).is_some());
    let words: &[&str] = match (cfg!(target_os = "macos"), has_display) {
        (true, _) => &[
            "osascript",
            "-e",
            "on run argv",
            "-e",
            "display notification (item 1 of argv) with title \"sayso\"",
            "-e",
            "end run",
        ],
        (false, true) => &["notify-send", "sayso"],
        (false, false) => &[],
    };
    words.iter().map(|word| (*word).to_owned()).collect()
}
