"""The model boundary, against a scripted provider and a real LiteLLM proxy."""

import contextlib
import json
import socket
import subprocess
import threading

import httpx
import pytest
from api import PERMIT_AND_REVIEW, Api, expect, together
from project import TESTS, eventually
from provider import KEY, chunks, completion, response_events

PROMPT = "my private prompt"
PRICE = "price = { input = 1000, output = 2000 }"
MODEL = {"model.small": "*"}
LITELLM = TESTS / "litellm/.venv/bin"


class Client(Api):
    def chat(self, path="chat/completions", **more):
        return self.http.post(
            path, json={"model": "small", "messages": [{"role": "user", "content": PROMPT}]} | more
        )

    def under(self, **budget):
        terms = {"exercise": MODEL, "delegate": MODEL, "budget": budget}
        child = Client(self.served, expect(self.http.post("grants", json=terms), 201)["token"])
        child.served = self.served
        return child

    def used(self):
        return self.http.get("grants/self").json()["used"]


def boundary(project, config, policy=PERMIT_AND_REVIEW):
    project.apply(f"notify = []\n{config}", policy)
    served = project.serve()
    client = Client(served, project.token("--caller", "agent"))
    client.served = served
    return client


def code_of(response, status):
    return expect(response, status)["error"]["code"]


def events_of(response):
    return [line.removeprefix("data: ") for line in response.text.splitlines() if line.startswith("data: ")]


def test_it_holds_the_key_caps_the_output_and_records_only_the_usage(project, provider):
    provider.script = [completion("a private answer")]
    client = boundary(project, provider.toml(f"max_output_tokens = 100\n{PRICE}"))

    answers = [
        client.chat(),
        client.chat(max_tokens=7),
        client.chat(max_completion_tokens=9999, metadata={"a": 1}),
    ]

    assert [it.json() for it in answers] == provider.script * 3
    sent = {"model": "their-name", "messages": [{"role": "user", "content": PROMPT}]}
    assert provider.requests == [sent | {"max_completion_tokens": cap} for cap in (100, 7, 100)]
    assert {(it["path"], it["authorization"]) for it in provider.headers} == {
        ("/v1/chat/completions", f"Bearer {KEY}")
    }
    decision, outcome = project.log()[0], project.log("outcome")[0]
    assert (decision["tool"], decision["id"]) == ("model.small", answers[0].headers["sayso-action"])
    assert outcome["used"] == {"input_tokens": 20, "output_tokens": 10, "money": "0.04"}
    project.run("export", project.home / "log.jsonl")
    assert b"private" not in project.stored_bytes()
    assert KEY not in (project.home / "log.jsonl").read_text() + project.run("apply").stdout
    assert [it["id"] for it in client.http.get("models").json()["data"]] == ["small"]


@pytest.mark.parametrize("wants_usage", [False, True])
def test_a_stream_is_passed_on_as_it_comes_and_is_settled_before_it_ends(project, provider, wants_usage):
    has_first, script = threading.Event(), chunks("one", "two")
    provider.script = [[script[0], has_first.wait, *script[1:]]]
    client = boundary(project, provider.toml()).under(tokens=1000)
    body = {
        "model": "small",
        "messages": [],
        "stream": True,
        "stream_options": {"include_usage": wants_usage},
    }

    with client.http.stream("POST", "chat/completions", json=body) as response:
        lines = filter(None, response.iter_lines())
        assert "one" in next(lines)
        assert client.used() == {"tokens": "1000"}
        has_first.set()
        rest = list(iter(lines.__next__, "data: [DONE]"))
        assert client.used() == {"tokens": "30"}

    assert len(rest) == 2 + wants_usage
    assert provider.requests[0]["stream_options"] == {"include_usage": True}


def test_the_responses_api_is_governed_alike(project, provider):
    provider.script = [response_events({"type": "message"})]
    client = boundary(project, provider.toml()).under(tokens=500)

    answer = client.http.post(
        "responses", json={"model": "small", "input": PROMPT, "stream": True, "store": True}
    )

    assert answer.text.startswith("event: response.created\ndata: ")
    assert list(map(json.loads, events_of(answer))) == provider.script[0]
    (request,) = provider.requests
    assert (request["store"], request["max_output_tokens"] < 500, client.used()) == (
        False,
        True,
        {"tokens": "30"},
    )
    refused = client.http.post("responses", json={"model": "small", "input": [{"id": "msg_1"}]})
    assert "`item_reference`" in expect(refused, 400)["error"]["message"]


def greedy(request):
    """Uses all that it is let: a token for each byte, and the whole cap."""
    usage = {
        "prompt_tokens": len(json.dumps(request["messages"])),
        "completion_tokens": request["max_completion_tokens"],
    }
    return completion("...", usage=usage)


