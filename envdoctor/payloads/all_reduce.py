"""One rank of an all-reduce. It announces each stage, so that a hang shows how far it came.

Arguments: `backend`, `rank`, `size`, `local_rank`, `seconds`, and `store`: a `file`, or a `host`, `port` and `prefix`.
"""

from __future__ import annotations

import time
from datetime import timedelta
from typing import Any, Callable

MEBIBYTES = {"nccl": 64, "gloo": 4}
ROUNDS = 5


def main(send: Callable[[dict[str, Any]], None], arguments: dict[str, Any]) -> None:
    began = time.monotonic()

    def enter(stage: str, **facts: Any) -> None:
        send({"stage": stage, "after": time.monotonic() - began, **facts})

    try:
        take_part(enter, arguments)
    except Exception as error:
        send({"error": " ".join(f"{type(error).__name__}: {error}"[:4000].split())})


def take_part(enter: Callable[..., None], arguments: dict[str, Any]) -> None:
    enter("import")
    import torch
    import torch.distributed as distributed

    backend, rank, size = arguments["backend"], arguments["rank"], arguments["size"]
    device = torch.device("cpu")
    if backend == "nccl":
        enter("device")
        if arguments["local_rank"] >= torch.cuda.device_count():
            raise RuntimeError(
                f"no GPU for local rank {arguments['local_rank']}: torch sees {torch.cuda.device_count()}"
            )
        device = torch.device("cuda", arguments["local_rank"])
        torch.cuda.set_device(device)
    count = MEBIBYTES[backend] * 2**20 // 4
    # Small whole numbers add up exactly, and depend on both position and rank, so misplaced data shows.
    pattern = torch.arange(count, dtype=torch.int32, device=device).remainder_(251).float()
    tensor = pattern + (rank + 1)
    enter("connect")
    # Longer than this process may live: the doctor's deadline is the one that counts.
    patience = timedelta(seconds=arguments["seconds"] + 30)
    place = arguments["store"]
    if "file" in place:
        store: Any = distributed.FileStore(place["file"], size)
        store.set_timeout(patience)
    else:
        client = distributed.TCPStore(place["host"], place["port"], is_master=False, timeout=patience)
        store = distributed.PrefixStore(place["prefix"], client)
    distributed.init_process_group(backend, store=store, rank=rank, world_size=size, timeout=patience)
    enter("reduce")
    distributed.all_reduce(tensor)
    expected = pattern * size + size * (size + 1) // 2
    if not torch.allclose(tensor, expected, rtol=0 if size <= 4096 else 1e-5, atol=0):
        raise ArithmeticError(f"wrong result: {int((tensor != expected).sum())} of {count} sums differ")
    tensor.zero_()
    distributed.all_reduce(tensor[:1])
    tensor[0].item()
    start = time.perf_counter()
    for _ in range(ROUNDS):
        distributed.all_reduce(tensor)
    tensor[0].item()
    rate = count * 4 * ROUNDS / (time.perf_counter() - start)
    # A rank that left early would reset the connections of those that are still reading.
    if store.add("finished", 1) == size:
        store.set("all finished", "1")
    store.wait(["all finished"])
    enter("done", rate=rate, mebibytes=MEBIBYTES[backend])
