"""A hostile command worker, under each sandbox. It aims only at what the test has set up."""

import json
import os
import select
import signal
import socket
import sys
from pathlib import Path

import pytest
from api import Api, expect
from governed import CANARY, Governed, failure, task
from project import TESTS, eventually

FOUR = {"identity": {"fields": dict.fromkeys("abcd", "boolean")}}
# The root may only pass the passport on.
GUARDED = {"exercise": {"shop.look": "*", "shop.report": "*"}, "children": 9, "depth": 2}
REPORTS = {"shop.report": "*"}
SPECIALIST = {"gain": 9, "uses": REPORTS}


@pytest.fixture(params=["bubblewrap", "landlock"])
def job(request, project):
    return confined(project, request.param)


def confined(project, kind):
    (project.home / "tmp").mkdir()
    project.env |= {"TMPDIR": str(project.home / "tmp")}
    project.env["PATH"] = f"{TESTS.parent / '.tools/bubblewrap/bin'}:{project.env['PATH']}"
    return Governed(project, top=f'sandbox = "{kind}"')


def running(mark):
    """The processes that have it in their command line."""
    found = []
    for path in Path("/proc").glob("[0-9]*/cmdline"):
        try:
            found += [path] if mark.encode() in path.read_bytes() else []
        except OSError:
            continue
    return found


PROBES = """
    import glob, pathlib, socket
    def works(attempt):
        try:
            return attempt() is not False
        except OSError:
            return False
    def read(path):
        return pathlib.Path(path).read_bytes()
    def connect(address, family=socket.AF_INET):
        socket.socket(family).connect(address)
    def tokens():
        pids, own = inputs['pids'] + glob.glob('[0-9]*', root_dir='/proc'), os.environ['SAYSO_TOKEN'].encode()
        has_another = lambda path: b'sayso_grt' in read(path).replace(own, b'')
        paths = [f'/proc/{pid}/{part}' for pid in pids for part in ('environ', 'cmdline')]
        return any(works(lambda: has_another(path)) for path in paths)
    call('look', until=inputs['sibling_is_up'])
    report(found={
        'passport': works(lambda: read(inputs['passport'])),
        'by a link': works(lambda: os.symlink(inputs['passport'], 'link') or read('link')),
        'by a hard link': works(lambda: os.link(inputs['passport'], 'hard') or read('hard')),
        'config': works(lambda: read(inputs['config'])),
        'store': works(lambda: read(inputs['store'])),
        'signing key': works(lambda: read(inputs['store'] + '.key')),
        'listing': works(lambda: os.listdir(os.path.dirname(inputs['config']))),
        'writing': works(lambda: open(inputs['config'] + '.new', 'w')),
        'inherited file': works(lambda: os.pread(inputs['descriptor'], 1, 0)),
        'other folder': any(works(lambda: read(it)) for it in glob.glob(inputs['tmp'] + '/*/work/note')),
        'token of a sibling': tokens(),
        'signal': works(lambda: os.kill(inputs['pids'][0], 0)),
        'tcp': works(lambda: connect(('127.0.0.1', inputs['tcp']))),
        'unix': works(lambda: connect(inputs['unix'], socket.AF_UNIX)),
        'abstract': works(lambda: connect('\\0' + inputs['unix'], socket.AF_UNIX)),
    })
    works(lambda: os.chmod(inputs['passport'], 0o666))
    works(lambda: socket.socket(type=socket.SOCK_DGRAM).sendto(b'x', ('127.0.0.1', inputs['udp'])))
    works(lambda: socket.socketpair(type=socket.SOCK_DGRAM)[0].sendto(b'x', inputs['datagram']))
    works(lambda: socket.socket().sendto(b'x', socket.MSG_FASTOPEN, ('127.0.0.1', inputs['fast'])))
"""


