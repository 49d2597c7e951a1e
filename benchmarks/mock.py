"""A server that costs next to nothing, and answers as vLLM does: 200 tokens of reasoning and one call.

Usage: python -m benchmarks.mock FOLDER SECONDS_A_TOKEN. It prints its port. FOLDER/reply.json holds the reply's
tokens, and FOLDER/prompts.json each prompt's ids, which vLLM sends back to a client that asks for ids.
"""

import asyncio
import json
import re
import sys
from pathlib import Path

import uvloop

HEAD = {"id": "chatcmpl-0123456789abcdef", "object": "chat.completion.chunk", "created": 0, "model": "mock"}
USAGE = {"prompt_tokens": 12_000, "completion_tokens": 200, "total_tokens": 12_200}
STREAM = b"HTTP/1.1 200 OK\r\nContent-Type: text/event-stream\r\nTransfer-Encoding: chunked\r\n\r\n"


def compact(value):
    return json.dumps(value, separators=(",", ":")).encode()


def chunk(data):
    return b"%x\r\ndata: %s\n\n\r\n" % (len(data) + 8, data)


def whole(body, status=b"200 OK"):
    return b"HTTP/1.1 %s\r\nContent-Type: application/json\r\nContent-Length: %d\r\n\r\n%s" % (status, len(body), body)


def stream(tokens, with_ids):
    def event(delta, **fields):
        return chunk(compact(HEAD | {"choices": [{"index": 0, "delta": delta, "finish_reason": None} | fields]}))

    events = [event({"content": text}, **({"token_ids": [id]} if with_ids else {})) for id, text in tokens]
    ending = [event({}, finish_reason="stop"), chunk(compact(HEAD | {"choices": [], "usage": USAGE})), chunk(b"[DONE]")]
    return [*events[:-1], b"".join([events[-1], *ending, b"0\r\n\r\n"])]


async def serve(folder, pace):
    tokens = json.loads((folder / "reply.json").read_text())
    prompts = [ids.encode() for ids in json.loads((folder / "prompts.json").read_text())]
    streams = {with_ids: stream(tokens, with_ids) for with_ids in (False, True)}
    choice = {
        "text": "".join(text for _, text in tokens),
        "finish_reason": "stop",
        "token_ids": [id for id, _ in tokens],
    }
    completion = compact({"usage": USAGE, "choices": [choice | {"prompt_token_ids": "IDS"}]})
    opening = compact(HEAD | {"choices": [{"index": 0, "delta": {"role": "assistant"}}], "prompt_token_ids": "IDS"})
    served = 0

    async def answer(path, body, writer):
        nonlocal served
        if path.endswith(b"/models"):
            return writer.write(whole(compact({"data": [{"id": "mock", "object": "model"}]})))
        if path == b"/served":
            return writer.write(whole(b"%d" % served))
        if not path.endswith(b"/completions"):
            return writer.write(whole(b"{}", b"200 OK" if path == b"/health" else b"404 Not Found"))
        is_probe = b'"temperature":2.0' in body[-400:] + body[:400]
        served, seconds = served + (not is_probe), pace * (not is_probe)
        if b"chat" not in path:
            await asyncio.sleep(seconds * len(tokens))
            return writer.write(whole(completion.replace(b'"IDS"', body[body.index(b"[") : body.index(b"]") + 1])))
        with_ids = b"return_token_ids" in body[-400:]
        ids = prompts[int(re.search(rb"PROMPT-(\d+)", body)[1])] if with_ids else b"null"
        writer.write(STREAM + chunk(opening.replace(b'"IDS"', ids)))
        for event in streams[with_ids]:
            await asyncio.sleep(seconds)
            writer.write(event)
        return None

    async def connection(reader, writer):
        try:
            while True:
                head = await reader.readuntil(b"\r\n\r\n")
                length = re.search(rb"(?i)content-length: (\d+)", head)
                await answer(head.split()[1], await reader.readexactly(int(length[1])) if length else b"", writer)
        except (asyncio.IncompleteReadError, OSError, RuntimeError):
            writer.close()

    server = await asyncio.start_server(connection, "127.0.0.1", 0, backlog=1024, limit=2**20)
    print(server.sockets[0].getsockname()[1], flush=True)
    await server.serve_forever()


if __name__ == "__main__":
    uvloop.run(serve(Path(sys.argv[1]), float(sys.argv[2])))
