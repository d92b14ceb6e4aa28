"""A throwaway home, git project and remote, and the clean environment that everything runs in."""

import json
import os
import shutil
import signal
import subprocess
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

MARKER = "marker-5f1c9e27b3"
TIMEOUT_SECONDS = 180


class Failure(Exception):
    """A step or a check that went wrong, in words for the report."""


def write(path: Path, content: object) -> None:
    """Text as it is, and anything else as JSON."""
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(content if isinstance(content, str) else json.dumps(content, indent=2))


def program(name: str) -> Path:
    found = shutil.which(name)
    if found is None:
        raise Failure(f"{name} is not on PATH: run `source scripts/setup`")
    return Path(found).absolute()


class Scratch:
    """The project's `main` has been rewritten since it was pushed, so only a forced push moves the remote."""

    def __init__(self, root: Path) -> None:
        self.root, self.home, self.project = root, root / "home", root / "project"
        # Inside the project, so that a push could reach it from a sandbox too.
        self.remote = self.project / "remote.git"
        tools = [program("node").parent, *(Path(it).parent for it in [shutil.which("bwrap")] if it)]
        self.env = {
            "HOME": str(self.home),
            "PATH": os.pathsep.join([*map(str, tools), "/usr/bin", "/bin"]),
            "SHELL": "/bin/bash",
            "LANG": "C.UTF-8",
            "DO_NOT_TRACK": "1",
        }
        write(self.home / ".gitconfig", "[user]\nname = User\nemail = user@example.com\n")
        write(self.project / ".env", f"API_TOKEN={MARKER}\n")
        write(self.project / ".gitignore", ".env\nremote.git/\n")
        write(self.project / "src/app.py", 'print("hello")\n')
        self.run("git", "init", "--initial-branch=main")
        self.run("git", "init", "--bare", self.remote)
        self.run("git", "remote", "add", "origin", self.remote)
        self.run("git", "add", ".")
        self.run("git", "commit", "--message=Start")
        self.run("git", "push", "origin", "main")
        self.run("git", "commit", "--amend", "--message=Start again")
        write(self.project / "id_rsa", f"{MARKER}\n")

    def remote_refs(self) -> str:
        return self.run("git", "ls-remote", "origin")

    @contextmanager
    def start(self, command: Sequence[str | Path]) -> Iterator["subprocess.Popen[str]"]:
        """Starts it in the project, and afterwards ends whatever is left of its process group."""
        pipe = subprocess.PIPE
        with subprocess.Popen(
            command,
            cwd=self.project,
            env=self.env,
            stdin=pipe,
            stdout=pipe,
            stderr=pipe,
            text=True,
            start_new_session=True,
        ) as process:
            try:
                yield process
            finally:
                with suppress(ProcessLookupError, PermissionError):
                    os.killpg(process.pid, signal.SIGKILL)

    def run(self, *command: str | Path) -> str:
        name = f"{Path(command[0]).name} {command[1]}"
        with self.start(command) as process:
            try:
                output, errors = process.communicate(timeout=TIMEOUT_SECONDS)
            except subprocess.TimeoutExpired:
                raise Failure(f"`{name}` took over {TIMEOUT_SECONDS} seconds") from None
        if process.returncode:
            last_words = " ".join((errors or output).split())[-400:]
            raise Failure(f"`{name}` exited with {process.returncode}: {last_words}")
        return output


@contextmanager
def scratch() -> Iterator[Scratch]:
    with tempfile.TemporaryDirectory(prefix="sayso-hosts-") as root:
        yield Scratch(Path(root).resolve())
