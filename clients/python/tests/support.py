"""Starts real servers, and scripted ones for the faults that a real one cannot give on demand."""

import asyncio
import inspect
import json
import os
import re
import subprocess
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

from selvage import AsyncClient

CHECKOUT = Path(os.environ.get("SELVAGE_CHECKOUT") or Path(__file__).parents[3])
FIXTURES = CHECKOUT / "clients/fixtures"
PROGRAM = os.environ.get("SELVAGE_BIN") or str(CHECKOUT / "target/debug/selvage")
KEY, SEND_ONLY_KEY = json.loads((FIXTURES / "keys.json").read_text())


def until(condition):
    """Returns the first true result of `condition`, or fails after a minute."""
    deadline = time.monotonic() + 60
    while not (result := condition()):
        assert time.monotonic() < deadline, "the condition did not come true"
        time.sleep(0.01)
    return result


class Server:
    """A `selvage dev` on loopback, which keeps its port and data across restarts."""

    def __init__(self, directory, *arguments):
        self.directory, self.arguments, self.url = directory, arguments, "http://127.0.0.1:0"
        self.start()

    def start(self):
        log = self.directory / "server.log"
        command = [PROGRAM, "dev", "--data", self.directory / "data", *self.arguments]
        command += ["--config", FIXTURES / "settings.yaml", "--listen", self.url.split("//")[1]]
        with log.open("w") as output:
            self.process = subprocess.Popen(command, stdout=output, stderr=output)

        def ready():
            assert self.process.poll() is None, log.read_text()
            return re.search(r"ready at (\S+)\n", log.read_text())

        try:
            self.url = until(ready)[1]
        except BaseException:
            self.kill()
            raise

    def kill(self):
        self.process.kill()
        self.process.wait()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.kill()


class Scripted(ThreadingHTTPServer):
    """Answers each request with the next of `replies`, as raw bytes, and closes the connection."""

    def __init__(self, replies):
        self.requests = requests = []
        self.authorizations = authorizations = []
        self.prefix_replies = prefix_replies = []
        """The replies to the route `id-prefix`, which by default gives no prefix."""
        replies = list(replies)

        class Handler(BaseHTTPRequestHandler):
            def answer(self):
                if self.path.endswith("/id-prefix"):
                    default = reply(200, {"event_id_prefix": ""})
                    self.wfile.write(prefix_replies.pop(0) if prefix_replies else default)
                    return
                body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
                requests.append((self.path, body))
                authorizations.append(self.headers.get("Authorization"))
                self.wfile.write(replies.pop(0) if replies else reply(418))

            do_GET = do_POST = answer

        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        threading.Thread(target=self.serve_forever, args=[0.01], daemon=True).start()


def reply(status, body="", header="X-Test: 1"):
    """Returns an HTTP response whose body ends when the connection closes."""
    body = body if isinstance(body, str) else json.dumps(body)
    return f"HTTP/1.1 {status} -\r\nConnection: close\r\n{header}\r\n\r\n{body}".encode()


class BlockingAsyncClient:
    """Gives an `AsyncClient` the interface of `Client`, so that one test covers both."""

    def __init__(self, *args, **kwargs):
        self.client, self.loop = AsyncClient(*args, **kwargs), asyncio.new_event_loop()

    def __getattr__(self, name):
        def method(*args, **kwargs):
            result = getattr(self.client, name)(*args, **kwargs)
            if inspect.isasyncgen(result):
                return self.iterate(result)
            return self.loop.run_until_complete(result)

        return method

    def iterate(self, items):
        try:
            while item := self.loop.run_until_complete(anext(items, None)):
                yield item
        finally:
            self.loop.run_until_complete(items.aclose())

    def close(self):
        self.aclose()
        self.loop.run_until_complete(self.loop.shutdown_asyncgens())
        self.loop.close()
