import base64
import http.client
from urllib.parse import urlencode

import clickhouse_connect

from workbench import embedded


def create_client(directory, **options):
    address = embedded.ensure_running(directory)
    return clickhouse_connect.get_client(
        host=address.host,
        port=address.port,
        username=address.user,
        password=address.password,
        **options,
    )


def make_auth_headers(address):
    token = base64.b64encode(f"{address.user}:{address.password}".encode()).decode()
    return {"Authorization": f"Basic {token}"}


def send_request(directory, body, method="POST", headers=None, **params):
    """A request that is under way."""
    address = embedded.ensure_running(directory)
    connection = http.client.HTTPConnection(address.host, address.port, timeout=120)
    body = body.encode() if isinstance(body, str) else body
    connection.request(
        method, f"/?{urlencode(params)}", body, make_auth_headers(address) | (headers or {})
    )
    return connection


def post_request(directory, body, **options):
    """The response, with its body read into `data`."""
    connection = send_request(directory, body, **options)
    response = connection.getresponse()
    response.data = response.read()
    connection.close()
    return response


def run_sql(directory, body, **options):
    response = post_request(directory, body, **options)
    assert response.status == 200, response.data
    return response.data.decode().strip()


def error_code(directory, body, **options):
    return int(post_request(directory, body, **options).getheader("X-ClickHouse-Exception-Code"))
