"""pytest in a network namespace that has nothing but loopback.

Ray and `jax.distributed` contact outside addresses by default. Whatever the tests start ends with
them. Where there are no namespaces, the tests that ask for `only_loopback` skip.
"""

import fcntl
import shutil
import socket
import struct
import subprocess
import sys

UNSHARE = ["unshare", "--map-root-user", "--net", "--pid", "--fork", "--kill-child", "--mount-proc"]
INSIDE = "--inside"
SET_FLAGS, UP = 0x8914, 0x1


def main(arguments):
    if arguments[:1] == [INSIDE]:
        with socket.socket() as handle:
            fcntl.ioctl(handle, SET_FLAGS, struct.pack("16sH22x", b"lo", UP))
        arguments = arguments[1:]
    elif shutil.which("unshare") and subprocess.call([*UNSHARE, "true"]) == 0:
        return subprocess.call([*UNSHARE, sys.executable, __file__, INSIDE, *arguments])
    return subprocess.call([sys.executable, "-m", "pytest", "-rs", *arguments])


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