@pytest.mark.parametrize(("meter", "limit"), [("tokens", 3000), ("money", 5)])
def test_children_that_all_call_at_once_cannot_overspend_their_parent(project, provider, meter, limit):
    provider.script = [greedy]
    root = boundary(project, provider.toml(f"max_output_tokens = 400\n{PRICE}")).under(**{meter: limit})
    children = [root.under() for _ in range(6)]
    children += [Client(project.serve(), root.under().token) for _ in range(2)]

    answers = together([child.chat for child in children * 3])

    assert {code_of(it, 403) for it in answers if it.status_code != 200} == {"BUDGET_EXCEEDED"}
    usages = [greedy(request)["usage"] for request in provider.requests]
    weights = {"tokens": (1, 1), "money": (0.001, 0.002)}[meter]
    spent = sum(it["prompt_tokens"] * weights[0] + it["completion_tokens"] * weights[1] for it in usages)
    assert 0.8 * limit < spent <= limit
    assert float(root.used()[meter]) == pytest.approx(spent)


def test_a_call_waits_for_a_sibling_s_reservation_rather_than_being_denied(project, provider):
    root = boundary(project, provider.toml()).under(tokens=1000)

    answers = together([root.under(tokens=600).chat for _ in range(8)])

    assert [it.status_code for it in answers] == [200] * 8
    assert len({it["max_completion_tokens"] for it in provider.requests}) == 1
    assert root.used() == {"tokens": "240"}


def test_policy_approvals_and_the_config_s_budgets_apply_to_a_model(project, provider):
    policy = (
        PERMIT_AND_REVIEW
        + 'forbid (principal, action in Action::"model", resource)'
        + "when { context.args.input_tokens > 200 } unless { context.approved };"
    )
    budget = '[budgets.daily]\ntools = ["model.*"]\namount = "{tokens}"\nlimit = 500\nwindow = "24h"'
    client, long = boundary(project, provider.toml("max_output_tokens = 100") + budget, policy), "x" * 200

    waiting = client.chat(user=long)
    assert (code_of(waiting, 403), provider.requests) == ("waiting", [])
    expect(
        Api(client.served, project.token("--approver", "ana")).post(
            waiting.headers["sayso-action"], "approve"
        ),
        200,
    )
    assert code_of(client.chat(user=long.upper()), 403) == "waiting"
    expect(client.chat(user=long), 200)

    # Each reserves about 200, and is settled at 30.
    statuses = [client.chat().status_code for _ in range(12)]
    assert statuses == [200] * 9 + [403] * 3
    assert "this is a model" in expect(client.propose("model.small", {}), 403)["message"]
    project.run("replay", "--strict")


def test_a_budget_of_money_denies_a_model_with_no_price(project, provider):
    assert code_of(boundary(project, provider.toml()).under(money=1).chat(), 403) == "invalid_amount"


@pytest.mark.parametrize(
    ("more", "named"),
    [
        ({"api_base": "x"}, "`api_base`"),
        ({"web_search_options": {}}, "`web_search_options`"),
        ({"tools": [{"type": "mcp", "server_url": "x"}]}, "`mcp`"),
        (
            {"messages": [{"role": "user", "content": [{"type": "image_url", "image_url": {"url": "x"}}]}]},
            "`image_url`",
        ),
        ({"messages": [{"role": "user", "content": [{"type": "text", "image_url": "x"}]}]}, "`image_url`"),
        ({PROMPT: 1}, "`…`"),
        ({"n": 50}, "`n`"),
        ({"max_tokens": -1}, "`max_tokens`"),
        ({"messages": None}, "`messages`"),
    ],
)
def test_what_cannot_be_bounded_is_refused(project, provider, more, named):
    refused = boundary(project, provider.toml()).chat(**more)

    assert named in expect(refused, 400)["error"]["message"]
    assert provider.requests == []
    assert PROMPT.encode() not in project.stored_bytes()


def test_the_config_can_pass_more_and_name_the_cap_s_field(project, provider):
    client = boundary(project, provider.toml('pass = ["top_k"]\ncap_field = "max_tokens"'))

    expect(client.chat(top_k=3), 200)

    assert (provider.requests[0]["top_k"], provider.requests[0]["max_tokens"]) == (3, 4096)
    assert "use `small`" in expect(client.chat(model="gpt"), 404)["error"]["message"]


def said(message):
    return {"error": {"message": message, "code": "theirs"}}


