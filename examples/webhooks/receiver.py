"""Verifies webhooks and prints each once. Usage: PRAXA_WEBHOOK_SECRET=whsec_... python3 receiver.py PORT

It needs `pip install standardwebhooks`.
"""

import os
import sys
from http.server import BaseHTTPRequestHandler, HTTPServer

from standardwebhooks import Webhook, WebhookVerificationError

VERIFIER = Webhook(os.environ["PRAXA_WEBHOOK_SECRET"])
# A delivery can come more than once. A real receiver keeps these with whatever the event changes.
HANDLED: set[str] = set()


class Receiver(BaseHTTPRequestHandler):
    def do_POST(self) -> None:
        body = self.rfile.read(int(self.headers.get("content-length", 0)))
        try:
            payload = VERIFIER.verify(body, dict(self.headers))
        except WebhookVerificationError:
            self.send_error(401)
            return
        if self.headers["webhook-id"] not in HANDLED:
            print(payload["run_id"], payload["type"], flush=True)
            HANDLED.add(self.headers["webhook-id"])
        self.send_response(204)
        self.end_headers()


if __name__ == "__main__":
    HTTPServer(("127.0.0.1", int(sys.argv[1])), Receiver).serve_forever()
