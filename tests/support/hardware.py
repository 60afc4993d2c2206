"""A real disk that can fill up, and a real machine that can be switched off, for one daemon."""

import os

_AS_ROOT = [] if os.name == "nt" or os.geteuid() == 0 else ["--user", "--map-root-user"]

# SIGKILL on this command is a power cut, and running it again a boot with a new boot id.
OWN_MACHINE = ["unshare", *_AS_ROOT, "--pid", "--fork", "--mount-proc", "--kill-child"]


def small_disk(folder, size):
    """A prefix for a command, which then sees a disk of `size` at `folder`.

    Others reach it through /proc/PID/root. It goes when its last process does.
    """
    folder.mkdir(parents=True, exist_ok=True)
    mount = f'mount -t tmpfs -o size={size},mode=700 none "$0" && exec "$@"'
    return ["unshare", *_AS_ROOT, "--mount", "sh", "-c", mount, str(folder)], folder


def fill(path):
    with open(path, "wb", buffering=0) as file:
        try:
            while True:
                file.write(bytes(4096))
        except OSError:
            return
