"""A reverse proxy on loopback that makes the embedded warehouse look like a team's server."""

import http.client
import ssl
import subprocess
import threading
from base64 import b64encode
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, urlsplit

_HOP_BY_HOP = ("host", "content-length", "transfer-encoding", "connection")


def issue_certificates(directory):
    """A private CA, `server.pem` for warehouse.test and 127.0.0.1, and `client.pem`."""

    def issue(name, *options):
        key = ["-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-nodes"]
        files = ["-keyout", f"{name}.key", "-out", f"{name}.pem", "-subj", f"/CN={name}"]
        command = ["openssl", "req", "-x509", *key, *files, *options]
        subprocess.run(command, cwd=directory, check=True, capture_output=True)

    issue("ca", "-addext", "keyUsage=keyCertSign")
    signed = ["-CA", "ca.pem", "-CAkey", "ca.key", "-addext", "basicConstraints=CA:FALSE"]
    issue("server", *signed, "-addext", "subjectAltName=DNS:warehouse.test,IP:127.0.0.1")
    issue("client", *signed)
    return directory


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_POST(self):
        proxy, url = self.server, urlsplit(self.path)
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        proxy.seen.append((self.path, dict(parse_qsl(url.query)), body))
        if url.path.rstrip("/") != proxy.prefix:
            return self.reply(404, {}, b"<html>Not found</html>")
        status, headers, answer = self.forward(f"/?{url.query}{proxy.forced}", body)
        if b"sabotage" in body:
            return proxy.sabotage(self, answer)
        return self.reply(status, headers, answer)

    do_GET = do_POST

    def forward(self, path, body):
        upstream = self.server.upstream
        headers = {name: v for name, v in self.headers.items() if name.lower() not in _HOP_BY_HOP}
        if headers.get("X-ClickHouse-SSL-Certificate-Auth") and self.connection.getpeercert():
            login = f"{upstream['user']}:{upstream['password']}".encode()
            headers["Authorization"] = f"Basic {b64encode(login).decode()}"
        connection = http.client.HTTPConnection(upstream["host"], upstream["port"])
        connection.request("POST", path, body, headers)
        with connection.getresponse() as response:
            answer = response.status, dict(response.headers), response.read()
        connection.close()
        return answer

    def reply(self, status, headers, body, length=None):
        self.send_response_only(status)
        for name, value in headers.items():
            if name.lower() not in _HOP_BY_HOP:
                self.send_header(name, value)
        self.send_header("Content-Length", length or len(body))
        self.end_headers()
        self.wfile.write(body)
        self.close_connection = length is not None


@contextmanager
def proxy(upstream, *, certificates=None, mutual=False, prefix="", forced="", sabotage=None):
    """`forced` adds settings to each request. `sabotage` answers queries that hold that word."""
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.upstream, server.prefix, server.forced = upstream, prefix, forced
        server.sabotage, server.seen = sabotage, []
        server.profile = upstream | {"port": server.server_port, "secure": bool(certificates)}
        server.handle_error = lambda *_: None  # clients hang up on purpose
        if certificates:
            context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            context.load_cert_chain(certificates / "server.pem", certificates / "server.key")
            context.load_verify_locations(certificates / "ca.pem")
            context.verify_mode = ssl.CERT_REQUIRED if mutual else ssl.CERT_NONE
            server.socket = context.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()
