"""What a checkpointed block reads from outside itself. The backward pass runs it again, on what is there by then."""

from __future__ import annotations

import weakref
from collections.abc import Callable
from typing import Any

import torch

from gradlint.trace import memory
from gradlint.trace.calls import Arguments, Keywords, all_tensors
from gradlint.trace.memory import Lent
from gradlint.trace.observations import Operation, SeenSave, SeenWrite
from gradlint.trace.sites import Stack

_C: Any = torch._C
_READ = SeenSave(Stack(()), Operation(""), "operand")


class Block:
    """The first run of a block. It keeps no memory alive until a write hits what it read."""

    def __init__(self, on_write: Callable[[], None], *, by_value: bool) -> None:
        self._on_write, self._by_value = on_write, by_value
        self._reads: weakref.WeakKeyDictionary[torch.UntypedStorage, list[Lent]] = weakref.WeakKeyDictionary()
        """One for each state in which a storage was read. Empty for one that the block made."""

    def run(self, call: Callable[[], Any], arguments: Arguments, keywords: Keywords) -> Any:
        self._note(arguments, keywords, are_results=False)
        result = call()
        self._note((result,), {}, are_results=True)
        return result

    def _note(self, arguments: Arguments, keywords: Keywords, *, are_results: bool) -> None:
        with _C.DisableTorchFunction():
            for _, tensor in all_tensors(arguments, keywords):
                if (storage := memory.storage_of(tensor)) is None:
                    continue
                is_outside = not are_results and storage not in self._reads
                reads = self._reads.setdefault(storage, [])
                if is_outside or (reads and reads[-1].saved):
                    # All of it, since the second run may save any view.
                    whole = 0, torch.Size([storage.nbytes()]), (1,), torch.uint8
                    reads.append(Lent(_READ, whole if self._by_value else None, on_write=self._on_write))
                    memory.remember(memory.memory_of(tensor).lent, reads[-1])

    def write_behind(self, tensor: torch.Tensor) -> SeenWrite | None:
        """The write that gave a tensor of the second run a value which the first never read, if there is one."""
        storage, region, write = memory.storage_of(tensor), memory.region_of(tensor), None
        for read in self._reads.get(storage, ()) if storage is not None else ():
            if not region or not read.saved or read.saved.copy is None:
                return None
            if not memory.differs(tensor, memory.view_of(read.saved.copy, region)):
                return None
            write = read.saved.suspect
        return write