@pytest.mark.parametrize(
    ("answer", "status", "code", "tokens"),
    [
        ((429, said(f"slow down, {KEY}"), {"retry-after": "7"}), 429, "theirs", None),
        ((500, b"<html>", {}), 500, "provider_error", None),
        ((401, said(f"bad key {KEY[:12]}"), {}), 502, "provider_refused", None),
        ((307, b"", {"location": "/elsewhere"}), 502, "provider_refused", None),
        ((504, b"", {}), 504, "provider_error", "900"),
        (b'{"choices": [', 502, "protocol_error", "900"),
        ({"choices": []} | said(KEY), 200, "theirs", "900"),
        (completion("no usage", usage=None), 200, None, "900"),
        (completion("too much", usage={"prompt_tokens": 900, "completion_tokens": 50}), 200, None, "950"),
    ],
)
def test_a_provider_s_fault_is_passed_on_without_its_key_and_what_is_unknown_stays_charged(
    project, provider, answer, status, code, tokens
):
    provider.script = [answer]
    client = boundary(project, provider.toml()).under(tokens=900)

    response = client.chat()

    assert expect(response, status).get("error", {}).get("code") == code
    assert (client.used().get("tokens"), len(provider.requests)) == (tokens, 1)
    assert response.headers.get("retry-after") == ("7" if status == 429 else None)
    assert KEY[:12] not in response.text


def test_a_stream_that_breaks_ends_in_an_error_and_a_provider_that_is_down_costs_nothing(project, provider):
    provider.script = [chunks("one")[:1]]
    root = boundary(project, provider.toml()).under(tokens=5000)
    client = root.under(tokens=900)

    assert json.loads(events_of(client.chat(stream=True))[-1])["error"]["code"] == "disconnected"
    provider.close()
    assert code_of(root.chat(), 502) == "not_sent"

    assert root.used() == {"tokens": "900"}


OPENAI_CLIENT = """
import json, openai
client, messages = openai.OpenAI(max_retries=0), [{"role": "user", "content": "my private prompt"}]
tools = [{"type": "function", "function": {"name": "look", "parameters": {"type": "object"}}}]
whole = client.chat.completions.create(model="small", messages=messages, tools=tools)
stream = client.chat.completions.create(model="small", messages=messages, stream=True)
text = "".join(chunk.choices[0].delta.content or "" for chunk in stream)
errors = []
for long in ("", "x" * 2000):
    try:
        client.chat.completions.create(model="small", messages=messages, user=long)
    except openai.APIStatusError as error:
        errors.append(type(error).__name__)
print(json.dumps([whole.choices[0].message.tool_calls[0].function.name, text, errors]))
"""


@pytest.mark.timeout(300)
def test_the_official_client_reaches_a_real_litellm_proxy_through_it(project, provider):
    provider.script = [completion(None, ("look", {})), chunks("private ", "words"), (429, said("busy"), {})]
    upstream = {"model": "openai/upstream", "api_base": provider.url, "api_key": KEY, "max_retries": 0}
    config = {
        "model_list": [{"model_name": "alias", "litellm_params": upstream}],
        "router_settings": {"num_retries": 0},
        "general_settings": {"master_key": "sk-litellm-master"},
    }
    (project.home / "litellm.yaml").write_text(json.dumps(config))
    with socket.create_server(("127.0.0.1", 0)) as free:
        url = f"http://127.0.0.1:{(port := free.getsockname()[1])}"
    offline = dict.fromkeys(
        [
            "LITELLM_LOCAL_MODEL_COST_MAP",
            "LITELLM_LOCAL_ANTHROPIC_BETA_HEADERS",
            "LITELLM_LOCAL_BLOG_POSTS",
            "LITELLM_LOCAL_POLICY_TEMPLATES",
        ],
        "True",
    )
    command = [
        LITELLM / "litellm",
        "--config",
        project.home / "litellm.yaml",
        "--host",
        "127.0.0.1",
        "--port",
        port,
        "--telemetry",
        "False",
    ]
    proxy = project.spawn(command, env=project.env | offline)

    def is_up():
        assert proxy.poll() is None
        with contextlib.suppress(httpx.TransportError):
            return httpx.get(f"{url}/health/liveliness", trust_env=False).is_success

    eventually(is_up, timeout=240)
    client = boundary(
        project, f'[models.small]\nurl = "{url}/v1"\nkey = "sk-litellm-master"\nname = "alias"'
    ).under(tokens=1000)
    env = project.env | {"OPENAI_BASE_URL": f"{client.served.url}/v1", "OPENAI_API_KEY": client.token}

    done = subprocess.run(
        [LITELLM / "python", "-c", OPENAI_CLIENT], env=env, stdout=subprocess.PIPE, check=True
    )

    assert json.loads(done.stdout) == ["look", "private words", ["RateLimitError", "PermissionDeniedError"]]
    assert [0 < it["max_completion_tokens"] < 1000 for it in provider.requests] == [True] * 3
    assert client.used() == {"tokens": "60"}
    assert b"private" not in project.stored_bytes()
