"""Keeps a transformers network's tensors under the names of its published checkpoints.

transformers renames its layers from version to version. The names in published checkpoints are the only ones that stay.
"""

import re
from collections.abc import Mapping
from functools import partial
from typing import Any

from torch import Tensor, nn

_VIVIT_LAYER = r"^vivit\.layers\.(\d+)\."
_RENAMED = {
    _VIVIT_LAYER + r"attention\.q_proj\.": r"vivit.encoder.layer.\1.attention.attention.query.",
    _VIVIT_LAYER + r"attention\.k_proj\.": r"vivit.encoder.layer.\1.attention.attention.key.",
    _VIVIT_LAYER + r"attention\.v_proj\.": r"vivit.encoder.layer.\1.attention.attention.value.",
    _VIVIT_LAYER + r"attention\.o_proj\.": r"vivit.encoder.layer.\1.attention.output.dense.",
    _VIVIT_LAYER + r"mlp\.fc1\.": r"vivit.encoder.layer.\1.intermediate.dense.",
    _VIVIT_LAYER + r"mlp\.fc2\.": r"vivit.encoder.layer.\1.output.dense.",
    _VIVIT_LAYER: r"vivit.encoder.layer.\1.",
    r"^(videomae\..*)\.query\.bias$": r"\1.q_bias",
    r"^(videomae\..*)\.value\.bias$": r"\1.v_bias",
}
"""Version 1 of the run folder has the names of the transformers that wrote it, which is one from 5.0 to 5.27."""
_KEY_BIAS = re.compile(r"(^|\.)videomae\..*\.key\.bias$")


def is_key_bias(name: str) -> bool:
    """Recognises the bias that some versions give VideoMAE's keys. It shifts a query's scores alike, to no effect."""
    return bool(_KEY_BIAS.search(name))


class PublishedNames:
    """Translates between the names that the installed transformers gives a network's tensors and the published ones."""

    def __init__(self, network: Any) -> None:
        from transformers.core_model_loading import revert_weight_conversion

        tensors = network.state_dict()
        # This is what transformers does before it saves a checkpoint, so it also knows the renamings that are to come.
        saved = {id(tensor): name for name, tensor in revert_weight_conversion(network, tensors).items()}
        self._published = {name: _restore_name(saved.get(id(tensor), name)) for name, tensor in tensors.items()}
        self._installed = {published: name for name, published in self._published.items()}

    def published(self, name: str) -> str:
        """Returns the published name for a published name, the installed version's, or one from a run folder."""
        return self._published.get(name) or _restore_name(name)

    def use_in_state_dict(self, owner: nn.Module, attribute: str) -> None:
        """Gives published names, sorted, to the state dict of `owner`, which holds the network as `attribute`."""
        owner.register_state_dict_post_hook(partial(self._after_saving, attribute))
        owner.register_load_state_dict_pre_hook(partial(self._before_loading, attribute))

    def _after_saving(self, attribute: str, _: nn.Module, state: dict[str, Tensor], prefix: str, *unused: Any) -> None:
        prefix += f"{attribute}."
        tensors = self._pop_tensors(state, prefix)
        state.update({prefix + name: tensors[name] for name in sorted(tensors)})

    def _before_loading(
        self, attribute: str, _: nn.Module, state: dict[str, Tensor], prefix: str, *unused: Any
    ) -> None:
        prefix += f"{attribute}."
        for name, tensor in self._pop_tensors(state, prefix).items():
            if name in self._installed or not is_key_bias(name):
                state[prefix + self._installed.get(name, name)] = tensor

    def _pop_tensors(self, state: dict[str, Tensor], prefix: str) -> Mapping[str, Tensor]:
        """Removes the network's tensors from the state dict, and gives them by their published names."""
        names = [name for name in state if name.startswith(prefix)]
        return {self.published(name.removeprefix(prefix)): state.pop(name) for name in names}


def _restore_name(name: str) -> str:
    for pattern, replacement in _RENAMED.items():
        name = re.sub(pattern, replacement, name)
    return name
