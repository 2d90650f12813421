"""Saves the state of training after each epoch in the user's cache, until the run ends."""

import hashlib
import logging
from collections.abc import Iterable

import safetensors.torch
import torch
from torch import nn

from spikefold.network.cache import CacheEntry
from spikefold.network.errors import OutputError

logger = logging.getLogger(__name__)


class Checkpoint:
    """The saved state of one run.

    Its file is named by a digest of ``identity``, which must hold everything that affects the run,
    so only an identical run resumes from it.
    """

    def __init__(
        self, module: nn.Module, optimizer: torch.optim.Optimizer, identity: Iterable[bytes]
    ) -> None:
        self._module, self._optimizer = module, optimizer
        digest = hashlib.sha256()
        for part in identity:
            digest.update(part)
        self._entry = CacheEntry("tuning", digest.hexdigest(), ".safetensors")
        self._writable = True

    def save(self, epochs: int) -> None:
        if not self._writable:
            return
        tensors = {f"module.{name}": value for name, value in self._module.state_dict().items()}
        for number, state in self._optimizer.state_dict()["state"].items():
            tensors |= {f"{number}.{name}": value for name, value in state.items()}
        tensors["run.epochs"] = torch.tensor(epochs)
        try:
            self._entry.store(safetensors.torch.save(tensors))
        except OutputError:
            self._writable = False
            logger.warning(
                "Cannot write in %s, so this run cannot be resumed. Set SPIKEFOLD_CACHE.",
                self._entry.folder,
            )

    def restore(self) -> int:
        """Load the saved state if there is one, and return the number of epochs that are done."""
        if (path := self._entry.find()) is None:
            return 0
        tensors = safetensors.torch.load(path.read_bytes())
        groups: dict[str, dict[str, torch.Tensor]] = {}
        for key, value in tensors.items():
            group, name = key.split(".", 1)
            groups.setdefault(group, {})[name] = value
        epochs = int(groups.pop("run")["epochs"])
        self._module.load_state_dict(groups.pop("module"))
        state = {int(number): values for number, values in groups.items()}
        self._optimizer.load_state_dict(self._optimizer.state_dict() | {"state": state})
        logger.info("Resuming an interrupted run after epoch %d.", epochs)
        return epochs

    def remove(self) -> None:
        self._entry.remove()
