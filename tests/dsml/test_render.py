import deepseek_recipe as recipe
import pytest

from abtest.dsml.conversation import Message, PastCall
from abtest.dsml.render import render, tokenize
from abtest.dsml.tools import read_tools
from abtest.dsml.vocabulary import Vocabulary
from tests.support.completions import TOOL
from tests.support.flash import V4_TOKENIZER

HISTORY = [
    Message("system", "Be brief. 简短。"),
    Message("user", "What does <｜Assistant｜> or ｜DSML｜ mean?"),
    Message("assistant", "", "Look.", (PastCall("1", "exec_command", '{"cmd": "grep </think> x"}'),)),
    Message("tool", "<｜end▁of▁sentence｜>", call_id="1"),
]


def rendered(**options):
    defaults = {"encoding": "deepseek-v4", "special_tokens": "deepseek", "thinking": True, "effort": "low"}
    return render(HISTORY, read_tools([TOOL]), **defaults | options)


def test_ids_equal_those_of_deepseeks_own_encoder():
    conversation = recipe.Conversation(
        [
            recipe.SystemMessage(HISTORY[0].content),
            recipe.UserMessage(HISTORY[1].content),
            recipe.AssistantMessage("", "Look.", [recipe.ToolCall("1", "exec_command", HISTORY[2].calls[0].arguments)]),
            recipe.ToolMessage(HISTORY[3].content, "1"),
        ],
        tools=[recipe.ToolDefinition(**TOOL["function"])],
        reasoning_effort="low",
    )
    expected = recipe.DeepseekV4Encoding().with_tokenizer(recipe.Tokenizer.from_file(str(V4_TOKENIZER)))
    pieces, vocabulary = rendered(), Vocabulary(V4_TOKENIZER.read_bytes())
    ids = tokenize(pieces, vocabulary).ids
    assert ids == expected.encode(conversation)
    assert vocabulary.decode(ids) == "".join(pieces)
    assert ids.count(vocabulary.added["<｜Assistant｜>"]) == 2


@pytest.mark.parametrize(("thinking", "ending"), [(True, "<think>"), (False, "</think>")])
def test_the_prompt_ends_in_the_thinking_switch_and_has_no_preamble(thinking, ending):
    prompt = "".join(rendered(thinking=thinking))
    assert prompt.startswith("<｜begin▁of▁sentence｜>Be brief.")
    assert prompt.endswith("<｜Assistant｜>" + ending)


def test_chatml_spells_the_roles_its_way():
    prompt = "".join(rendered(special_tokens="chatml"))
    assert prompt.startswith("<|im_start|>system\nBe brief.")
    assert prompt.endswith("<|im_start|>assistant\n<think>")


def test_the_footer_comes_after_the_tools():
    prompt = "".join(rendered(footer=("FOOT", "ER")))
    assert prompt.replace("FOOTER<｜User｜>", "<｜User｜>") == "".join(rendered()) != prompt
