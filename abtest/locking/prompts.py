"""Pin how an arm prompts and samples."""

from collections.abc import Mapping, Sequence

import msgspec

from abtest.artifacts.effects import ENCODER_FILE, has_preview_efforts, sampling_defaults
from abtest.dsml.render import ENCODER, Effort, check_role_markers
from abtest.errors import InputError
from abtest.locking.artifact import Source
from abtest.locking.lock import ArtifactPin, EncodingPin, LoadPin
from abtest.runtimes.engines import ENGINES
from abtest.runtimes.wire import SamplingValues
from abtest.spec.arm import Arm, Encoding
from abtest.workloads.case import Case
from abtest.workloads.prompter import Prompter, Question

DEFAULT_MAX_TOKENS = 16384

_PREVIEW_EFFORTS: dict[str | None, Effort] = {"high": "low", "max": "high"}


def prompter_for(arm: Arm, source: Source) -> Prompter:
    encoding, code = arm.encoding, None
    check_role_markers(source.vocabulary, encoding.special_tokens)
    if encoding.name == "checkpoint":
        if ENCODER_FILE not in source.checkpoint.sizes:
            raise InputError(f"{source.name} has no {ENCODER_FILE}")
        code = source.checkpoint.path(ENCODER_FILE).read_bytes()
    effort = _recipe_effort(encoding, source)
    return Prompter(source.vocabulary, encoding, effort, code, arm.mitigations, sends_ids=arm.capture == "tokens")


def pose_cases(prompter: Prompter, cases: Sequence[Case]) -> list[Question]:
    forced = prompter.mitigations.force_tool
    if isinstance(forced, str) and not any(tool.name == forced for case in cases for tool in case.tools):
        raise InputError(f'no case offers "{forced}", which force_tool names')
    return [prompter.pose(case) for case in cases]


def pin_encoding(encoding: Encoding) -> EncodingPin:
    encoder = ENCODER_FILE if encoding.name == "checkpoint" else ENCODER
    return EncodingPin(encoder=encoder, **encoding.model_dump(exclude={"trust_remote_code"}))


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


def room_for_reply(arm: Arm, artifact: ArtifactPin, questions: Sequence[Question]) -> int:
    context = context_of(arm, artifact) or _trained_context(artifact)
    if context is None:
        return DEFAULT_MAX_TOKENS
    room = context - max(question.prompt.length for question in questions)
    # A prompt that grows during a trial needs room for each earlier reply, and for what answers it.
    requests = max(question.case.turns for question in questions) * (1 + arm.mitigations.retry)
    if requests > 1 or any(question.case.identifier for question in questions):
        room //= 2 * requests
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


def check_background(loads: Mapping[str, LoadPin], context: int | None) -> None:
    for name, load in loads.items():
        if context is not None and load.background_tokens >= context:
            raise InputError(f'the background prompts of load "{name}" do not fit in the context of {context:,}')


def check_context(questions: Sequence[Question], max_tokens: int, context: int | None) -> None:
    lengths = {question.case.id: question.prompt.length for question in questions}
    case = max(lengths, key=lengths.__getitem__)
    if context is not None and lengths[case] + max_tokens > context:
        raise InputError(
            f'the prompt of case "{case}" has {lengths[case]:,} tokens; with max_tokens {max_tokens:,} '
            f"that is longer than the context of {context:,}\n"
            "  Shorten the prompt, lower sampling.max_tokens, or give the server a longer context."
        )
