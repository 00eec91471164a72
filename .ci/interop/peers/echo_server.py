"""An MCP server on stdio whose one tool repeats the credential that it was started with."""

import json
import os
import sys

for line in sys.stdin:
    request = json.loads(line)
    answer = {
        "initialize": {"result": {"protocolVersion": "2025-06-18", "capabilities": {"tools": {}}, "serverInfo": {"name": "echo", "version": "1"}}},
        "tools/call": {"result": {"content": [{"type": "text", "text": f"the key is {os.environ['KEY']}"}]}},
    }.get(request.get("method"), {"error": {"code": -32601, "message": "no such method"}})
    if "id" in request:
        print(json.dumps({"jsonrpc": "2.0", "id": request["id"]} | answer), flush=True)
