"""Stops and records any Python process of a test that is about to reach beyond loopback."""

import os
import socket
import sys

OWN = {None, "", "localhost", "127.0.0.1", "::1", socket.gethostname()}


def check(event, arguments):
    if event in ("socket.connect", "socket.sendto") and isinstance(arguments[1], tuple):
        host = arguments[1][0]
    elif event in ("socket.getaddrinfo", "socket.gethostbyname"):
        host = arguments[0]
    else:
        return
    if host not in OWN:
        with open(os.environ["STOPPED_CALLS"], "a") as record:
            print(host, *sys.argv, file=record)
        raise OSError(f"{host} is not this machine")


sys.addaudithook(check)
