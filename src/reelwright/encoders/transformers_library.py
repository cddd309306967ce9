"""Loads models of the optional transformers package, and keeps their tensors under their published names.

transformers renames its layers from version to version. The names in published checkpoints are the only ones that stay.
"""

import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

from torch import Tensor, nn

from reelwright.encoders.weights.stored import download_failed
from reelwright.io.errors import ReelwrightError
from reelwright.io.extras import import_extra
from reelwright.io.progress import format_count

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


def import_transformers() -> Any:
    return import_extra("transformers", "transformers", "This model")


@contextmanager
def explain_load_errors(source: str) -> Iterator[None]:
    """Wraps the quiet loading of a folder, or of a repository on the Hugging Face Hub."""
    try:
        with silence_transformers():  # we list what was not loaded ourselves
            yield
    except ReelwrightError:
        raise
    except Exception as error:  # as many kinds as there are ways to fail
        if Path(source).is_dir():
            raise ReelwrightError(f"{source}: cannot be read ({error}). Save the model again.") from error
        raise download_failed(f"{source} on huggingface.co", error) from error


def refuse_partial_load(source: str, missing: Iterable[str], dropped: Iterable[str]) -> None:
    """Raises if a layer was left random or a checkpoint's tensor was dropped. transformers itself only warns."""
    version = import_transformers().__version__
    for names, fault in ((sorted(dropped), "has no place for"), (sorted(missing), "finds no values for")):
        if names:
            raise ReelwrightError(
                f"{source}: transformers {version} {fault} {format_count(len(names), 'tensor')}, such as "
                f"{names[0]}, so the model would answer wrongly. "
                "Upgrade transformers, or save or fetch the model again."
            )


@contextmanager
def silence_transformers() -> Iterator[None]:
    """Hides its log and its bar for loading weights. Its own switch would also hide the bars of downloads."""
    logging = import_transformers().logging
    set_hook = getattr(logging, "set_tqdm_hook", lambda hook: None)  # older releases lack it
    level = logging.get_verbosity()
    hook = set_hook(lambda bar, items, options: bar(*items, **options | {"disable": True}))
    logging.set_verbosity_error()
    try:
        yield
    finally:
        logging.set_verbosity(level)
        set_hook(hook)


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
