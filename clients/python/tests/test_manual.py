"""Runs the examples of the manual's page, and compares what they print with their comments."""

import os
import re
import shutil
import subprocess
import sys

from support import CHECKOUT, KEY, PROGRAM, Server


def test_the_examples_print_what_the_page_says(tmp_path, tls_server):
    page = (CHECKOUT / "docs/tasks/python.md").read_text(encoding="utf-8")
    code = "".join(re.findall(r"```python\n(.*?)```", page, re.DOTALL))
    shutil.copy(tls_server.directory / "ca.crt", tmp_path)
    subprocess.run([PROGRAM, "key", "generate", "sender.pem"], cwd=tmp_path, check=True)
    with Server(tmp_path) as server:
        urls = {"http": server.url, "https": tls_server.url}
        code = re.sub(r'(https?)://[^"]+', lambda match: urls[match[1]], code)
        environment = {**os.environ, "SELVAGE_API_KEY": KEY}
        command = [sys.executable, "-c", code]
        printed = subprocess.check_output(command, cwd=tmp_path, env=environment, text=True)
    expected = re.findall(r"# Prints: (.*)", code)
    assert expected and printed.split() == " ".join(expected).split()
