"""The backbone's weights: downloaded once or copied from a directory, verified, and converted to ONNX."""

import hashlib
import os
from contextlib import closing, suppress
from dataclasses import replace
from functools import cache
from pathlib import Path
from threading import Event

import platformdirs

from shapefinder.core.features.backbone import Backbone, BackboneUnavailableError
from shapefinder.core.models.model import Model
from shapefinder.core.runtime.errors import ShapefinderError
from shapefinder.core.runtime.parallel import rescale_progress, run_in_thread
from shapefinder.core.runtime.progress import Progress, Steps
from shapefinder.io.atomic import write_bytes
from shapefinder.io.errors import PathName

REPOSITORY = "facebook/dinov2-with-registers-small"
REVISION = "0d9846e56b43a21fa46d7f3f5070f0506a5795a9"
WEIGHTS_NAME = "model.safetensors"
WEIGHTS_URL = f"https://huggingface.co/{REPOSITORY}/resolve/{REVISION}/{WEIGHTS_NAME}"
DIRECTORY_VARIABLE = "SHAPEFINDER_WEIGHTS"
"""The environment variable that names a directory with the weights. It turns off automatic downloads."""

_WEIGHTS_SHA256 = "78e7f952c5af83cf6da38f08ff52b062bbe00c1adf39c4c7e0361969f27abae7"
_WEIGHTS_BYTES = 88_256_200
# The number changes with any change to `build_backbone_graph`.
_GRAPH_NAME = "backbone-1.onnx"
_NETWORK_TIMEOUT_SECONDS = 30
_DOWNLOAD_STAGE = "Downloading the backbone's weights (88 MB)"
_LOADING_STAGE = "Loading the backbone"
_INSTRUCTIONS = (
    f"Run `shapefinder weights` when online, or save {WEIGHTS_URL} in a directory and run "
    "`shapefinder weights DIRECTORY`."
)


def get_weights_path() -> Path:
    """Return the weights file that is read, which may not exist.

    It is the one in the directory that `DIRECTORY_VARIABLE` names, unless only the user's cache has one.
    """
    directories = filter(None, [os.environ.get(DIRECTORY_VARIABLE), _get_cache_directory()])
    paths = [Path(directory) / WEIGHTS_NAME for directory in directories]
    return next(filter(os.path.isfile, paths), paths[0])


@cache
def get_backbone() -> Backbone:
    """Return the process's backbone, which reads its weights on first use and never downloads them."""
    return Backbone(_read_graph)


def fetch_backbone() -> Steps[Backbone]:
    """Load and return the process's backbone, after downloading weights that are missing or damaged.

    Raises
    ------
    BackboneUnavailableError
        If there are no valid weights, and they cannot or may not be downloaded.
    """
    backbone = get_backbone()
    try:
        yield from _load_backbone(backbone)
    except BackboneUnavailableError:
        if os.environ.get(DIRECTORY_VARIABLE):
            raise
        yield from _download_weights()
        yield from _load_backbone(backbone)
    return backbone


def attach_backbone(model: Model) -> Steps[Model]:
    """Return `model` with a loaded backbone if it needs one, so that no search fails for lack of weights.

    Raises
    ------
    BackboneUnavailableError
        As `fetch_backbone` does.
    """
    # An unpickled model carries its backbone's graph.
    if not model.needs_backbone or model.backbone not in (None, get_backbone()):
        return model
    try:
        return replace(model, backbone=(yield from rescale_progress(fetch_backbone(), 0, 0)))
    except BackboneUnavailableError as error:
        raise BackboneUnavailableError(f"This model needs the pretrained backbone. {error}") from error


