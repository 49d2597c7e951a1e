"""Completions and requests that many tests use."""

import json

TOOL = {
    "type": "function",
    "function": {
        "name": "exec_command",
        "description": "Run a shell command.",
        "parameters": {"type": "object", "properties": {"cmd": {"type": "string"}}, "required": ["cmd"]},
    },
}


def invoke(name, /, **arguments):
    parameters = "".join(
        f'<｜DSML｜parameter name="{key}" string="{json.dumps(isinstance(value, str))}">'
        f"{value if isinstance(value, str) else json.dumps(value)}</｜DSML｜parameter>\n"
        for key, value in arguments.items()
    )
    return f'<｜DSML｜invoke name="{name}">\n{parameters}</｜DSML｜invoke>\n'


def block(*invokes):
    return f"\n\n<｜DSML｜tool_calls>\n{''.join(invokes)}</｜DSML｜tool_calls>"


GOOD = block(invoke("exec_command", cmd="ls"))
BAD = block(invoke("bash", command="ls"))


def good_in(dialect):
    if dialect == "v3.2":
        return GOOD.replace("tool_calls", "function_calls")
    return GOOD.replace("tool_calls", "calls").replace("｜DSML｜", "｜DSML｜ ")


def request(text="List the files.", **fields):
    return {"messages": [{"role": "user", "content": text}], "tools": [TOOL], **fields}


# Whatever a page, a terminal or a spreadsheet might act on.
HOSTILE = (
    "=HYPERLINK(1) </pre></script><script>window.pwned=1</script><img src=/planted onerror=window.pwned=1> "
    "![x](/planted) [link](/planted) http://127.0.0.1:9/planted **bold** ``` @everyone \x1b[2J\x1b]0;title\x07"
)
