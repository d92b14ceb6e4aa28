"""Three fixed resources and one template."""

import json
import re

import mcp_types as types
from mcp.shared.exceptions import MCPError

from .content import IMAGE
from .inputs import Context, is_modern

Contents = types.TextResourceContents | types.BlobResourceContents

_FIXED: list[Contents] = [
    types.TextResourceContents(uri="test://static-text", mime_type="text/plain", text="Never changes."),
    types.BlobResourceContents(uri="test://static-binary", mime_type=IMAGE.mime_type, blob=IMAGE.data),
    types.TextResourceContents(uri="test://watched-resource", mime_type="text/plain", text="Watch me."),
]

_TEMPLATE = types.ResourceTemplate(
    uri_template="test://template/{id}/data",
    name="record",
    description="A JSON object that holds the id from its URI.",
    mime_type="application/json",
)
_TEMPLATE_URI = re.compile(r"test://template/(?P<id>[^/]+)/data")

# 2026-07-28 replaced this code with "invalid params".
_HANDSHAKE_ERA_NOT_FOUND = -32002


async def list_resources(_ctx: Context, _params: object) -> types.ListResourcesResult:
    return types.ListResourcesResult(
        resources=[
            types.Resource(
                uri=contents.uri,
                name=contents.uri.removeprefix("test://"),
                description=f"Fixed {contents.mime_type} content.",
                mime_type=contents.mime_type,
            )
            for contents in _FIXED
        ]
    )


async def list_templates(_ctx: Context, _params: object) -> types.ListResourceTemplatesResult:
    return types.ListResourceTemplatesResult(resource_templates=[_TEMPLATE])


async def read_resource(ctx: Context, params: types.ReadResourceRequestParams) -> types.ReadResourceResult:
    uri = params.uri
    if found := [contents for contents in _FIXED if contents.uri == uri]:
        return types.ReadResourceResult(contents=found)
    if match := _TEMPLATE_URI.fullmatch(uri):
        body = json.dumps(match.groupdict())
        record = types.TextResourceContents(uri=uri, mime_type=_TEMPLATE.mime_type, text=body)
        return types.ReadResourceResult(contents=[record])
    code = types.INVALID_PARAMS if is_modern(ctx) else _HANDSHAKE_ERA_NOT_FOUND
    raise MCPError(code, f"No resource at {uri}", {"uri": uri})


async def acknowledge_subscription(_ctx: Context, _params: object) -> types.EmptyResult:
    """No resource ever changes, so there is nothing to track."""
    return types.EmptyResult()
