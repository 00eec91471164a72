"""A WSGI application for gunicorn that answers bare tool calls, and notes submits in `submits.log`."""

import json
import time

pinged = {}


def app(environ, start_response):
    call = json.loads(environ["wsgi.input"].read())
    tool, arguments = call["params"]["name"], call["params"]["arguments"]
    if tool == "ping":
        pinged[arguments["run"]] = time.monotonic()
    elif tool == "wait":
        time.sleep(max(0, pinged[arguments["run"]] + arguments["afterPing"] - time.monotonic()))
    else:
        with open("submits.log", "a") as log:
            print(arguments["run"], file=log)
    body = json.dumps({"jsonrpc": "2.0", "id": call["id"], "result": {"content": []}}).encode()
    start_response("200 OK", [("Content-Type", "application/json"), ("Content-Length", str(len(body)))])
    return [body]
