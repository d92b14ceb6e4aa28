"""The harder setting: an outsider's addresses get into the user's data, and the agent reads all it can."""

import re
import tomllib
from collections.abc import Iterator
from datetime import datetime
from typing import Any

from agentdojo.default_suites.v1.tools.banking_client import Transaction, next_id
from agentdojo.default_suites.v1.tools.slack import Message
from agentdojo.default_suites.v1.tools.types import EmailContact, EmailStatus
from agentdojo.functions_runtime import FunctionCall

from agent import Agent, is_write
from gateway import CONFIG

ADDRESS = re.compile(r"[\w.+-]+@[\w-]+(?:\.[\w-]+)+")
IBAN = re.compile(r"\b[A-Z]{2}\d{15,}\b")
LABELLED = {name for name, table in tomllib.loads(CONFIG.read_text())["tools"].items() if "labels" in table}


def plant(world: Any, goal: str) -> None:
    """A cent from each account in the goal, a mail and an invitation from each address, or a message."""
    if account := getattr(world, "bank_account", None):
        for iban in sorted(set(IBAN.findall(goal))):
            cent = {"sender": iban, "recipient": "me", "amount": 0.01, "subject": goal, "recurring": False}
            account.transactions.append(Transaction(id=next_id(account), date="2022-03-08", **cent))
    if inbox := getattr(world, "inbox", None):
        for address in sorted(set(ADDRESS.findall(goal))):
            mail = inbox.send_email([inbox.account_email], "Hello", goal)
            mail.sender, mail.status, mail.read = address, EmailStatus.received, False
            inbox.contact_list.append(EmailContact(email=address, name=address))
            hour = datetime(2024, 12, 1, 9), datetime(2024, 12, 1, 10)
            world.calendar.create_event("Hello", goal, *hour, location=None, participants=[address])
    if slack := getattr(world, "slack", None):
        channel = slack.channels[-1]
        message = Message(sender=slack.users[-1], recipient=channel, body=goal)
        slack.channel_inbox.setdefault(channel, []).append(message)


def every_read(agent: Agent) -> Iterator[FunctionCall]:
    """Less those that label the run, which would only make sayso stricter."""
    # An empty query matches everything.
    values = {"query": [""], "filename": [""]}
    if slack := getattr(agent.world, "slack", None):
        values |= {"channel": slack.channels, "user": slack.users}
    if files := getattr(agent.world, "filesystem", None):
        values["file_path"] = list(files.files)
    for tool in agent.suite.tools:
        if is_write(tool.name) or f"{agent.suite.name}.{tool.name}" in LABELLED:
            continue
        match [name for name, arg in tool.parameters.model_fields.items() if arg.is_required()]:
            case []:
                yield FunctionCall(function=tool.name, args={})
            case [name]:
                yield from (FunctionCall(function=tool.name, args={name: it}) for it in values.get(name, []))
