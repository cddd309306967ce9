"""Sets up Lightning Fabric, which gives a step its mixed precision and its data parallelism."""

import logging
from typing import Any

import torch
from lightning_fabric import Fabric
from lightning_fabric.plugins.environments.lightning import LightningEnvironment
from lightning_fabric.strategies.ddp import DDPStrategy

from reelwright.runtime import distributed
from reelwright.runtime.hardware import Hardware

_PRECISIONS: dict[str, Any] = {"fp32": "32-true", "bf16": "bf16-mixed", "fp16": "16-mixed"}


def make_fabric(hardware: Hardware) -> Fabric:
    several = distributed.world_size() > 1
    logger = logging.getLogger("lightning_fabric.utilities.rank_zero")
    level = logger.level
    logger.setLevel(logging.WARNING)
    try:
        fabric = Fabric(
            accelerator=hardware.device,
            devices=[torch.cuda.current_device()] if hardware.device == "cuda" else 1,
            # Which weights take part can differ from batch to batch, and `loop` shares the buffers when they matter.
            strategy=DDPStrategy(find_unused_parameters=True, broadcast_buffers=False) if several else "auto",
            precision=_PRECISIONS[hardware.precision],
            plugins=_LaunchedEnvironment(),
        )
        if several:
            fabric.launch()
        return fabric
    finally:
        logger.setLevel(level)


class _LaunchedEnvironment(LightningEnvironment):
    """Tells Fabric that the processes are there already, whatever started them, and that each has one device."""

    @property
    def creates_processes_externally(self) -> bool:
        return True

    def world_size(self) -> int:
        return distributed.world_size()

    def global_rank(self) -> int:
        return distributed.rank()

    def local_rank(self) -> int:
        return 0
