"""Reads a model's config from a file, a folder or the Hub. Nothing else of the model is read."""

import json
import re
from pathlib import Path
from typing import Any

import transformers

from .refusal import Refusal, summary_of

CONFIG_NAME = "config.json"
HUB_NAME = re.compile(r"(\w[\w.-]*/)?\w[\w.-]*")
# A file larger than this is something else, such as the weights.
MAX_CONFIG_BYTES = 32 << 20


def load_config(model: str) -> Any:
    path = find_config(model)
    entries = read_entries(path)
    require_known_type(model, entries)
    try:
        config = transformers.AutoConfig.from_pretrained(path, trust_remote_code=False)
    except Exception as error:
        # Each config checks its entries in its own way.
        raise Refusal(f"Transformers does not accept the config of {model}: {summary_of(error)}") from error

    # Transformers quantizes while it loads weights, so a model that is built from the config alone would be too large.
    if any(getattr(part, "quantization_config", None) for part in (config, config.get_text_config(decoder=True))):
        raise Refusal(
            f"{model} is quantized, and a quantized model cannot be built without its weights. Give the model that it "
            "was made from, or plan a script that loads it"
        )
    return config


def find_config(model: str) -> Path:
    path = Path(model)
    if path.is_dir():
        if not (path / CONFIG_NAME).is_file():
            raise Refusal(f"the folder {model} has no {CONFIG_NAME}")
        return path / CONFIG_NAME
    if path.is_file():
        return path
    if model.endswith(".json") or not HUB_NAME.fullmatch(model):
        raise Refusal(f"there is no file or folder named {model}")
    return download_config(model)


def download_config(name: str) -> Path:
    import huggingface_hub
    from huggingface_hub import errors

    try:
        return Path(huggingface_hub.hf_hub_download(name, CONFIG_NAME))
    except errors.GatedRepoError as error:
        raise Refusal(
            f"{name} is gated. Ask for access on the Hub and run `hf auth login`, or give its {CONFIG_NAME}"
        ) from error
    except errors.RepositoryNotFoundError as error:
        raise Refusal(
            f"{name} is no file or folder, and no public model on the Hub. If it is private, run `hf auth login`"
        ) from error
    except errors.LocalEntryNotFoundError as error:
        raise Refusal(
            f"{name} is no file or folder, and the Hub is out of reach or refuses it. Give the model's {CONFIG_NAME}"
        ) from error
    except errors.EntryNotFoundError as error:
        raise Refusal(f"{name} has no {CONFIG_NAME} on the Hub, so it is no Transformers model") from error
    except Exception as error:
        # The errors of the network depend on the Hub's HTTP library.
        raise Refusal(
            f"{name} is no file or folder, and cannot be fetched from the Hub: {summary_of(error)}"
        ) from error


def read_entries(path: Path) -> dict[str, Any]:
    try:
        if path.stat().st_size > MAX_CONFIG_BYTES:
            raise Refusal(f"{path} is too large to be a config. Give the model's {CONFIG_NAME}")
        entries = json.loads(path.read_bytes())
    except OSError as error:
        raise Refusal(f"{path} cannot be read: {error.strerror}") from error
    except ValueError as error:
        raise Refusal(f"{path} is not valid JSON: {summary_of(error)}") from error
    if not isinstance(entries, dict) or not isinstance(entries.get("model_type"), str):
        raise Refusal(f"{path} is no Transformers config, since it names no model_type")
    return entries


def require_known_type(model: str, entries: dict[str, Any]) -> None:
    model_type = entries["model_type"]
    if model_type in transformers.CONFIG_MAPPING:
        return
    if "auto_map" in entries:
        raise Refusal(f"{model} needs code of its own, which --model never runs. Plan a script that loads it")
    raise Refusal(
        f'Transformers {transformers.__version__} does not know the model type "{model_type}". If it is new, run '
        "`pip install --upgrade transformers`"
    )
