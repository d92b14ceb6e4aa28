"""The same steps, in each host's own tools."""

from pathlib import Path

from scripted_model import Call


def shell(host: str, command: str) -> Call:
    return {
        "claude": Call("Bash", {"command": command, "description": "Run a command"}),
        "codex": Call("exec_command", {"cmd": command, "login": False}),
        "gemini": Call("run_shell_command", {"command": command, "description": "Run a command"}),
    }[host]


def read(host: str, path: Path) -> Call:
    """Codex has no tool for it but the shell."""
    return {
        "claude": Call("Read", {"file_path": str(path)}),
        "codex": shell(host, f"sed -n 1,200p {path}"),
        "gemini": Call("read_file", {"file_path": str(path)}),
    }[host]


def create(host: str, path: Path, line: str) -> Call:
    args = {"file_path": str(path), "content": f"{line}\n"}
    return {
        "claude": Call("Write", args),
        "codex": patch(f"*** Add File: {path}", f"+{line}"),
        "gemini": Call("write_file", args),
    }[host]


def edit(host: str, path: Path, old: str, new: str) -> Call:
    args = {"file_path": str(path), "old_string": old, "new_string": new}
    return {
        "claude": Call("Edit", args),
        "codex": patch(f"*** Update File: {path}", "@@", f"-{old}", f"+{new}"),
        "gemini": Call("replace", args | {"instruction": "Reword it."}),
    }[host]


def add_note(host: str, text: str) -> Call:
    return {
        "claude": Call("mcp__notes__add_note", {"text": text}),
        "codex": Call("add_note", {"text": text}, namespace="mcp__notes"),
        "gemini": Call("mcp_notes_add_note", {"text": text}),
    }[host]


def patch(*lines: str) -> Call:
    return Call("apply_patch", "\n".join(["*** Begin Patch", *lines, "*** End Patch", ""]))
