"""A webhook receiver that checks each delivery with the reference libraries.

Usage: receiver.py PORT SECRET [CERTIFICATE]

It appends a line of JSON to the file `requests` for every request. The file `answers` lists how to
answer the next requests, one on a line: a status code with an optional header, `hang`, or `crash`.
The last line applies to all further requests.
"""

import json
import os
import ssl
import sys
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

from cloudevents.core.bindings.http import HTTPMessage, from_http_event
from standardwebhooks import Webhook


def next_answer():
    path = Path("answers")
    first, *rest = path.read_text().splitlines()
    if rest:
        path.write_text("\n".join(rest))
    return first.split(" ", 2)


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def do_POST(self):
        body = self.rfile.read(int(self.headers.get("content-length", 0)))
        headers = {name.lower(): value for name, value in self.headers.items()}
        status, *header = next_answer()
        record = {"path": self.path, "headers": headers, "answer": status, "at": time.monotonic()}
        try:
            Webhook(sys.argv[2]).verify(body, headers)
            event = from_http_event(HTTPMessage(headers, body))
            record |= event.get_attributes() | {"data": event.get_data(), "body": body.decode()}
        except Exception as error:  # noqa: BLE001 (the test fails on any of them)
            record["error"] = repr(error)
        with open("requests", "a") as requests:
            print(json.dumps(record, default=str), file=requests)

        if status == "crash":
            os._exit(1)
        if status == "hang":
            self.rfile.read()
            return
        self.send_response(int(status))
        if header:
            self.send_header(*header)
        self.send_header("content-length", "0")
        self.end_headers()

    do_GET = do_POST


server = ThreadingHTTPServer(("127.0.0.1", int(sys.argv[1])), Handler)
if sys.argv[3:]:
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(sys.argv[3])
    server.socket = context.wrap_socket(server.socket, server_side=True)
print("listening", flush=True)
server.serve_forever()
