"""The ways to get a gate."""

import json
import os
import subprocess
import weakref
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ._errors import Refused
from ._flows import Flow
from ._gate import Gate
from ._http import Endpoint, Request
from ._json import encode
from ._link import Link

if TYPE_CHECKING:
    from ._functions import Function

Place = str | os.PathLike[str]
TIMEOUT = 600
# A little longer than sayso gives the calls under way.
STOP_SECONDS = 15


def connect(url: str, token: str | None = None, *, timeout: float = TIMEOUT, prompts: bool = True) -> Gate:
    """A gate to a running `sayso serve`. The token is by default SAYSO_TOKEN.

    With no answer in `timeout` seconds, a call's outcome is unknown. With `prompts=False` no adapter takes
    its framework's input for the user's words.
    """
    if "SAYSO_DESCRIBE" in os.environ:
        return Gate(_Describing())
    token = token or os.environ.get("SAYSO_TOKEN")
    if not token:
        raise Refused("give `token`, or set SAYSO_TOKEN; `sayso key add --caller NAME --host` makes one")
    return Gate(Link(Endpoint(url, timeout), token, prompts=prompts))


def local(
    config: Place | None = None,
    *,
    caller: str,
    store: Place | None = None,
    apply: bool = False,
    timeout: float = TIMEOUT,
    prompts: bool = True,
) -> Gate:
    """Starts the bundled sayso, which ends with this program, and returns a gate to it.

    The files are applied if nothing is yet. After that they need `sayso apply`, or `apply=True`.
    `timeout` and `prompts` are as for `connect`.
    """
    if "SAYSO_DESCRIBE" in os.environ:
        return Gate(_Describing())
    command = [str(_binary()), "serve", "--listen=0", f"--embedded={caller}", *["--apply"] * apply]
    command += [f"--{name}={os.fspath(it)}" for name, it in (("config", config), ("store", store)) if it]
    # In a session of its own, so that Ctrl-C at a prompt does not end it while this program lives on.
    process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, start_new_session=True)
    stop = _stopper(process)
    try:
        assert process.stdout
        with process.stdout:
            started = json.loads(process.stdout.readline() or '{"error": "its reason is on stderr"}')
        if "error" in started:
            raise Refused(f"sayso did not start:\n{started['error']}")
    except BaseException:
        stop()
        raise
    endpoint = Endpoint(started["url"], timeout)
    weakref.finalize(endpoint, stop)
    return Gate(Link(endpoint, started["token"], stop, prompts=prompts))


def _stopper(process: "subprocess.Popen[bytes]") -> Any:
    parent = os.getpid()

    def stop() -> None:
        assert process.stdin
        process.stdin.close()
        if os.getpid() == parent:
            # A fork of this program may still hold the pipe open.
            process.terminate()
            try:
                process.wait(STOP_SECONDS)
            except subprocess.TimeoutExpired:
                process.kill()
                process.wait()

    return stop


def _binary() -> Path:
    from importlib.metadata import files

    for file in files("sayso") or ():
        if file.name == "sayso":
            return Path(str(file.locate()))
    raise Refused("this installation of sayso has lost its binary; install the package again")


class _Describing(Link):
    """For `sayso check` and `apply`: writes down each function, and ends the program at its first request."""

    def __init__(self) -> None:
        super().__init__(Endpoint("http://127.0.0.1:0", 0), "none")

    def register(self, name: str, function: "Function") -> None:
        with Path(os.environ["SAYSO_DESCRIBE"]).open("a") as file:
            print(encode({name: function.definition}), file=file)

    def send(self, request: Request) -> Flow[Any]:
        raise SystemExit(0)
