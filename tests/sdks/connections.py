"""Revokes the one connection that there is, and makes another."""

from urllib.parse import parse_qsl
from urllib.request import urlopen

from praxa_fabric import Praxa

with Praxa() as praxa:
    (earlier,) = praxa.connections(praxa.me()["subject"])["data"]
    for _ in range(2):
        praxa.disconnect(earlier["id"])
    consent = urlopen(praxa.connect("notes")["authorizationUrl"]).url
    returned = urlopen(f"{consent}&account=python").url.partition("?")[2]
    assert praxa.finish_connection(**dict(parse_qsl(returned)))["status"] == "connected"
    assert "python" in str(praxa.call("notes.whoami"))
