"""What a call's config means to a model: labels for the chunks that it streams."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from ..config import TAG_NOSTREAM, warn_of_callbacks
from .values import Json

CONFIG_KEYS = ("tags", "metadata", "callbacks")  # a model's constructor takes these too
_PRIVATE_TAGS = frozenset({TAG_NOSTREAM, "langsmith:nostream"})


@dataclass(frozen=True)
class Labels:
    """The tags and the metadata that go with a call's chunks in a graph's `messages` stream."""

    tags: tuple[str, ...] = ()
    metadata: Json = field(default_factory=dict)

    @property
    def is_private(self) -> bool:
        """Whether the call must be kept out of that stream."""
        return not _PRIVATE_TAGS.isdisjoint(self.tags)

    def for_stream(self) -> Json:
        """What a reader of that stream finds in each chunk's metadata, beside the node's own."""
        return {**self.metadata, "tags": list(self.tags)} if self.tags else self.metadata

    def adding(self, config: Any) -> "Labels":
        """These labels, and those of a config such as {"tags": ["draft"]}."""
        if not config or not isinstance(config, Mapping):
            return self
        warn_of_callbacks(config.get("callbacks"))
        tags = config.get("tags") or ()
        tags = dict.fromkeys([*self.tags, *([tags] if isinstance(tags, str) else tags)])
        return Labels(tuple(tags), {**self.metadata, **(config.get("metadata") or {})})