def install_weights_steps(directory: PathName | None = None) -> Steps[Path]:
    """Make the weights available on this computer, and return the path of their verified file.

    Parameters
    ----------
    directory : path, optional
        A directory that holds `WEIGHTS_NAME`, or that file, to copy into the user's cache. Without it,
        the weights are downloaded, unless they are already here.

    Raises
    ------
    BackboneUnavailableError
        If the file is missing, is not the weights, or cannot be downloaded or stored.
    """
    if directory is not None:
        source = Path(directory)
        return _store_weights(_read_weights(source if source.is_file() else source / WEIGHTS_NAME))
    with suppress(BackboneUnavailableError):
        _read_weights(path := get_weights_path())
        return path
    return (yield from _download_weights())


def _get_cache_directory() -> Path:
    return platformdirs.user_cache_path("shapefinder", appauthor=False) / "backbone"


def _load_backbone(backbone: Backbone) -> Steps[None]:
    return rescale_progress(run_in_thread(backbone.load), 0, 0, _LOADING_STAGE)


def _read_weights(path: Path) -> bytes:
    try:
        content = path.read_bytes() if path.stat().st_size == _WEIGHTS_BYTES else b""
    except OSError as error:
        raise BackboneUnavailableError(
            f"The backbone's weights cannot be read from {path} ({error.strerror}). {_INSTRUCTIONS}"
        ) from error
    _verify_weights(content, str(path))
    return content


def _verify_weights(content: bytes, source_name: str) -> None:
    if hashlib.sha256(content).hexdigest() != _WEIGHTS_SHA256:
        raise BackboneUnavailableError(
            f"{source_name} is not the backbone's weights: its SHA-256 digest differs. {_INSTRUCTIONS}"
        )


def _store_weights(content: bytes) -> Path:
    path = _get_cache_directory() / WEIGHTS_NAME
    try:
        write_bytes(path, content, backup=False)
    except ShapefinderError as error:
        raise BackboneUnavailableError(
            f"The backbone's weights cannot be stored ({error}). Save {WEIGHTS_URL} in another directory, "
            f"and set {DIRECTORY_VARIABLE} to it."
        ) from error
    return path


def _read_graph() -> bytes:
    """Return the cached ONNX graph, which starts with its own digest; rebuild it if absent or damaged."""
    path = _get_cache_directory() / _GRAPH_NAME
    with suppress(OSError), path.open("rb") as file:
        digest, graph = file.read(hashlib.sha256().digest_size), file.read()
        if hashlib.sha256(graph).digest() == digest:
            return graph
    content = _read_weights(get_weights_path())

    from safetensors.numpy import load

    from shapefinder.core.features.backbone_graph import build_backbone_graph

    graph = build_backbone_graph(load(content))
    # Without a writable cache, each process converts the weights again.
    with suppress(ShapefinderError):
        write_bytes(path, hashlib.sha256(graph).digest() + graph, backup=False)
    return graph


def _download_weights() -> Steps[Path]:
    """Download and verify the weights, and return their path in the user's cache."""
    # `hf_hub_download` may hand the transfer to Xet's native client, which a Python callback cannot cancel.
    from huggingface_hub import get_session, hf_hub_url

    content, cancelled = bytearray(), Event()
    url = hf_hub_url(REPOSITORY, WEIGHTS_NAME, revision=REVISION)

    def download() -> None:
        request = get_session().stream("GET", url, follow_redirects=True, timeout=_NETWORK_TIMEOUT_SECONDS)
        with request as response:
            response.raise_for_status()
            for chunk in response.iter_bytes():
                content.extend(chunk)
                if cancelled.is_set() or len(content) > _WEIGHTS_BYTES:
                    return

    with closing(run_in_thread(download)) as work:
        try:
            for _ in work:
                yield Progress(_DOWNLOAD_STAGE, min(len(content) / _WEIGHTS_BYTES, 1))
        except Exception as error:  # The client raises its own types, and those of its HTTP library.
            raise BackboneUnavailableError(
                f"The backbone's weights could not be downloaded ({type(error).__name__}). {_INSTRUCTIONS}"
            ) from error
        finally:
            cancelled.set()
    weights = bytes(content)
    _verify_weights(weights, "The downloaded file")
    return _store_weights(weights)
