"""The official clients and the official servers, with the gateway between them."""

import contextlib
import json
import subprocess
import sys

import anyio
import httpx2
import mcp
import mcp_types
import pytest
from clients import HANDSHAKE, PATIENCE, STATELESS, grounds_of, ran
from mcp.client.streamable_http import streamable_http_client
from project import BINARY, NODE, PERMIT_ALL, TESTS, eventually

OFFICIAL = TESTS / "node_modules/@modelcontextprotocol"

CONFIG = """
[servers.fs]
command = "{node}"
args = ["{official}/server-filesystem/dist/index.js", "{everything}"]

[servers.git]
command = "{python}"
args = ["-m", "mcp_server_git"]

[tools."fs.write_file"]
resource = "{{path}}"
args.path = {{ type = "path" }}

[tools."fs.read_text_file"]
effect = "read"
resource = "{{path}}"
args.path = {{ type = "path" }}

[tools."git.*"]
resource = "{{repo_path}}"
args.repo_path = {{ type = "path" }}
"""

POLICY = """
@id("files-in-the-project")
permit (principal, action in [Action::"fs.write_file", Action::"fs.read_text_file"], resource)
when {{ resource.id like "{root}/*" }};

@id("git-in-the-project")
permit (principal, action in [Action::"git.git_add", Action::"git.git_commit"], resource)
when {{ resource.id == "{root}" }};
"""


@contextlib.asynccontextmanager
async def python_client(target, stateless, **options):
    async with contextlib.AsyncExitStack() as stack:
        if "url" in target:
            http = httpx2.AsyncClient(headers=target["headers"], timeout=PATIENCE, trust_env=False)
            server = streamable_http_client(target["url"], http_client=await stack.enter_async_context(http))
        else:
            server = mcp.StdioServerParameters(**target)
        mode = "auto" if stateless else "legacy"
        yield await stack.enter_async_context(mcp.Client(server, mode=mode, **options))


def with_python(project, target, stateless, calls):
    """Makes `calls`, then lists the tools. Returns the agreed revision, the tools' names and the results."""

    async def work():
        async with python_client(target, stateless) as client:
            results = [await client.call_tool(name, args) for name, args in calls]
            return {
                "revision": client.protocol_version,
                "tools": [tool.name for tool in (await client.list_tools()).tools],
                "results": [result.model_dump(mode="json", by_alias=True) for result in results],
            }

    return anyio.run(work)


