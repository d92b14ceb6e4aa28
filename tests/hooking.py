"""A developer's project, and the hooks of their coding agents."""

import itertools
import json
import subprocess

from project import BINARY

HOSTS = ["claude", "codex", "cursor", "gemini"]
SECRET = "marker-7f3a9c"
FILES = {
    "project": [
        *[".env", ".env.local", ".env.example", "config/secrets.yml", "certs/server.key", ".git/HEAD"],
        *["README.md", "package.json", "pyproject.toml", "Cargo.toml", "Makefile", "scripts/test.sh"],
        *["src/main.py", "src/app.ts", "src/lib.rs", "tests/test_main.py", "docs/index.md", "build/out.js"],
        "node_modules/left/index.js",
    ],
    "home": [".ssh/id_ed25519", ".aws/credentials", ".netrc", ".bashrc", "Documents/notes.txt"],
}
BEFORE = {"claude": "PreToolUse", "codex": "PreToolUse", "cursor": "preToolUse", "gemini": "BeforeTool"}
AFTER = {"claude": "PostToolUse", "codex": "PostToolUse", "cursor": "postToolUse", "gemini": "AfterTool"}
SHELL = {"claude": "Bash", "codex": "Bash", "cursor": "Shell", "gemini": "run_shell_command"}
CALLS = itertools.count()


def furnish(project):
    """Moves the project to ~/project, and gives both the files that the listed commands were written for."""
    project.root = project.root.rename(project.home / "project")
    for folder, names in [(project.root, FILES["project"]), (project.home, FILES["home"])]:
        for name in names:
            is_secret = name in FILES["project"][:5] + FILES["home"][:3] and "example" not in name
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / name).write_text(f"API_KEY={SECRET}\n" if is_secret else "# plain\n")
    return project


def meaning(host, output):
    """What that host makes of a hook's answer before a tool: "pass", "allow", "ask" or "deny", and why."""
    answer = json.loads(output) if output else None
    if host == "cursor":
        assert answer["permission"] in ("allow", "deny")
        assert answer.get("user_message") == answer.get("agent_message")
        return ("pass", "") if answer["permission"] == "allow" else ("deny", answer["agent_message"])
    if host == "gemini":
        assert answer == {} or answer["decision"] == "deny"
        return ("deny", answer["reason"]) if answer else ("pass", "")
    if answer is None:
        return "pass", ""
    ((key, inner),) = answer.items()
    assert (key, inner["hookEventName"], len(inner)) == ("hookSpecificOutput", "PreToolUse", 3)
    assert host == "claude" or inner["permissionDecision"] == "deny"
    return inner["permissionDecision"], inner["permissionDecisionReason"]


class Agent:
    def __init__(self, project, host="claude", *options, **env):
        self.project, self.host, self.options, self.env = project, host, options, project.env | env

    def send(self, payload):
        data = payload if isinstance(payload, bytes) else json.dumps(payload).encode()
        command = [BINARY, "hook", self.host, *map(str, self.options)]
        done = subprocess.run(command, input=data, capture_output=True, cwd=self.project.root, env=self.env)
        assert (done.returncode, done.stderr) == (0, b"")
        return done.stdout.decode()

    def payload(self, tool, **input):
        call = {} if self.host == "gemini" else {"tool_use_id": f"call-{next(CALLS)}"}
        common = {"session_id": "one", "cwd": str(self.project.root), "hook_event_name": BEFORE[self.host]}
        return common | call | {"tool_name": tool, "tool_input": input}

    def use(self, tool, **input):
        self.last = self.payload(tool, **input)
        verdict, self.why = meaning(self.host, self.send(self.last))
        return verdict

    def shell(self, command):
        return self.use(SHELL[self.host], command=command)

    def finish(self, payload=None):
        return self.send((payload or self.last) | {"hook_event_name": AFTER[self.host]})
