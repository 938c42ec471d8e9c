"""Whose account is at the other end of a loopback connection. Only Linux can tell."""

import contextlib
import errno
import ipaddress
import os
import socket
import struct
import sys
from pathlib import Path
from typing import Any

_TABLES = (Path("/proc/net/tcp"), Path("/proc/net/tcp6"))
_ESTABLISHED = 1
_NOBODY = -1
_READINGS = 3  # a table that changes while it is read can skip a row


def is_from_owner(connection: socket.socket) -> bool:
    """Whether this process's account or root opened `connection`. True where the system cannot tell."""
    if sys.platform != "linux" or not os.access(_TABLES[0], os.R_OK):
        return True
    with contextlib.suppress(OSError):  # it has closed already
        peer, own = _spellings(connection.getpeername()), _spellings(connection.getsockname())
        for _ in range(_READINGS):
            if _has_closed(connection):
                return False  # reading the tables in vain would hold up those who connect next
            if (account := _account_of(peer, own)) is not None:
                return account in (0, os.geteuid())
        # WSL 2 does not list the sockets of Windows, and WSL 1 lists none at all.
        return "microsoft" in os.uname().release.lower() and not _has_closed(connection)
    return False


def _has_closed(connection: socket.socket) -> bool:
    """False where there is no TCP_INFO, as on WSL 1, which leaves the decision to the tables."""
    try:
        return connection.getsockopt(socket.IPPROTO_TCP, socket.TCP_INFO, 1)[0] != _ESTABLISHED
    except OSError as error:
        return error.errno not in (errno.ENOPROTOOPT, errno.EOPNOTSUPP, errno.EINVAL)


def _account_of(local: set[str], remote: set[str]) -> int | None:
    """Only an established socket counts, since one that its process has closed is listed as root's."""
    for table in filter(Path.exists, _TABLES):
        with table.open() as rows:
            for row in map(str.split, rows):
                if row[1] in local and row[2] in remote:
                    return int(row[7]) if int(row[3], 16) == _ESTABLISHED else _NOBODY
    return None


def _spellings(address: tuple[Any, ...]) -> set[str]:
    """How the tables write `address`. An IPv6 socket can also have an IPv4 address."""
    host, port = ipaddress.ip_address(address[0]), address[1]
    packed = (getattr(host, "ipv4_mapped", None) or host).packed
    forms = (packed, bytes(10) + b"\xff\xff" + packed) if len(packed) == 4 else (packed,)
    return {
        "".join(f"{word:08X}" for (word,) in struct.iter_unpack("=I", form)) + f":{port:04X}"
        for form in forms
    }
