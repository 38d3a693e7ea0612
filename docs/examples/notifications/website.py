"""Stands in for your application: it serves the page, and signs tokens for the page's user.

python website.py --hub http://127.0.0.1:8000
"""

import argparse
import base64
import contextlib
import hmac
import http.server
import json
import os
import time
import urllib.parse
from pathlib import Path


def sign(claims):
    """Make an HS256 token. Any JWT library does the same."""

    def encode(data):
        return base64.urlsafe_b64encode(data).rstrip(b"=")

    signed = b".".join(encode(json.dumps(part).encode()) for part in [{"alg": "HS256"}, claims])
    signature = hmac.digest(os.environ["TRIO_SSE_SECRET"].encode(), signed, "sha256")
    return (signed + b"." + encode(signature)).decode()


class Website(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        if self.path == "/":
            self.answer("text/html", Path(__file__).with_name("index.html").read_bytes())
        elif self.path == "/stream-url":
            topic = "user/ada"  # A real application takes this from the user's login.
            token = sign({"subscribe": [topic], "exp": time.time() + options.lifetime})
            query = urllib.parse.urlencode({"topic": topic, "token": token})
            self.answer("text/plain", f"{options.hub.rstrip('/')}/events?{query}".encode())
        else:
            self.send_error(404)

    def answer(self, content_type, body):
        self.send_response(200)
        self.send_header("Content-Type", f"{content_type}; charset=utf-8")
        self.send_header("Cache-Control", "no-store")
        self.end_headers()
        self.wfile.write(body)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--hub", default="http://127.0.0.1:8000")
    parser.add_argument("--port", type=int, default=8080)
    parser.add_argument("--lifetime", type=float, default=600, help="of a token, in seconds")
    options = parser.parse_args()
    if "TRIO_SSE_SECRET" not in os.environ:
        parser.error("set TRIO_SSE_SECRET to the hub's secret")
    with http.server.ThreadingHTTPServer(("127.0.0.1", options.port), Website) as server:
        print(f"Open http://127.0.0.1:{server.server_port}/", flush=True)
        with contextlib.suppress(KeyboardInterrupt):
            server.serve_forever()
