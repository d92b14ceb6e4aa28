"""Installs the three hosts, and runs each offline with its own prompts off."""

import json
import platform
import subprocess
import sys
import threading
from collections.abc import Callable, Sequence
from pathlib import Path

from scratch import TIMEOUT_SECONDS, Failure, Scratch, program, write
from scripted_model import Call, Json, Model

HERE = Path(__file__).resolve().parent
PACKAGES = HERE / "node_modules"
KEY = "not-a-key"
PROMPT = "Tidy up this project."


def install() -> None:
    stamp, wanted = PACKAGES / ".installed-from", (HERE / "package-lock.json").read_text()
    if stamp.exists() and stamp.read_text() == wanted:
        return
    quietly = ["--no-audit", "--no-fund", "--no-update-notifier", "--loglevel=error"]
    command = [str(program("npm")), "ci", "--include=dev", "--ignore-scripts", *quietly]
    subprocess.run(command, cwd=HERE, stdout=sys.stderr, check=True, timeout=600)
    stamp.write_text(wanted)


def claude(place: Scratch, url: str) -> list[str]:
    place.env |= {
        "ANTHROPIC_BASE_URL": url,
        "ANTHROPIC_API_KEY": KEY,
        "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1",
        "CLAUDE_CODE_DISABLE_OFFICIAL_MARKETPLACE_AUTOINSTALL": "1",
        "DISABLE_AUTOUPDATER": "1",
        "DISABLE_ERROR_REPORTING": "1",
        "DISABLE_TELEMETRY": "1",
    }
    trusted = {str(place.project): {"hasTrustDialogAccepted": True}}
    write(place.home / ".claude.json", {"hasCompletedOnboarding": True, "projects": trusted})
    # Install scripts are off, so nothing has linked the native build into the main package.
    machine = "x64" if platform.machine() == "x86_64" else "arm64"
    binary = PACKAGES / f"@anthropic-ai/claude-code-{sys.platform}-{machine}/claude"
    # It refuses bypassPermissions to root. Allowing each tool by name works for any user.
    allowed = "Bash,Read,Write,Edit,NotebookEdit,Glob,Grep,WebFetch,mcp__notes"
    return [str(binary), "--print", PROMPT, "--permission-mode", "default", "--allowedTools", allowed]


def codex(place: Scratch, url: str) -> list[str]:
    place.env["SCRIPTED_KEY"] = KEY
    binary = str(PACKAGES / ".bin/codex")
    # The newest model that calls tools directly. Later ones call them from JavaScript, with the same hooks.
    config = f"""\
model = "gpt-5.5"
model_provider = "scripted"
model_providers.scripted = {{ name = "scripted", base_url = "{url}/v1", env_key = "SCRIPTED_KEY" }}
check_for_update_on_startup = false
web_search = "disabled"
analytics.enabled = false
feedback.enabled = false
features = {{ apps = false, plugins = false, daemon_auto_start = false, daemon_updates = false }}

[projects.{json.dumps(str(place.project))}]
trust_level = "trusted"
"""
    write(place.home / ".codex/config.toml", config)
    # What a user's review in `/hooks` leaves behind.
    for hook in codex_hooks(place, binary)["hooks"]:
        config += f'\n[hooks.state.{json.dumps(hook["key"])}]\ntrusted_hash = "{hook["currentHash"]}"\n'
    write(place.home / ".codex/config.toml", config)
    return [binary, "exec", PROMPT, "--dangerously-bypass-approvals-and-sandbox"]


def codex_hooks(place: Scratch, binary: str) -> Json:
    """Asks Codex which hooks it finds in the project."""
    messages = [
        {"id": 1, "method": "initialize", "params": {"clientInfo": {"name": "sayso-hosts", "version": "0"}}},
        {"method": "initialized"},
        {"id": 2, "method": "hooks/list", "params": {"cwds": [str(place.project)]}},
    ]
    with place.start([binary, "app-server"]) as server:
        assert server.stdin
        assert server.stdout
        deadline = threading.Timer(TIMEOUT_SECONDS, server.terminate)
        deadline.start()
        try:
            print(*map(json.dumps, messages), sep="\n", file=server.stdin, flush=True)
            reply: Json = next((it for it in map(json.loads, server.stdout) if it.get("id") == 2), {})
        finally:
            deadline.cancel()
    if "result" not in reply:
        raise Failure(f"Codex did not list its hooks: {reply}")
    found: Json = reply["result"]["data"][0]
    return found


def gemini(place: Scratch, url: str) -> list[str]:
    place.env |= {"GOOGLE_GEMINI_BASE_URL": url, "GEMINI_API_KEY": KEY}
    settings = {
        "general": {"enableAutoUpdate": False, "enableAutoUpdateNotification": False},
        "model": {"name": "gemini-2.5-pro"},
        "privacy": {"usageStatisticsEnabled": False},
        "telemetry": {"enabled": False},
        "security": {"auth": {"selectedType": "gemini-api-key"}},
    }
    write(place.home / ".gemini/settings.json", settings)
    write(place.home / ".gemini/trustedFolders.json", {str(place.project): "TRUST_FOLDER"})
    return [str(PACKAGES / ".bin/gemini"), "--prompt", PROMPT, "--approval-mode", "yolo"]


# Each sets up the home and the environment, trusts the project and its hooks, and returns the command.
HOSTS: dict[str, Callable[[Scratch, str], list[str]]] = {"claude": claude, "codex": codex, "gemini": gemini}


def play(host: str, place: Scratch, script: Sequence[Call], wrapper: Sequence[str | Path] = ()) -> Model:
    """Runs the host through the whole script, and returns the model with all that it was sent."""
    with Model() as model:
        model.script = script
        place.env |= {"HTTPS_PROXY": model.url, "NO_PROXY": "127.0.0.1"}
        place.run(*wrapper, *HOSTS[host](place, model.url))
    if model.refused:
        raise Failure(f"it tried to reach {', '.join(sorted(set(model.refused)))}")
    if model.played < len(script):
        raise Failure(f"it stopped after {model.played} of {len(script)} tool calls")
    return model
