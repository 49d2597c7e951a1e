"""Pin an artifact."""

from collections.abc import Callable
from functools import cached_property
from pathlib import Path

import msgspec

from abtest.artifacts import effects, lineage
from abtest.artifacts.checkpoint import Checkpoint, is_weights
from abtest.artifacts.derive import check_derivable, derive
from abtest.artifacts.formats import formats, weight_bytes
from abtest.artifacts.layout import Layout
from abtest.artifacts.locate import locate
from abtest.artifacts.tensors import TensorInfo, read_headers
from abtest.dsml.scan import MARKER_TOKEN
from abtest.dsml.vocabulary import Vocabulary
from abtest.errors import InputError
from abtest.locking.lock import ArtifactPin


class Source:
    """A checkpoint that arms name. Arms with the same source share what is read of it."""

    def __init__(self, name: str, base: Path, commit: str | None) -> None:
        self.name = name
        self.checkpoint: Checkpoint = locate(name, base, commit)
        if "tokenizer.json" not in self.checkpoint.sizes:
            raise InputError(f"{self.checkpoint.name} has no tokenizer.json")
        self.vocabulary = Vocabulary(self.checkpoint.path("tokenizer.json").read_bytes())

    @cached_property
    def tensors(self) -> dict[str, TensorInfo]:
        if not self.checkpoint.weight_files or "config.json" not in self.checkpoint.sizes:
            raise InputError(f"{self.checkpoint.name} is no checkpoint: it needs config.json and safetensors weights")
        shards = set(self.checkpoint.json("model.safetensors.index.json").get("weight_map", {}).values())
        if missing := sorted(shards - self.checkpoint.sizes.keys()):
            raise InputError(f"{self.checkpoint.name} lacks {len(missing)} of its weight files, such as {missing[0]}")
        return read_headers(self.checkpoint)

    def pin(self, quantize: str | None, *, served: bool) -> ArtifactPin:
        """An artifact that abtest does not serve lends only its tokenizer and defaults."""
        checkpoint = self.checkpoint
        tensors = self.tensors if served else {}
        hashes = checkpoint.hashes([name for name in checkpoint.sizes if served or not is_weights(name)])
        if quantize:
            check_derivable(checkpoint, tensors, quantize)
        config, generation_config = checkpoint.json("config.json"), checkpoint.json("generation_config.json")
        return ArtifactPin(
            source=self.name,
            revision=checkpoint.revision,
            quantize=quantize,
            formats=formats(tensors, quantize),
            weight_bytes=weight_bytes(tensors, quantize),
            files={} if quantize else hashes,
            source_files=hashes if quantize else {},
            tokenizer=self.vocabulary.effect,
            encoding_files=effects.encoder_effect(checkpoint),
            marker_token=self.vocabulary.added.get(MARKER_TOKEN),
            eos_token_ids=effects.eos_token_ids(config, generation_config),
            config=config,
            generation_config=generation_config,
        )

    def layout(self, pin: ArtifactPin) -> Layout:
        return Layout(pin.config, pin.formats, self.tensors)

    def derived(self, pin: ArtifactPin) -> ArtifactPin:
        """The pin with its derived files, which takes the source's weights."""
        _, files = derive(self.checkpoint, pin.source_files, str(pin.quantize))
        return msgspec.structs.replace(pin, files=files)


def lineage_of(base: ArtifactPin, arm: ArtifactPin, sources: Callable[[], tuple[Source, Source]]) -> lineage.Lineage:
    """Their `sources` are opened only if the pins do not tell."""
    if arm.source_weights == base.source_weights:
        return lineage.Lineage("same", "both come from the same weight files")
    one, other = sources()
    return lineage.compare(one.checkpoint, one.tensors, other.checkpoint, other.tensors)
