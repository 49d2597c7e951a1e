"""Runs inside an engine's environment. Reads command lines as JSON, and prints each that its own parser refuses."""

import argparse
import json
import sys


def parser_of(engine):
    if engine == "sglang":
        from sglang.srt.server_args import ServerArgs

        parser = argparse.ArgumentParser()
        ServerArgs.add_cli_args(parser)
        return parser
    from vllm.entrypoints.cli.serve import make_arg_parser
    from vllm.utils.argparse_utils import FlexibleArgumentParser

    return make_arg_parser(FlexibleArgumentParser())


parser, refused = parser_of(sys.argv[1]), []
for name, arguments in json.load(sys.stdin).items():
    try:
        parser.parse_args(arguments)
    except SystemExit:
        refused.append(name)
print(json.dumps(refused))
