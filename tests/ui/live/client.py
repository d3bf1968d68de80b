"""Asks the live page's server for what a browser would."""

import html
import http.client
import json
import re
from urllib.parse import urlencode, urlsplit

from tests.testbed.waiting import wait_until

MARKUP = '"><img src=x onerror=alert(1)></script>{{7*7}}'


def get(url, method="GET", **headers):
    address = urlsplit(url)
    with_query = f"{address.path}?{address.query}"
    connection = http.client.HTTPConnection(address.netloc)
    connection.request(method, with_query, headers=headers)
    reply = connection.getresponse()
    reply.body = reply.read()
    return reply


def parts(url, **choices):
    return json.loads(get(f"{url}parts?{urlencode(choices)}").body)


def shown(url, part, wanted="", **choices):
    """Waits until a part holds this text, and returns it."""

    def text():
        found = html.unescape("\n".join(parts(url, **choices)[part][1]))
        return wanted in found and found

    return wait_until(text)


def run_names(url, **choices):
    return re.findall(r'data-run="([^"]+)"', shown(url, "runs", **choices))