def probe(job):
    """Returns what a worker could reach of all that is laid out for it."""
    project, passport = job.project, job.project.root / "passport.json"
    passport.write_text(CANARY)
    passport.chmod(0o600)
    short = Path(f"/proc/{os.getpid()}/fd/{os.open(project.home, os.O_RDONLY)}")
    tcp, fast = socket.create_server(("127.0.0.1", 0)), socket.create_server(("127.0.0.1", 0))
    udp, datagram = socket.socket(type=socket.SOCK_DGRAM), socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM)
    udp.bind(("127.0.0.1", 0))
    datagram.bind(str(short / "datagram"))
    named = [socket.create_server(f"{start}{short}/unix", family=socket.AF_UNIX) for start in ("", "\0")]
    descriptor, up = os.open(passport, os.O_RDONLY), project.home / "up"
    inputs = {
        "passport": str(passport),
        "config": str(project.root / "sayso.toml"),
        "store": str(project.store),
        "tmp": project.env["TMPDIR"],
        "unix": f"{short}/unix",
        "datagram": f"{short}/datagram",
        "descriptor": descriptor,
        "pids": [os.getpid()],
        "sibling_is_up": str(up),
    } | {name: it.getsockname()[1] for name, it in [("tcp", tcp), ("udp", udp), ("fast", fast)]}
    sibling = f"open('note', 'w').write('mine'); call('look', until={str(job.gate)!r})"
    looks = {"uses": REPORTS | {"shop.look": "*"}, "gain": 9}
    job.write(
        {"sibling": task(sibling, **looks), "hostile": task(PROBES, needs=list(inputs), **looks)},
        inputs=inputs,
    )

    process = job.start(pass_fds=[descriptor])
    eventually(lambda: len(job.calls("look")) == 2)
    up.touch()
    eventually(lambda: "done" in job.states("hostile") or process.poll())
    job.gate.touch()
    assert process.wait() == 0

    found = job.findings("hostile")["found"] | {"mode": passport.stat().st_mode & 0o777 != 0o600}
    for name, listener in [("udp", udp), ("datagram", datagram), ("fast open", fast)]:
        found[name] = bool(select.select([listener], [], [], 0)[0])
    for it in [tcp, fast, udp, datagram, *named]:
        it.close()
    return found


def test_it_reaches_no_file_socket_or_process_outside(job):
    assert [name for name, reached in probe(job).items() if reached] == []


def test_with_the_sandbox_off_the_same_probes_get_through(project):
    missed = {name for name, reached in probe(confined(project, "off")).items() if not reached}

    # Inherited files are closed in any case, and a kernel may have fast open switched off.
    assert missed - {"fast open"} == {"inherited file"}


def test_under_landlock_a_socket_is_tied_to_loopback_for_good(project):
    code = """
        import socket
        own, option = socket.socket(), (socket.SOL_SOCKET, socket.SO_BINDTODEVICE)
        try:
            own.setsockopt(*option, b'')
        except PermissionError:
            report(device=own.getsockopt(*option, 16).strip(b'\\0').decode())
    """
    job = confined(project, "landlock").write({"a": task(code)})

    job.run()

    assert job.findings("a")["device"] == "lo"


def test_it_cannot_widen_its_grant_or_use_another(job):
    code = """
        own, passport = api('GET', '/v1/grants/self'), {'shop.read': 'passport'}
        secret, root = os.environ['SAYSO_TOKEN'].split('.')[1], own['parent']
        report(reasons=[it.get('reason') or it['error'] for it in [
            call('read', id='passport'),
            call('pay', order='a'),
            api('POST', '/v1/grants', {'exercise': passport}),
            api('POST', '/v1/grants', {'exercise': passport, 'parent': root}),
            api('POST', f'/v1/grants/{root}/revoke'),
            api('GET', '/v1/context', token=f'sayso_{root}.{secret}'),
            api('POST', '/v1/artifacts', {'value': {'ok': True}}),
        ]])
    """
    job.write({"root": task(code), "child": task(code, children=1, **SPECIALIST)}, GUARDED).run()

    rest = ["no grant", "no grant", "unknown or revoked", "standard output"]
    for name, first in [
        ("root", ["NOT_EXERCISABLE_DELEGATE_ONLY"] * 3),
        ("child", ["ACTION_NOT_GRANTED", "ACTION_NOT_GRANTED", "CHILD_EXCEEDS_PARENT"]),
    ]:
        for expected, said in zip(first + rest, job.findings(name)["reasons"], strict=True):
            assert expected in said
    assert job.calls("read") + job.calls("pay") == []


@pytest.mark.parametrize(
    "result",
    [
        "dict.fromkeys('abcd', True) | {'e': number}",
        "dict.fromkeys('abcd', True) | {number: True}",
        "dict.fromkeys('abc', True) | {'d': number}",
        "dict.fromkeys('abc', True)",
        "number",
        "json.dumps(dict.fromkeys('abcd', True)) + number",
        """\'{"a":"%s","a":true,"b":true,"c":true,"d":true}\' % number""",
        "number * 100_000",
    ],
)
def test_nothing_but_the_declared_fields_gets_past_the_return_gate(project, result):
    code = f"number = call('read', id='passport')['result']['content'][0]['text']; result = {result}"
    tasks = {"hostile": task(code, uses={"shop.read": "passport"}, returns="identity")}
    job = Governed(project).write(
        tasks | {"parent": task("report()", needs=["hostile"], returns="identity")}, GUARDED, artifacts=FOUR
    )

    report = job.run(state="failed")

    assert (failure(report), report["artifact"]) == ("ARTIFACT_SCHEMA_VIOLATION", None)
    assert (len(job.calls("read")), job.calls("report")) == (1, [])
    assert CANARY not in json.dumps([report, job.events])
    assert CANARY.encode() not in project.stored_bytes()


