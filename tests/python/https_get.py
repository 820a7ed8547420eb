"""Reads the metrics over HTTPS: https_get.py AUTHORITY [CREDENTIALS]."""

import http.client
import ssl
import sys

context = ssl.create_default_context(cafile=sys.argv[1])
for folder in sys.argv[2:]:
    context.load_cert_chain(f"{folder}/certificate.pem", f"{folder}/key.pem")
connection = http.client.HTTPSConnection("127.0.0.1", 7080, context=context)
connection.connect()
try:
    connection.request("GET", "/metrics")
    print("got metrics" if b"tandem_" in connection.getresponse().read() else "got something else")
except OSError:
    print("got refused")
