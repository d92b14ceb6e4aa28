"""Two calls of the EC2 API as an MCP server. As most servers do, it answers with JSON as text.

boto3 takes its endpoint and credentials from the environment.
"""

import sys
from collections.abc import Callable
from pathlib import Path

import boto3
from botocore.exceptions import ClientError

sys.path.append(str(Path(__file__).resolve().parent.parent))
from stdio_server import Json, Tool, ToolError, many, record, serve


def passing_on(method: Callable[..., Json]) -> Callable[..., Json]:
    def run(**arguments: object) -> Json:
        try:
            answer = method(**arguments)
        except ClientError as error:
            raise ToolError(str(error)) from error
        return {key: value for key, value in answer.items() if key != "ResponseMetadata"}

    return run


ec2, ids = boto3.client("ec2"), record(InstanceIds=many("string"))
filters = {"Filters": many(record(Name="string", Values=many("string")))}
query = {"type": "object", "properties": ids["properties"] | filters}
serve(
    {
        "describe_instances": Tool("EC2's DescribeInstances.", query, passing_on(ec2.describe_instances)),
        "terminate_instance": Tool(
            "EC2's TerminateInstances, for one.",
            record(InstanceId="string"),
            passing_on(lambda InstanceId: ec2.terminate_instances(InstanceIds=[InstanceId])),
        ),
    }
)
