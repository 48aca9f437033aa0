"""The names under which tools are sent. Servers allow only 64 letters, digits, `_` and `-`."""

import re
import zlib

_LONGEST = 64
_ALLOWED = "A-Za-z0-9_-"


def wire_name(name: str) -> str:
    """A valid name as it is. Any other gets a checksum, so that two never become one."""
    if re.fullmatch(f"[{_ALLOWED}]{{1,{_LONGEST}}}", name):
        return name
    checksum = f"_{zlib.crc32(name.encode(errors='backslashreplace')):08x}"
    readable = re.sub(f"[^{_ALLOWED}]+", "_", name).strip("_") or "tool"
    return readable[: _LONGEST - len(checksum)] + checksum
