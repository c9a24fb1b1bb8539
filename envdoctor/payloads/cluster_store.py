"""Carries files to and from torch.distributed's store, until the doctor ends it or is gone.

In `scratch`, a file in `out` is stored under its name, and each name in `wanted` arrives in `in` whenever it changes.
Other arguments: `host`, `port`, `seconds`, and `serve`, when no launcher hosts the store.
"""

from __future__ import annotations

import os
import time
from datetime import timedelta
from typing import Any, Callable

PAUSE = 0.1


def main(send: Callable[[dict[str, Any]], None], arguments: dict[str, Any]) -> None:
    folder, patience = arguments["scratch"], timedelta(seconds=arguments["seconds"])
    try:
        from torch.distributed import PrefixStore, TCPStore

        # Without a world size, nobody waits for the others, and the count that a launcher keeps stays as it is.
        whole = TCPStore(arguments["host"], arguments["port"], is_master=arguments["serve"], timeout=patience)
        store = PrefixStore("envdoctor", whole)
        send({"connected": True})
        seen: dict[str, int] = {}
        while True:
            post(store, folder)
            fetch(store, folder, seen)
            time.sleep(PAUSE)
    except Exception as error:
        send({"error": f"{type(error).__name__}: {error}".splitlines()[0][:400]})


def post(store: Any, folder: str) -> None:
    taken = os.path.join(folder, "taken")
    for name in sorted(os.listdir(os.path.join(folder, "out"))):
        os.replace(os.path.join(folder, "out", name), taken)
        with open(taken, "rb") as file:
            store.set(name, file.read())
        store.add(f"{name}/changes", 1)


def fetch(store: Any, folder: str, seen: dict[str, int]) -> None:
    with open(os.path.join(folder, "wanted"), encoding="ascii") as wanted:
        names = wanted.read().split()
    arriving = os.path.join(folder, "arriving")
    for name in names:
        # Adding nothing is the one way to ask without blocking that every torch has.
        changes = store.add(f"{name}/changes", 0)
        if changes != seen.get(name, 0):
            seen[name] = changes
            with open(arriving, "wb") as file:
                file.write(store.get(name))
            os.replace(arriving, os.path.join(folder, "in", name))
