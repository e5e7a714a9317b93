"""Loads and builds `transformers` models so that no code from the hub runs. Every model is made through here."""

import inspect
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from transformers import AutoTokenizer, PreTrainedConfig
from transformers.models.auto.configuration_auto import CONFIG_MAPPING

NAMES_CODE = re.compile(r"_?(attn|experts)_implementation(_internal)?|trust_remote_code")
"""The keys of a config that can name a kernel on the hub, or allow remote code. The defaults compute the same."""
FETCHES_KERNEL = re.compile(r"\b(get_kernel|lazy_load_kernel)\(")


def read_config(folder: Path | str) -> Any:
    """Reads a checkpoint's config, without any key that would have code fetched."""
    return config_from(PreTrainedConfig.get_config_dict(folder)[0] | {"name_or_path": str(folder)})


def config_from(description: Mapping[str, Any]) -> Any:
    """Returns the config of a model that is built from installed code alone. Raises ValueError if there is none."""
    if (kind := description.get("model_type", "")) not in CONFIG_MAPPING:
        raise ValueError(f"transformers has no model_type {kind!r}, and a model's own code is never run")
    config = CONFIG_MAPPING[kind].from_dict(_without_code(description))
    _check_needs_no_kernels(config)
    return config


def load_model(auto_class: Any, folder: Path | str, config: Any = None, **options: Any) -> Any:
    """Loads a checkpoint as `from_pretrained` does, but runs no code of its own. A `config` must be `read_config`'s."""
    config = read_config(folder) if config is None else config
    return auto_class.from_pretrained(
        folder, config=config, use_kernels=False, trust_remote_code=False, weights_only=True, **options
    )


def build_model(auto_class: Any, config: Any) -> Any:
    """Builds a model with random weights."""
    return auto_class.from_config(config, trust_remote_code=False)


def load_pieces(folder: Path | str) -> Any:
    """Loads a checkpoint's tokenizer, as `transformers` has it."""
    return AutoTokenizer.from_pretrained(folder, config=read_config(folder), trust_remote_code=False)


def _without_code(value: Any) -> Any:
    if isinstance(value, Mapping):
        return {key: _without_code(each) for key, each in value.items() if not NAMES_CODE.fullmatch(str(key))}
    return [_without_code(each) for each in value] if isinstance(value, list) else value


def _check_needs_no_kernels(config: Any) -> None:
    """Refuses quantizers and architectures such as YOSO, which fetch kernels whatever `use_kernels` says."""
    if getattr(config, "quantization_config", None):
        raise ValueError("its weights are quantized, which can need code from the hub")
    sources = Path(inspect.getfile(type(config))).parent.glob("modeling_*.py")
    if any(FETCHES_KERNEL.search(file.read_text(encoding="utf-8")) for file in sources):
        raise ValueError(f"a {config.model_type} model runs code from the hub")
    for part in vars(config).values():
        if isinstance(part, PreTrainedConfig):
            _check_needs_no_kernels(part)
