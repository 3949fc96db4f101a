"""Finding a network's weights: a local file, the hub's cache, or a download."""

import re
from pathlib import Path

from vggs.utils.errors import VggsError
from vggs.utils.log import log

_LICENCES = {"facebook/VGGT-1B": "CC BY-NC 4.0, which forbids commercial use"}
"""Printed before a download."""
_HUB_ID = re.compile(r"\w[\w.-]*/\w[\w.-]*(?<!\.safetensors)(?<!\.onnx)(?<!\.pt)")
"""owner/name, unless it ends as a file of weights does."""


class WeightsUnavailable(VggsError):
    """The hub did not give the weights. A caller that has another way may take it."""


def find_weights(source: str, filename: str, flag: str) -> Path:
    """`source` is a file, a folder that holds `filename`, or the id of a hub repository that does."""
    path = Path(source).expanduser()
    if path.exists() or not _HUB_ID.fullmatch(source):
        path = path / filename if path.is_dir() else path
        if not path.is_file():
            raise VggsError(f"cannot find {path}: give {flag} a file of weights, or a hub id (owner/name)")
        return path

    import huggingface_hub as hub

    try:
        if isinstance(cached := hub.try_to_load_from_cache(source, filename), str):
            return Path(cached)
        # Unlike the download, this asks once and does not retry, so an absent hub costs little.
        url, timeout = hub.hf_hub_url(source, filename), hub.constants.HF_HUB_ETAG_TIMEOUT
        size = hub.get_hf_file_metadata(url, timeout=timeout).size or 0
        log.warning(
            f"{source} is a download of {size / 1e9:.2f} GB, kept in the Hugging Face cache; licence: "
            + _LICENCES.get(source, f"see https://huggingface.co/{source}")
        )
        return Path(hub.hf_hub_download(source, filename))
    # The errors of the hub's HTTP client share no base class across its releases.
    except Exception as error:
        reason = "offline" if hub.constants.HF_HUB_OFFLINE else str(error).strip().partition("\n")[0]
        raise WeightsUnavailable(
            f"cannot get {filename} of {source} from the model hub ({reason or type(error).__name__}); "
            f"{flag} takes a local copy"
        ) from error