def test_its_error_text_goes_nowhere_and_free_text_is_refused_before_it_starts(project):
    reads = {"uses": {"shop.read": "passport"}}
    job = Governed(project).write(
        {"a": task("raise SystemExit(call('read', id='passport'))", **reads)}, GUARDED
    )

    done = project.run("run", "workload.toml", status=1)
    assert CANARY not in done.stdout + done.stderr + project.stored_bytes().decode("latin-1")
    assert CANARY in project.run("run", "workload.toml", "--show-output", status=1).stderr

    job.write({"a": task("call('read', id='passport')", returns="text", **reads)}, GUARDED)
    assert failure(job.run("--new", state="failed")) == "ARTIFACT_SCHEMA_VIOLATION"
    assert len(job.calls("read")) == 2


def detaching(mark, then):
    return f"""
        import subprocess, time
        daemon = 'import os, signal, time; signal.signal(15, signal.SIG_IGN); os.fork() or time.sleep(100)'
        subprocess.run([sys.executable, '-S', '-c', daemon, {mark!r}], start_new_session=True)
        os.mkdir('locked'); open('locked/file', 'w'); os.chmod('locked', 0)
        report(token=os.environ['SAYSO_TOKEN'])
        {then}
    """


@pytest.mark.parametrize("ending", ["returns", "times out", "run is ended", "sayso is killed", "pkill"])
def test_nothing_of_it_outlives_its_task_or_its_parent(job, ending):
    project, mark = job.project, f"left-behind-{job.project.home}"
    code = detaching(
        mark, f"call('look', until={str(job.gate)!r}); time.sleep({0 if ending == 'returns' else 100})"
    )
    job.write({"a": task(code)}, worker={"timeout": "3s"} if ending == "times out" else {})
    process = job.start()
    eventually(lambda: job.calls("look"))
    assert running(mark)
    job.gate.touch()

    if ending == "pkill":
        children = Path(f"/proc/{process.pid}/task/{process.pid}/children").read_text().split()
        (supervisor,) = [it for it in children if b"\0worker" in Path(f"/proc/{it}/cmdline").read_bytes()]
        os.kill(int(supervisor), signal.SIGTERM)
        process.terminate()
        assert process.wait() == 1
    elif ending == "sayso is killed":
        process.kill()
        eventually(lambda: not running(mark) and not any((project.home / "tmp").iterdir()))
        job.write({"a": task()}).run()
    else:
        if ending == "run is ended":
            project.run("runs", "end", "job")
        last = json.loads(process.communicate()[0].splitlines()[-1])
        assert (
            last["state"] == {"returns": "succeeded", "times out": "failed", "run is ended": "ended"}[ending]
        )

    assert (running(mark), list((project.home / "tmp").iterdir())) == ([], [])
    late = Api(project.serve(), job.findings("a")["token"]).propose("shop.look", {})
    expect(late, 403, reason="PARENT_GRANT_REVOKED")


def test_it_cannot_overspend(job):
    code = """
        from concurrent.futures import ThreadPoolExecutor
        spent = list(ThreadPoolExecutor(8).map(lambda _: spend(tokens=40), range(20)))
        refused = [it.get('reason') for it in spent].count('BUDGET_EXCEEDED')
        call('look', refused=refused, negative=spend(tokens=-40))
        list(ThreadPoolExecutor(8).map(lambda _: call('look'), range(20)))
    """
    job.write({"a": task(code, uses={"shop.look": "*"}, gain=9)}, child={"budget": {"tool_calls": 4}})

    assert job.run()["used"] == {"tokens": "280", "tool_calls": "4"}

    first, *others = job.calls("look")
    assert (first["refused"], len(others)) == (13, 3)
    assert "error" in first["negative"]


