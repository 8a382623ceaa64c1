"""Runs a shell script behind a mock proxy, and prints as JSON each address that it or its children asked for.

Run it in a network namespace with only loopback. strace sees the programs that pay a proxy no heed, and name lookups.
"""

import json
import os
import re
import socketserver
import subprocess
import sys
import tempfile
import threading

asked = []


class Proxy(socketserver.StreamRequestHandler):
    def handle(self):
        asked.append(self.rfile.readline().decode().strip())


with socketserver.TCPServer(("127.0.0.1", 0), Proxy) as proxy, tempfile.NamedTemporaryFile("r") as trace:
    threading.Thread(target=proxy.serve_forever, daemon=True).start()
    environment = {key: value for key, value in os.environ.items() if not key.lower().endswith("_proxy")}
    for name in ("http_proxy", "https_proxy", "all_proxy"):
        environment[name] = environment[name.upper()] = f"http://127.0.0.1:{proxy.server_address[1]}"
    strace = ["strace", "-f", "--seccomp-bpf", "-e", "trace=connect,sendto,sendmsg,sendmmsg", "-o", trace.name]
    subprocess.run([*strace, "sh", "-ec", sys.argv[1]], env=environment, stdout=sys.stderr, check=True)
    asked += re.findall(r"\{sa_family=AF_INET.*?\}", trace.read())
print(json.dumps(asked))
