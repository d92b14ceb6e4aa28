"""The wheel, the import, and the process that `local` starts."""

import os
import re
import signal
import subprocess
import sys
from pathlib import Path

import pytest
from project import TESTS, eventually
from test_docs import follow

import sayso

ROOT, ORIGINAL_HOME = TESTS.parent, os.environ["HOME"]


def children(pid):
    return [
        int(it)
        for task in Path(f"/proc/{pid}/task").iterdir()
        for it in (task / "children").read_text().split()
    ]


def is_alive(pid):
    try:
        return re.search(r"State:\s+(\w)", Path(f"/proc/{pid}/status").read_text())[1] != "Z"
    except (FileNotFoundError, ProcessLookupError):
        return False


def test_importing_it_imports_no_framework():
    program = (
        "import sayso, sys; print(*{name.split('.')[0] for name in sys.modules} - sys.stdlib_module_names)"
    )
    loaded = subprocess.check_output([sys.executable, "-c", program], text=True).split()
    assert {name for name in loaded if not name.startswith(("_", "cython_runtime"))} == {"sayso", "httptools"}


@pytest.mark.parametrize("ending", ["exit", "kill"])
def test_its_child_ends_with_the_program_and_not_at_ctrl_c(project, ending):
    project.write("")
    program = """
import sayso, time
gate = sayso.local(caller="agent")
try:
    print("ready", flush=True)
    time.sleep(60)
except KeyboardInterrupt:
    print(gate.tools(), flush=True)
input()
"""
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    parent = project.spawn([sys.executable, "-c", program], **pipes, text=True, start_new_session=True)
    assert parent.stdout.readline() == "ready\n"
    (child,) = children(parent.pid)
    os.killpg(parent.pid, signal.SIGINT)
    assert parent.stdout.readline() == "[]\n"
    if ending == "kill":
        parent.kill()
    parent.communicate("\n")
    eventually(lambda: not is_alive(child))


def test_closing_ends_the_child_and_its_token(start, project):
    before = set(children(os.getpid()))
    with start() as gate:
        (child,) = set(children(os.getpid())) - before
        with pytest.raises(sayso.Refused, match="unknown or revoked"):
            sayso.connect(project.serve().url, gate.token).tools()
        assert gate.token not in Path(f"/proc/{child}/cmdline").read_text()
    assert not is_alive(child)
    assert gate.token.encode() not in project.stored_bytes()
    with pytest.raises(sayso.Unavailable, match="closed"):
        gate.tools()


def test_a_bad_config_is_the_exceptions_text(start, project):
    with pytest.raises(sayso.Refused, match=r"(?s)hostd.*sayso\.toml:\d+.*`hosted`"):
        start("[servers.b]\nhostd = true")
    with pytest.raises(sayso.Refused, match=r"missing\.toml"):
        sayso.local(project.root / "missing.toml", caller="agent")


def test_changed_files_count_only_once_applied(start, capfd):
    start(policy='permit (principal == Caller::"other", action, resource);').close()
    with pytest.raises(sayso.Denied):
        start(apply=False).tool("app.ping")(lambda: 0)()
    assert "sayso apply" in capfd.readouterr().err


@pytest.mark.timeout(900)
def test_the_wheel_runs_the_manual_and_the_demo_by_itself(project):
    """SAYSO_WHEEL_PROFILE=release tests the wheel as it is published."""
    tools, clean = Path(sys.prefix, "bin"), project.home / "clean"
    env = os.environ | {"HOME": ORIGINAL_HOME}
    profile = os.environ.get("SAYSO_WHEEL_PROFILE", "dev")
    build = [
        tools / "maturin",
        "build",
        "--quiet",
        "--profile",
        profile,
        "--compression-level=1",
        "--out",
        project.home,
    ]
    subprocess.run(build, cwd=ROOT / "python", env=env, check=True)
    (wheel,) = project.home.glob("*.whl")
    subprocess.run(["uv", "venv", "--quiet", "--python", sys.executable, clean], env=env, check=True)
    subprocess.run(
        ["uv", "pip", "install", "--quiet", "--python", clean, wheel], env=env, cwd=project.home, check=True
    )
    path = f"{clean}/bin:/usr/bin:/bin"
    readme = (ROOT / "README.md").read_text()
    follow(project, readme[readme.index("## In Python") :], path)
    assert "Verified" in subprocess.check_output(
        ["sayso", "demo"], env=project.env | {"PATH": path}, text=True
    )
