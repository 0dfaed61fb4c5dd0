"""A broker with TLS, SASL and ACLs, and its certificates. The PLAINTEXT listener has superuser access."""

import base64
import json
import ssl
import subprocess
import threading
import time
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, HTTPServer

from broker import Broker

PASSWORD = "s3cret-of-the-user"
KEY_PASSWORD = "s3cret-of-the-key"


def make_certificates(directory):
    """Write a CA, CA-signed broker and client certificates, and a self-signed certificate to `directory`."""

    def create_certificate(name, *options):
        key = "-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-keyout", f"{name}.key"
        command = "openssl", "req", "-x509", *key, "-subj", f"/CN={name}", "-out", f"{name}.pem", *options
        subprocess.run(command, cwd=directory, check=True, capture_output=True)

    ca_options = "-CA", "ca.pem", "-CAkey", "ca.key", "-addext", "basicConstraints=CA:FALSE"
    create_certificate("ca", "-nodes", "-addext", "keyUsage=keyCertSign,cRLSign")
    create_certificate("untrusted", "-nodes")
    create_certificate("broker", "-nodes", *ca_options, "-addext", "subjectAltName=IP:127.0.0.1")
    create_certificate("client", "-passout", f"pass:{KEY_PASSWORD}", *ca_options)
    pem_blocks = [(directory / name).read_text() for name in ("broker.key", "broker.pem")]
    (directory / "keystore.pem").write_text("".join(pem_blocks))


def create_secure_broker(directory, certificates):
    """Return a broker, not yet started, that uses the files in the directory `certificates`.

    The `SASL_SSL` listener accepts SCRAM, unsigned JWTs, and PLAIN for the user `plain`. The `SSL` listener
    requires a client certificate.
    """
    module = "org.apache.kafka.common.security"
    properties = {
        "listener.security.protocol.map": "CONTROLLER:PLAINTEXT,PLAINTEXT:PLAINTEXT,SASL_SSL:SASL_SSL,SSL:SSL",
        "ssl.keystore.type": "PEM",
        "ssl.keystore.location": certificates / "keystore.pem",
        "ssl.truststore.type": "PEM",
        "ssl.truststore.location": certificates / "ca.pem",
        "listener.name.ssl.ssl.client.auth": "required",
        "sasl.enabled.mechanisms": "PLAIN,SCRAM-SHA-256,SCRAM-SHA-512,OAUTHBEARER",
        "listener.name.sasl_ssl.oauthbearer.sasl.jaas.config": (
            f'{module}.oauthbearer.OAuthBearerLoginModule required unsecuredLoginStringClaim_sub="broker";'
        ),
        "listener.name.sasl_ssl.plain.sasl.jaas.config": (
            f'{module}.plain.PlainLoginModule required user_plain="{PASSWORD}";'
        ),
        **{
            f"listener.name.sasl_ssl.scram-sha-{bits}.sasl.jaas.config": f"{module}.scram.ScramLoginModule required;"
            for bits in (256, 512)
        },
        "authorizer.class.name": "org.apache.kafka.metadata.authorizer.StandardAuthorizer",
        "super.users": "User:ANONYMOUS;User:plain;User:CN=client",
    }
    return Broker(directory, properties, listeners=("SASL_SSL", "SSL"))


def create_unsigned_token(subject, lifetime_s=600):
    """Return a JWT for the broker's unsecured validator."""
    parts = {"alg": "none"}, {"sub": subject, "exp": int(time.time()) + lifetime_s}
    return "".join(
        base64.urlsafe_b64encode(json.dumps(part).encode()).decode().rstrip("=") + "." for part in parts
    )


class _TokenHandler(BaseHTTPRequestHandler):
    def do_POST(self):
        body = self.rfile.read(int(self.headers["Content-Length"])).decode()
        self.server.requests.append(
            (base64.b64decode(self.headers["Authorization"].split()[1]).decode(), body)
        )
        self.send_response(self.server.status)
        self.send_header("Location", self.server.url)
        self.end_headers()
        self.wfile.write(json.dumps(self.server.response).encode())

    def log_message(self, *_):
        pass


@contextmanager
def start_token_server(certificates):
    """Yield a loopback HTTPS token endpoint that returns its `status` and `response`, and records `requests`."""
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(certificates / "keystore.pem")
    with HTTPServer(("127.0.0.1", 0), _TokenHandler) as server:
        server.socket = context.wrap_socket(server.socket, server_side=True)
        server.url = f"https://127.0.0.1:{server.server_port}/token"
        server.requests, server.status = [], 200
        server.response = {"access_token": create_unsigned_token("plain"), "expires_in": 600}
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()
