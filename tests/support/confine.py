"""Runs a command as on a stricter machine: python confine.py MACHINE COMMAND..."""

import errno
import os
import sys
from pathlib import Path

from compare_accuracy.base.sandbox import syscalls

NEW_USERS = 0x10000000


def give_up_root():
    """It then has no capability, but still owns the files, such as a Python under /root."""
    if os.geteuid() == 0:
        syscalls.checked(syscalls.LIBC.unshare(NEW_USERS))
        maps = {"setgroups": "deny", "uid_map": "1000 0 1", "gid_map": "1000 0 1"}
        for name, text in maps.items():
            Path("/proc/self", name).write_text(text)


def refuse(**numbers):
    syscalls._NUMBERS.update(numbers)
    syscalls.answer_calls(dict.fromkeys(numbers, errno.EPERM))


if __name__ == "__main__":
    machine, *command = sys.argv[1:]
    if machine != "as it is":
        give_up_root()
    if machine in ("no namespaces", "no sandbox"):
        refuse(unshare=(272, 97))
    if machine == "no sandbox":
        refuse(landlock_create_ruleset=(444, 444))
    os.execv(command[0], command)