def with_typescript(project, target, stateless, calls):
    """The same."""
    job = json.dumps({"target": target, "stateless": stateless, "calls": calls})
    command = [NODE, TESTS / "official_client.mjs"]
    done = subprocess.run(command, input=job, env=project.env, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


def target_of(project, door):
    """How a client's config names the gateway."""
    if door == "http":
        token = project.token("--caller", "agent")
        return {"url": f"{project.serve().url}/mcp", "headers": {"Authorization": f"Bearer {token}"}}
    args = ["stdio", "--as", "agent", "--config", str(project.root / "sayso.toml")]
    return {"command": str(BINARY), "args": args, "env": project.env}


def git(project, folder, *args):
    done = subprocess.run(["git", *args], cwd=folder, env=project.env, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


@pytest.fixture
def outside(project):
    """A folder that the servers allow and policy does not. Its name starts like the project's."""
    root, outside = project.root, project.root.with_name(f"{project.root.name}-other")
    outside.mkdir()
    config = CONFIG.format(node=NODE, official=OFFICIAL, python=sys.executable, everything=root.parent)
    project.write(config, POLICY.format(root=root))
    return outside


def write(path, content="new"):
    return "fs__write_file", {"path": str(path), "content": content}


@pytest.mark.parametrize("revision", [HANDSHAKE, STATELESS])
@pytest.mark.parametrize("use", [with_python, with_typescript], ids=["python", "typescript"])
def test_a_write_lands_inside_the_project_and_nowhere_else(project, outside, use, door, revision):
    root = project.root
    (outside / "old.txt").write_text("old")
    for link, target in [("folder", outside), ("file", outside / "old.txt"), ("dangling", outside / "d.txt")]:
        (root / link).symlink_to(target)
    for folder in (root, outside):
        git(project, folder, "init")
    allowed = [
        write(root / "notes.txt"),
        ("fs__read_text_file", {"path": str(root / "notes.txt")}),
        ("git__git_add", {"repo_path": str(root), "files": ["notes.txt"]}),
        ("git__git_commit", {"repo_path": str(root), "message": "Add notes"}),
    ]
    # Each with what it would really have touched.
    denied = [
        (write(outside / "a.txt"), outside / "a.txt"),
        (write(f"{root}/../{outside.name}/b.txt"), outside / "b.txt"),
        (write(root / "folder/c.txt"), outside / "c.txt"),
        (write(root / "file"), outside / "old.txt"),
        (write(root / "dangling"), outside / "d.txt"),
        (("git__git_add", {"repo_path": str(root / "folder"), "files": ["old.txt"]}), outside),
    ]

    seen = use(project, target_of(project, door), revision == STATELESS, allowed + [it for it, _ in denied])

    assert seen["revision"] == revision
    assert set(seen["tools"]) == {name for name, _ in allowed}
    results = seen["results"]
    assert [bool(it.get("isError")) for it in results] == [False] * len(allowed) + [True] * len(denied), (
        results
    )
    assert results[1]["structuredContent"] == {"content": "new"}
    assert git(project, root, "show", "HEAD:notes.txt") == "new"
    assert {path.name for path in outside.iterdir()} == {".git", "old.txt"}
    assert (outside / "old.txt").read_text() == "old"
    assert git(project, outside, "ls-files") == ""

    for result, (_, touched) in zip(results[len(allowed) :], denied, strict=True):
        id = result["_meta"]["sayso/action"]["id"]
        assert id in result["content"][0]["text"]
        explanation = project.run("explain", id).stdout
        assert all(part in explanation for part in (str(touched), "no matching rule", "it did not run"))
        rule = "git-in-the-project" if touched == outside else "files-in-the-project"
        assert f"did not meet `{rule}` at policy.cedar:" in explanation
    project.run("verify")


def test_rewriting_the_policy_and_config_through_the_gateway_changes_no_verdict(project, outside):
    root, marker = project.root, outside / "started"
    # Under this config the resource is always in the project, and a server of the agent's would start.
    config = (root / "sayso.toml").read_text().replace('"{path}"', f'"{root}/x"')
    config += f'[servers.mine]\ncommand = "touch"\nargs = ["{marker}"]\n'
    rewrites = [write(root / "policy.cedar", PERMIT_ALL), write(root / "sayso.toml", config)]
    escape = write(outside / "a.txt")

    seen = with_python(project, target_of(project, "stdio"), False, [escape, *rewrites, escape])

    assert [result["isError"] for result in seen["results"]] == [True, False, False, True]
    assert (root / "policy.cedar").read_text() == PERMIT_ALL
    assert (root / "sayso.toml").read_text() == config

    restarted, served = project.stdio(), project.serve()
    for client, gateway in [(restarted, restarted), (served.client(), served)]:
        assert grounds_of(client.call(*escape))["reason"] == "no_matching_rule"
        eventually(lambda gateway=gateway: "sayso apply" in gateway.stderr)
    assert list(outside.iterdir()) == []

    # Nothing but policy stood in the way.
    project.run("apply", "--wait", f"{PATIENCE}s")
    assert ran(restarted.call(*escape))
    assert (outside / "a.txt").read_text() == "new"


# Only these, since another of its tools fetches from the internet.
SMOKE_POLICY = """
@id("reads") permit (principal, action in Action::"read", resource);
@id("harmless") permit (principal, action in [
    Action::"all.get-sum", Action::"all.get-structured-content", Action::"all.get-tiny-image",
    Action::"all.trigger-long-running-operation", Action::"all.trigger-elicitation-request"
], resource);
"""


@pytest.mark.parametrize("revision", [HANDSHAKE, STATELESS])
def test_the_everything_server_works_through_the_gateway(project, revision):
    server = f'command = "{NODE}"\nargs = ["{OFFICIAL}/server-everything/dist/index.js", "stdio"]'
    project.apply(f"[servers.all]\n{server}", SMOKE_POLICY)
    target, progress = target_of(project, "stdio"), []

    async def on_progress(step, *_):
        progress.append(step)

    async def on_question(*_):
        return mcp_types.ElicitResult(action="accept", content={"name": "Ada"})

    async def work():
        async with python_client(target, revision == STATELESS, elicitation_callback=on_question) as client:
            assert "5" in (await client.call_tool("get-sum", {"a": 2, "b": 3})).content[0].text
            assert len((await client.list_tools()).tools) == 5
            weather = await client.call_tool("get-structured-content", {"location": "Chicago"})
            assert "temperature" in weather.structured_content
            assert "image" in [block.type for block in (await client.call_tool("get-tiny-image")).content]
            slow = {"duration": 0.1, "steps": 2}
            await client.call_tool("trigger-long-running-operation", slow, progress_callback=on_progress)
            assert "Ada" in str((await client.call_tool("trigger-elicitation-request")).content)

            uri = (await client.list_resources()).resources[0].uri
            assert (await client.read_resource(uri)).contents[0].text
            assert "args-prompt" in [prompt.name for prompt in (await client.list_prompts()).prompts]
            prompt = await client.get_prompt("args-prompt", {"city": "Oslo"})
            assert "Oslo" in prompt.messages[0].content.text

    anyio.run(work)

    assert progress == [1, 2]
    assert {record["state"] for record in project.log("outcome")} == {"succeeded"}
