"""Access to the backbone during training, which goes on without it if its weights cannot be had."""

import logging
from collections.abc import Callable

from shapefinder.core.features.backbone import Backbone, BackboneUnavailableError
from shapefinder.core.runtime.parallel import Work, rescale_progress

logger = logging.getLogger(__name__)

BackboneFetcher = Callable[[], Work[Backbone | None]]
"""Returns the backbone, after downloading it if necessary. Without weights it raises
`BackboneUnavailableError`, or returns None if it has already reported that."""


class BackboneSource:
    """Fetches the backbone when a stage first asks for it.

    Attributes
    ----------
    backbone : Backbone or None
        Set once it has been fetched.
    is_missing : bool
        Whether a stage asked for it in vain.
    """

    def __init__(self, fetch_backbone: BackboneFetcher | None) -> None:
        self._fetch_backbone = fetch_backbone
        self.backbone: Backbone | None = None
        self.is_missing = False

    def fetch(self) -> Work[Backbone | None]:
        """Return the backbone, or None if it is unavailable."""
        if self.backbone is None and not self.is_missing and self._fetch_backbone:
            try:
                self.backbone = yield from rescale_progress(self._fetch_backbone(), 0, 0)
            except BackboneUnavailableError as error:
                logger.warning(
                    "Training without the pretrained backbone, which is less accurate here. %s", error
                )
        self.is_missing = self.backbone is None
        return self.backbone
