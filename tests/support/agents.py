"""Real clients, which make one call and then read the answer. They talk only to the URL given."""

import openai
from pydantic_ai import Agent
from pydantic_ai.models.openai import OpenAIChatModel
from pydantic_ai.providers.openai import OpenAIProvider

from tests.support.completions import request


def with_openai(url, model="scripted", key="none", replay=lambda message: message, stream=False, **fields):
    body = request(model=model, **fields)
    with openai.OpenAI(base_url=url, api_key=key, max_retries=0) as client:

        def ask():
            if not stream:
                return client.chat.completions.create(**body).choices[0].message
            events = openai.lib.streaming.chat.ChatCompletionStreamState()
            for chunk in client.chat.completions.create(**body, stream=True):
                events.handle_chunk(chunk)
            return events.get_final_completion().choices[0].message

        message = replay(ask().model_dump(exclude_none=True))
        results = [{"role": "tool", "tool_call_id": call["id"], "content": "a.txt"} for call in message["tool_calls"]]
        body["messages"] += [message, *results]
        return ask().content


def with_pydantic_ai(url, model="scripted"):
    commands = []

    def exec_command(cmd: str) -> str:
        """Run a shell command."""
        commands.append(cmd)
        return "a.txt"

    agent = Agent(OpenAIChatModel(model, provider=OpenAIProvider(base_url=url, api_key="none")), tools=[exec_command])
    return agent.run_sync("List the files.").output, commands
