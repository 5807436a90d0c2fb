"""moto's S3 server on loopback. Each line of input sets a mode (up, down, read-only); the data stays."""

import logging
import sys
import threading

from moto.server import DomainDispatcherApplication, create_backend_app
from werkzeug.serving import BaseWSGIServer, make_server

DENIED = b"<Error><Code>AccessDenied</Code><Message>Access Denied</Message></Error>"


def serve(port):
    logging.getLogger("werkzeug").setLevel(logging.ERROR)
    BaseWSGIServer.allow_reuse_port = True  # The tests hold the port, so that nothing else takes it.
    backend, server = DomainDispatcherApplication(lambda _: create_backend_app("s3")), None
    one_at_a_time = threading.Lock()

    def moto(environment, respond):
        # moto fails a listing with status 500 if another request deletes a key meanwhile.
        with one_at_a_time:
            return backend(environment, respond)

    def read_only(environment, respond):
        if environment["REQUEST_METHOD"] in ("GET", "HEAD"):
            return moto(environment, respond)
        respond("403 Forbidden", [("Content-Type", "application/xml")])
        return [DENIED]

    for mode in map(str.strip, sys.stdin):
        if server:
            server.shutdown()
            server.server_close()
        server = None
        if mode != "down":
            server = make_server("127.0.0.1", port, moto if mode == "up" else read_only, threaded=True)
            threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        print(mode, flush=True)


if __name__ == "__main__":
    serve(int(sys.argv[1]))
