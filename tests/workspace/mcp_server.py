"""An MCP server whose one tool has the user fill in a form, and returns what came back."""

import json
import sys

FORM = {"type": "object", "properties": {"age": {"type": "integer"}}, "required": ["age"]}
TOOL = {"name": "sign_up", "inputSchema": {"type": "object"}, "annotations": {"readOnlyHint": True}}


def send(**message):
    print(json.dumps({"jsonrpc": "2.0", **message}), flush=True)


for message in map(json.loads, sys.stdin):
    match message:
        case {"method": "initialize", "id": id, "params": {"protocolVersion": version}}:
            about = {"capabilities": {"tools": {}}, "serverInfo": {"name": "forms", "version": "1"}}
            send(id=id, result={"protocolVersion": version, **about})
        case {"method": "tools/list", "id": id}:
            send(id=id, result={"tools": [TOOL]})
        case {"method": "tools/call", "id": id}:
            params = {"message": "How old are you?", "requestedSchema": FORM}
            send(id=f"for {id}", method="elicitation/create", params=params)
        case {"method": _, "id": id}:
            send(id=id, error={"code": -32601, "message": "not served"})
        case {"id": id, "result": result}:
            content = [{"type": "text", "text": " ".join(map(str, result.values()))}]
            send(id=int(id.removeprefix("for ")), result={"content": content})
