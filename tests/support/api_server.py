"""A stand-in for Kubernetes' API server, which serves the files of a folder over HTTPS.

Usage: python api_server.py FOLDER PORT. The folder holds tls.pem, a certificate with its key.
"""

import ssl
import sys
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler

if __name__ == "__main__":
    folder, port = sys.argv[1:]
    server = HTTPServer(
        ("127.0.0.1", int(port)), partial(SimpleHTTPRequestHandler, directory=folder)
    )
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(f"{folder}/tls.pem")
    server.socket = context.wrap_socket(server.socket, server_side=True)
    print("ready", flush=True)
    server.serve_forever()
