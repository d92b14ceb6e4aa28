// Makes calls with the official TypeScript client. test_real_clients.py says what goes in and comes out.

import { json } from "node:stream/consumers";

import { Client, StreamableHTTPClientTransport } from "@modelcontextprotocol/client";
import { StdioClientTransport } from "@modelcontextprotocol/client/stdio";

const { target, stateless, calls } = await json(process.stdin);

const transport = target.url
  ? new StreamableHTTPClientTransport(new URL(target.url), { requestInit: { headers: target.headers } })
  : new StdioClientTransport(target);
const versionNegotiation = { mode: stateless ? "auto" : "legacy" };
const client = new Client({ name: "test", version: "1" }, { versionNegotiation });
await client.connect(transport);

const results = [];
for (const [name, args] of calls) {
  results.push(await client.callTool({ name, arguments: args }));
}
const { tools } = await client.listTools();
const revision = client.getNegotiatedProtocolVersion();
await client.close();

console.log(JSON.stringify({ revision, tools: tools.map((tool) => tool.name), results }));
