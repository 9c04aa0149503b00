"""An MCP server that ignores what it does not know, and prints noise around everything it says."""

import json
import os
import sys
import time

print("Starting up...", flush=True)
for line in sys.stdin:
    request = json.loads(line)
    method = request.get("method")
    if method == "server/discover" and "fragile" in sys.argv:
        sys.exit("unknown method")
    if method == "initialize":
        result = {"protocolVersion": "2024-11-05", "capabilities": {}, "serverInfo": {"name": "n", "version": "1"}}
    elif method == "tools/call":
        if request["params"]["name"] == "die":
            sys.exit(1)
        if request["params"]["name"] == "hang":
            time.sleep(600)
        sys.stderr.write("x" * 1_000_000)
        sys.stdout.buffer.write(b'\xff not UTF-8\n{"level": "info"}\n\n')
        result = {"content": [{"type": "text", "text": " ".join(sorted(os.environ))}]}
    else:
        continue
    print(json.dumps({"jsonrpc": "2.0", "id": request["id"], "result": result}), flush=True)
