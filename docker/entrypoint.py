"""Becomes the owner of /runs, turns the environment into options, and hands over to multiagentrl."""

import contextlib
import os
import shlex
import sys
from pathlib import Path

from multiagentrl.storage.run_folder import slug
from multiagentrl.transport.keys import create_key

MOUNT = Path("/mine")
SINGLE = {"LEARN_GAMES": "--learn-games", "TEST_GAMES": "--test-games", "SEED": "--seed"}
REPEATED = {"AGENTS": "--agent", "OPTIONS": "--set"}


def become_owner_of_runs() -> None:
    """So that the host's user can read and delete what is written there."""
    owner = Path("/runs").stat()
    if os.getuid() == 0:
        for path in (Path("/key"), *Path("/key").iterdir(), Path("/cache"), *Path("/cache").rglob("*")):
            with contextlib.suppress(FileNotFoundError):  # the other container's draft of a file
                os.chown(path, owner.st_uid, owner.st_gid, follow_symlinks=False)
        os.setgroups([])
        os.setgid(owner.st_gid)
        os.setuid(owner.st_uid)


def controller_options() -> list[str]:
    if (key := os.environ.get("MULTIAGENTRL_KEY")) and not Path(key).exists():
        create_key(Path(key))
    agents = MOUNT / "agents.py"
    return ["--agents-from", str(agents)] if agents.is_file() else []


def adapter_options() -> list[str]:
    setting = os.environ.get
    simulator = setting("SIMULATOR") or (str(MOUNT) if (MOUNT / "adapter.py").is_file() else "pacman")
    options = [simulator, "--name", setting("EXPERIMENT") or slug(simulator)]
    if (replicas := setting("REPLICAS") or "1") != "1":
        options += ["--share", "--expect", replicas]
    options += [f"{option}={setting(name)}" for name, option in SINGLE.items() if setting(name)]
    options += [
        f"{option}={word}" for name, option in REPEATED.items() for word in shlex.split(setting(name, ""))
    ]
    return options + shlex.split(setting("ARGUMENTS", ""))


def main(arguments: list[str]) -> None:
    become_owner_of_runs()
    if arguments[:1] in (["controller"], ["serve"]):
        arguments += controller_options()
    elif arguments[:1] == ["adapter"] and all(word.startswith("-") for word in arguments[1:2]):
        arguments += adapter_options()  # no simulator was named
    os.execvp("multiagentrl", ["multiagentrl", *arguments])


if __name__ == "__main__":
    main(sys.argv[1:])