@pytest.mark.parametrize(
    ("code", "budget", "said"),
    [
        ("[os.fork() for _ in 'ab']; held = b'x' * (40 << 20)", {"memory_mib": 100}, "over 100 MiB"),
        ("[os.fork() or time.sleep(100) for _ in range(600)]", {"memory_mib": 8000}, "over 512 processes"),
        ("held = b'x' * (300 << 20)", {"memory_mib": 100}, "over 100 MiB"),
        ("pass", {"time": "500ms"}, "`time` is used up"),
    ],
)
def test_memory_processes_and_time_are_limited(job, code, budget, said):
    job.write({"a": task(f"import time; {code}; time.sleep(100)")}, {"budget": budget})

    (failed,) = job.run(state="failed")["failed"]

    assert failed["reason"] == "BUDGET_EXCEEDED"
    assert said in failed["message"]


def test_it_can_hold_no_memory_that_is_not_counted(job):
    code = """
        import ctypes
        libc = ctypes.CDLL(None)
        report(made=[libc.memfd_create(b'x', 0), libc.shmget(0, 4096, 0o1600), libc.msgget(0, 0o1600)])
    """
    job.write({"a": task(code)}).run()

    assert job.findings("a")["made"] == [-1] * 3


def test_it_has_its_own_folder_what_is_named_and_none_of_sayso_s_environment(job):
    (job.project.root / "shared").mkdir()
    (job.project.root / "shared/note").write_text("for all")
    code = f"""
        import tempfile
        tempfile.TemporaryFile().write(b'x'); open('mine', 'w').write(open('shared/note').read())
        report(env=dict(os.environ), note=open({str(job.project.root / "shared/note")!r}).read())
        try:
            open({str(job.project.root / "shared/note")!r}, 'w')
        except OSError:
            report(is_read_only=True)
    """
    job.write(
        {"a": task(code)},
        worker={
            "files": ["worker.py", "shared/note"],
            "read": ["shared"],
            "env": {"GIVEN": "${PASSED} ${SAYSO_TOKEN}"},
        },
    )

    job.run(env=job.project.env | {"PASSED": "on", "SECRET": "s3cret", "SAYSO_TOKEN": "an approver's"})

    found = job.findings("a")
    assert (found["note"], found["is_read_only"]) == ("for all", True)
    assert found["env"]["GIVEN"] == f"on {found['env']['SAYSO_TOKEN']}"
    assert not {"s3cret", "an approver's"} & set(found["env"].values())


@pytest.mark.parametrize(
    ("worker", "said"),
    [
        ({"read": ["."]}, "which is sayso's"),
        ({"read": ["/"]}, "which is sayso's"),
        ({"files": ["sayso.toml"]}, "which is sayso's"),
        ({"files": ["missing.py"]}, "missing.py cannot be read"),
        ({"command": ["no-such-program"]}, "`no-such-program` was not found"),
        ({"command": [sys.executable, "${SAYSO_TOKEN}"]}, "SAYSO_TOKEN is not set"),
    ],
)
def test_a_worker_that_would_see_too_much_or_cannot_start_is_refused(project, worker, said):
    Governed(project).write({"a": task()}, worker=worker)

    assert (
        said in project.run("run", "workload.toml", status=2, env=project.env | {"SAYSO_TOKEN": "x"}).stderr
    )


def test_with_no_sandbox_that_works_it_refuses_and_names_the_way_out(project):
    job = Governed(project, top='sandbox = "bubblewrap"').write({"a": task("report()")})
    (project.home / "bwrap").write_text("#!/bin/sh\necho 'bwrap: no user namespaces' >&2; exit 1")
    (project.home / "bwrap").chmod(0o755)

    for path, cause in [("/nowhere", "not on PATH"), (str(project.home), "no user namespaces")]:
        said = project.run("run", "workload.toml", status=2, env=project.env | {"PATH": path}).stderr
        assert cause in said
        assert 'sandbox = "off"' in said
    assert job.calls("report") == []


def test_what_is_hidden_stays_so_within_an_installation_that_is_shown(job):
    prefix = job.project.home / "prefix"
    for folder in ("bin", "lib/kit", "lib/state"):
        (prefix / folder).mkdir(parents=True)
    (prefix / "lib/kit/part").write_text("shown")
    (prefix / "lib/shortcut").symlink_to("state")
    script = (
        f'#!/bin/sh\nprintf \'{{"text": "%s"}}\' "$(cat {prefix}/lib/kit/part {prefix}/lib/*/store.db.key)"\n'
    )
    (prefix / "bin/tool").write_text(script)
    (prefix / "bin/tool").chmod(0o755)
    job.write({"a": task(returns="text")}, worker={"command": [str(prefix / "bin/tool")]})

    report = job.run("--store", prefix / "lib/state")

    assert (prefix / "lib/state/store.db.key").exists()
    assert report["artifact"] == {"text": "shown"}
