"""PyAV's wheels are built without SRT, so the `ffmpeg` program receives it for them."""

import subprocess
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace

from jointgaze.capture.container import Address
from jointgaze.errors import JointgazeError

PROGRAM = "ffmpeg"
# The URL goes in as a playlist, since other users can read a command line and its passphrase.
ARGUMENTS = (
    "-v quiet -f concat -safe 0 -protocol_whitelist pipe,srt -analyzeduration 500000 -i pipe:0"
    " -an -c copy -flush_packets 1 -f mpegts pipe:1"
)


@contextmanager
def received(address: Address) -> Iterator[Address]:
    """An address that PyAV can open, for as long as the context lasts."""
    if not address.url.lower().startswith("srt:"):
        yield address
        return
    url, patience = "".join(address.url.splitlines()).replace("'", r"'\''"), address.timeout_seconds
    options = {"rw_timeout": round(1e6 * (patience or 0)), "analyzeduration": 500_000}
    playlist = f"file '{url}'\n" + "".join(f"option {k} {v}\n" for k, v in options.items())
    command, pipe = [PROGRAM, *ARGUMENTS.split()], subprocess.PIPE
    with subprocess.Popen(command, stdin=pipe, stdout=pipe, start_new_session=True) as relay:
        assert relay.stdin and relay.stdout
        try:
            relay.stdin.write(playlist.encode())
            relay.stdin.close()
            yield replace(
                address, url=f"pipe:{relay.stdout.fileno()}", format="mpegts", timeout_seconds=None
            )
        except JointgazeError:
            raise JointgazeError(f"{address.label} gives no video") from None
        finally:
            relay.kill()
