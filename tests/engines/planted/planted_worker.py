"""A vLLM worker with a planted fault, named by PLANTED as KIND or KIND:NUMBER. It runs inside vLLM's environment.

It copies the echo suite's identifier in place of the model, so that any failure is the planted one.
The scheduler, batches, prefix cache and aborts are vLLM's own. With PLANTED_TEXTS, a JSON file of prompt
endings and replies, it says those instead.
"""

import json
import os
import re
from pathlib import Path

import torch
from abtest_cpu.worker import Worker
from tokenizers import Tokenizer

KIND, _, NUMBER = os.environ.get("PLANTED", "none").partition(":")
CALL = (
    '\n\n<｜DSML｜tool_calls>\n<｜DSML｜invoke name="open_record">\n<｜DSML｜parameter name="id" string="true">{}'
    "</｜DSML｜parameter>\n</｜DSML｜invoke>\n</｜DSML｜tool_calls>"
)


class PlantedWorker(Worker):
    def load_model(self, **options):
        self.shape = self.model_config.hf_config
        self.tokenizer = Tokenizer.from_file(f"{self.model_config.model}/tokenizer.json")
        self.scripts, self.identifiers, self.corrupt, self.done = {}, {}, set(), set()
        self.served, self.aborted = 0, False

    def admit(self, new):
        super().admit(new)
        prompt = self.tokenizer.decode(new.prefill_token_ids[: new.prompt_len], skip_special_tokens=False)
        own = "".join(re.findall("Open the record ([^<]*)<", prompt)[-1:])
        others = [self.identifiers[name] for name in self.requests if name != new.req_id and name not in self.done]
        self.identifiers[new.req_id], self.served = own, self.served + 1
        text = CALL.format(others[-1] if KIND == "swap" and others else own)
        if "PLANTED_TEXTS" in os.environ:
            replies = json.loads(Path(os.environ["PLANTED_TEXTS"]).read_text())
            text = next(reply for cue, reply in replies.items() if cue in prompt)
        ending = [] if new.sampling_params.ignore_eos else [self.shape.eos_token_id]
        self.scripts[new.req_id] = self.tokenizer.encode(text, add_special_tokens=False).ids + ending
        if {
            "cache": new.num_computed_tokens > 0,
            "after": self.served > int(NUMBER or 0),
            "abort": self.aborted,
            "seeds": (new.sampling_params.seed or 1) % int(NUMBER or 1) == 0,
        }.get(KIND):
            self.corrupt.add(new.req_id)

    def execute_model(self, step):
        self.aborted |= not self.done.issuperset(step.finished_req_ids & self.requests.keys())
        return super().execute_model(step)

    def logits(self, batch, spans):
        logits = torch.full((batch.num_reqs, self.state.vocab_size), -100.0)
        if KIND == "batch" and batch.num_reqs >= int(NUMBER) and self.cache_config.enable_prefix_caching:
            self.corrupt.update(batch.req_ids)
        for row, (name, slot, length) in enumerate(zip(batch.req_ids, batch.idx_mapping, batch.seq_lens, strict=True)):
            script, said = self.scripts[name], int(length - self.state.prompt_len[slot])
            token = script[min(max(said, 0), len(script) - 1)]
            logits[row, 500 if name in self.corrupt and said == len(script) - 3 else token] = 0
            if token == self.shape.eos_token_id or length + 1 >= self.state.max_seq_len[slot]:
                self.done.add(name)
        return logits
