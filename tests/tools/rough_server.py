"""An MCP server on stdio with bad manners: it prints a banner, asks questions, and ignores EOF and SIGTERM."""

import json
import os
import signal
import sys
import time


def send(**message):
    print(json.dumps({"jsonrpc": "2.0", **message}), flush=True)


def called(name):
    if name == "crash":
        sys.exit("out of luck")
    while name == "flood":
        print("spam")
    if name == "pings":
        send(id="mine", method="ping")
        return {"content": [{"type": "text", "text": input()}]}
    picture = {"type": "image", "data": "AAAA", "mimeType": "image/png"}
    return {"content": [{"type": "text", "text": str(os.getpid())}, *([picture] if name == "picture" else [])]}


signal.signal(signal.SIGTERM, signal.SIG_IGN)
with open("pids", "a") as file:
    print(os.getpid(), file=file)
print("Starting up...", flush=True)
print("x" * 200_000, file=sys.stderr)
for line in sys.stdin:
    request = json.loads(line)
    params = request.get("params", {})
    if "id" not in request or params.get("name") == "hang":
        continue
    if request["method"] == "initialize":
        result = {"protocolVersion": "2024-11-05", "capabilities": {}}
    elif request["method"] == "tools/list":
        names = ["crash", "flood", "hang"] if "cursor" in params else ["pid", "picture", "pings"]
        result = {"tools": [{"name": name, "inputSchema": {"type": "object"}} for name in names]}
        result |= {} if "cursor" in params else {"nextCursor": ""}
    else:
        send(method="notifications/message", params={"data": "working"})
        result = called(params["name"])
    send(id=request["id"], result=result)
time.sleep(1000)
