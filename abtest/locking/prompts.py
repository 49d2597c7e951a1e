"""Pin how an arm prompts and samples."""

from collections.abc import Mapping, Sequence

import msgspec

from abtest.artifacts.effects import has_preview_efforts, sampling_defaults
from abtest.dsml.prompt import Prompt
from abtest.dsml.render import Effort, check_role_markers, render, tokenize
from abtest.errors import InputError
from abtest.locking.artifact import Source
from abtest.locking.lock import ArtifactPin
from abtest.runtimes.engines import ENGINES
from abtest.runtimes.wire import SamplingValues
from abtest.spec.arm import Arm, Encoding
from abtest.workloads.case import Case

DEFAULT_MAX_TOKENS = 16384

_PREVIEW_EFFORTS: dict[str | None, Effort] = {"high": "low", "max": "high"}


def render_cases(cases: Sequence[Case], encoding: Encoding, source: Source) -> list[Prompt]:
    check_role_markers(source.vocabulary, encoding.special_tokens)
    effort = _recipe_effort(encoding, source)
    rendered = (
        render(
            case.messages,
            case.tools,
            encoding=encoding.name,
            special_tokens=encoding.special_tokens,
            thinking=encoding.thinking,
            effort=effort,
        )
        for case in cases
    )
    return [tokenize(prompt.prompt, prompt.special_ranges, source.vocabulary) for prompt in rendered]


def _recipe_effort(encoding: Encoding, source: Source) -> Effort:
    if not has_preview_efforts(source.checkpoint):
        return encoding.effort or "low"
    if encoding.effort == "low":
        raise InputError(f'the encoder of {source.name} has no effort "low"\n  Leave effort out.')
    return _PREVIEW_EFFORTS.get(encoding.effort, "low")


def context_of(arm: Arm, artifact: ArtifactPin) -> int | None:
    """An endpoint states its own, once it is reached."""
    if arm.endpoint:
        return None
    flag = str(arm.runtime.flags.get(ENGINES[arm.runtime.engine].context_flag, ""))
    if flag.isdigit():
        return int(flag)
    if flag[:-1].isdigit() and flag[-1] in "kKmM":
        return int(flag[:-1]) * {"k": 10**3, "K": 2**10, "m": 10**6, "M": 2**20}[flag[-1]]
    return _trained_context(artifact)


def _trained_context(artifact: ArtifactPin) -> int | None:
    trained = artifact.config.get("max_position_embeddings")
    return trained if isinstance(trained, int) else None


def room_for_reply(arm: Arm, artifact: ArtifactPin, prompts: Sequence[Prompt]) -> int:
    context = context_of(arm, artifact) or _trained_context(artifact)
    room = context - max(prompt.length for prompt in prompts) if context else DEFAULT_MAX_TOKENS
    return max(1, min(room, DEFAULT_MAX_TOKENS))


def pin_sampling(arm: Arm, artifact: ArtifactPin, max_tokens: int) -> SamplingValues:
    values = {"max_tokens": max_tokens} | sampling_defaults(artifact.generation_config)
    values |= arm.sampling.model_dump(exclude_none=True)
    if values.get("top_k") == 0:  # another spelling of "no limit", which not every engine accepts
        values["top_k"] = -1
    try:
        return msgspec.convert(values, SamplingValues)
    except msgspec.ValidationError as error:
        raise InputError(f"{artifact.source}/generation_config.json: {error}") from None


def check_context(lengths: Mapping[str, int], max_tokens: int, context: int | None) -> None:
    case = max(lengths, key=lengths.__getitem__)
    if context is not None and lengths[case] + max_tokens > context:
        raise InputError(
            f'the prompt of case "{case}" has {lengths[case]:,} tokens; with max_tokens {max_tokens:,} '
            f"that is longer than the context of {context:,}\n"
            "  Shorten the prompt, lower sampling.max_tokens, or give the server a longer context."
        )
