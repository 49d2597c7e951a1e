"""A plan, for a terminal."""

from textwrap import shorten

from abtest.analysis.answer import points
from abtest.analysis.plan import ArmPlan, LoadPlan, Plan
from abtest.runtimes.engine import flag_text
from abtest.text import paragraphs, table


def render_plan(plan: Plan) -> str:
    rows = [
        [
            "load",
            "trials an arm",
            "detects a loss of",
            f"trials for equivalence within {points(plan.margin)} points",
        ]
    ]
    return paragraphs(
        [
            f"{plan.name}: {len(plan.arms)} arm{'s' * (len(plan.arms) > 1)}, "
            f"{plan.cases} cases of up to {plan.longest_prompt:,} tokens, "
            f"about {plan.gpu_hours:g} GPU-hours",
            *(_arm(name, arm) for name, arm in plan.arms.items()),
            table(rows + [_load(load) for load in plan.loads]),
            f"The experiment overrides these fields of the requests: {', '.join(plan.overridden)}"
            * bool(plan.overridden),
            "\n".join(f"- {assumption}" for assumption in plan.assumptions),
        ]
    )


def _arm(name: str, arm: ArmPlan) -> str:
    device = {None: "one GPU if there is one, else the CPU", 0: "the CPU"}.get(
        arm.gpus, f"{arm.gpus}×{arm.gpu_type or 'GPU'}"
    )
    formats = ", ".join(f"{part} {format}" for part, format in arm.formats.items())
    rows = [
        ("weights", formats and f"{arm.weight_bytes / 1e9:.3g} GB: {formats}"),
        ("runtime", f"{arm.runtime} on {device}" if formats else arm.runtime),
        ("needs", ", ".join(shorten(f"{key} {flag_text(value)}", 80) for key, value in arm.artifact_settings.items())),
        ("lineage", f"{arm.lineage.status}: {arm.lineage.evidence}" if arm.lineage else ""),
        *(("differs", difference) for difference in arm.differences),
        (
            "work",
            f"{arm.trials:,} trials, {arm.prompt_tokens:,} prompt tokens, "
            f"at most {arm.most_output_tokens:,} output tokens",
        ),
        *(("warning", warning) for warning in arm.warnings),
        *(("problem", problem) for problem in arm.problems),
    ]
    return f"{name}: {arm.artifact}\n" + table([("  " + label, text) for label, text in rows if text])


def _load(load: LoadPlan) -> list[str]:
    loss = load.detectable_difference
    reach = "" if load.trials >= load.trials_for_equivalence else " (more than planned)"
    return [
        load.load,
        f"{load.trials:,}",
        f"{points(loss)} points" if loss else "nothing: too few trials",
        f"{load.trials_for_equivalence:,}{reach}",
    ]
