"""Records what a host sends its hooks, into tests/payloads."""

import json
import re
import shlex
import sys
from pathlib import Path

from launch import HERE, play
from scratch import Failure, Scratch, scratch, write
from scripted_model import Call, Json, Model
from tool_calls import add_note, create, edit, patch, read, shell

PAYLOADS = HERE.parents[1] / "tests/payloads"
# The prompt's event comes first.
EVENTS = {
    "claude": ["UserPromptSubmit", "PreToolUse", "PostToolUse", "PostToolUseFailure"],
    "codex": ["UserPromptSubmit", "PreToolUse", "PostToolUse"],
    "gemini": ["BeforeAgent", "BeforeTool", "AfterTool"],
}
HOOK_FILES = {
    "claude": ".claude/settings.json",
    "codex": ".codex/hooks.json",
    "gemini": ".gemini/settings.json",
}


def configure(host: str, place: Scratch, hook: str) -> None:
    """Gives the project that hook on every event, and the notes server."""
    group = {"hooks": [{"type": "command", "command": hook}]}
    prompt, *tools = EVENTS[host]
    settings: Json = {"hooks": {prompt: [group]} | {event: [{"matcher": "*"} | group] for event in tools}}
    server = {"command": sys.executable, "args": [str(HERE / "notes_server.py")]}
    if host == "claude":
        # The preflight would ask Anthropic about the address to fetch.
        settings |= {"enableAllProjectMcpServers": True, "skipWebFetchPreflight": True}
        write(place.project / ".mcp.json", {"mcpServers": {"notes": server}})
    elif host == "codex":
        table = "".join(f"{key} = {json.dumps(value)}\n" for key, value in server.items())
        write(place.project / ".codex/config.toml", f"[mcp_servers.notes]\n{table}required = true\n")
    else:
        settings["mcpServers"] = {"notes": server}
    write(place.project / HOOK_FILES[host], settings)


def tour(host: str, project: Path, url: str) -> list[Call]:
    notes = project / "notes.txt"
    common = [
        shell(host, "echo hello"),
        shell(host, "ls missing"),
        create(host, notes, "draft"),
        edit(host, notes, "draft", "final"),
        read(host, notes),
        read(host, project / "missing"),
        add_note(host, "Buy milk."),
        add_note(host, ""),
    ]
    own = {
        "claude": [
            Call("Glob", {"pattern": "**/*.py"}),
            Call("Grep", {"pattern": "hello", "path": "src", "glob": "*.py", "output_mode": "content"}),
            Call("WebFetch", {"url": url, "prompt": "Summarise it."}),
            Call("ToolSearch", {"query": "select:NotebookEdit"}),
            shell(host, "cd src"),
            shell(host, "ls"),
        ],
        "codex": [
            Call("exec_command", {"cmd": "ls", "workdir": str(project / "src"), "login": False}),
            patch("*** Update File: notes.txt", "*** Move to: src/notes.txt", "@@", "-final", "+moved"),
            patch("*** Delete File: src/notes.txt"),
            patch("*** Update File: missing", "@@", "-old", "+new"),
            Call("view_image", {"path": "missing.png"}),
            Call("list_agent_models", {}),
        ],
        "gemini": [
            Call("run_shell_command", {"command": "ls", "dir_path": "src"}),
            Call("read_file", {"file_path": "src/app.py"}),
            Call("glob", {"pattern": "**/*.py"}),
            Call("grep_search", {"pattern": "hello", "dir_path": "src", "include_pattern": "*.py"}),
            Call("list_directory", {"dir_path": "src"}),
            Call("web_fetch", {"prompt": f"Summarise {url}"}),
            Call("write_todos", {"todos": [{"description": "Tidy up", "status": "pending"}]}),
        ],
    }
    return common + own[host]


def anonymous(text: str, place: Scratch) -> str:
    text = text.replace(str(place.project), "/project").replace(str(place.home), "/home/user")
    # Claude Code names a folder after the project's path.
    text = text.replace(re.sub(r"[^a-zA-Z0-9]", "-", str(place.project)), "-project")
    text = text.replace(sys.executable, "python3").replace(str(HERE), "/home/user/servers")
    return re.sub(r"127\.0\.0\.1:\d+", "127.0.0.1:8000", text)


def record(host: str) -> str:
    """The fetches go to a second server on loopback, and fail: Claude Code wants TLS, and Gemini refuses."""
    with scratch() as place, Model() as site:
        log = place.root / "payloads"
        log.touch()
        configure(host, place, f"(cat; echo) >> {shlex.quote(str(log))}")
        play(host, place, tour(host, place.project, f"{site.url}/page"))
        lines = [line for line in anonymous(log.read_text(), place).split("\n") if line]
    if missing := set(EVENTS[host]) - {json.loads(line)["hook_event_name"] for line in lines}:
        raise Failure(f"no hook ran on {', '.join(sorted(missing))}")
    write(PAYLOADS / f"{host}.jsonl", "".join(f"{line}\n" for line in lines))
    return f"recorded {len(lines)} payloads"
