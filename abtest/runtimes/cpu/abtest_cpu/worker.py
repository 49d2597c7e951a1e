"""The vLLM worker: it follows the scheduler's steps, runs the model and hands the logits to the sampler."""

from dataclasses import dataclass
from types import SimpleNamespace
from typing import Any

import numpy as np
import torch
from vllm.v1.core.single_type_kv_cache_manager import FullAttentionManager
from vllm.v1.kv_cache_interface import AttentionSpec
from vllm.v1.outputs import ModelRunnerOutput
from vllm.v1.worker.cpu.states import CPURequestState
from vllm.v1.worker.cpu.structured_outputs import CPUStructuredOutputsWorker
from vllm.v1.worker.worker_base import CompilationTimes, WorkerBase

from . import model
from .attention import PagedStep, Span
from .sampling import make_sampler

_DEFAULT_KV_BYTES = 2**29


@dataclass
class Request:
    id: str
    slot: int
    blocks: list[int]
    computed: int


class Worker(WorkerBase):
    def init_device(self) -> None:
        torch.compiler.set_stance("force_eager")  # vLLM's logprob helpers would ask for a C++ compiler
        self.device = torch.device("cpu")
        most, vocabulary = self.scheduler_config.max_num_seqs, self.model_config.get_vocab_size()
        self.requests: dict[str, Request] = {}
        self.scheduled: dict[str, int] = {}
        self.state = CPURequestState(
            most,
            self.model_config.max_model_len,
            self.scheduler_config.max_num_batched_tokens,
            vocabulary,
            self.device,
        )
        self.sampler = make_sampler(self.vllm_config, self.state)
        self.grammars = CPUStructuredOutputsWorker(most, vocabulary, self.device, 1)

    def load_model(self, **unused: Any) -> None:
        self.model = model.load(self.model_config)
        self.shape = self.model.config

    def get_kv_cache_layer_configs(self) -> dict[str, Any]:
        spec = AttentionSpec(
            block_size=self.cache_config.block_size,
            num_kv_heads=self.shape.num_key_value_heads,
            head_size=self.model_config.get_head_size(),
            dtype=self.model_config.dtype,
        )
        layers = range(self.shape.num_hidden_layers)
        return {f"model.layers.{layer}.attn": FullAttentionManager.layer_config(spec) for layer in layers}

    def initialize_from_config(self, kv_cache_config: Any) -> None:
        # Zeros, because a NaN in a masked slot would still spread through attention.
        self.cache = torch.zeros(
            self.shape.num_hidden_layers,
            2,
            self.shape.num_key_value_heads,
            kv_cache_config.num_blocks,
            self.cache_config.block_size,
            self.model_config.get_head_size(),
            dtype=self.model_config.dtype,
        )

    def execute_model(self, step: Any) -> Any:
        """Only bookkeeping: vLLM calls sample_tokens next whenever this returns None."""
        for request_id in (*step.finished_req_ids, *(step.preempted_req_ids or ())):
            self.requests.pop(request_id, None)
            self.state.remove_request(request_id)
        for new in step.scheduled_new_reqs:
            self.admit(new)
        running = step.scheduled_cached_reqs
        for request_id, blocks, computed in zip(
            running.req_ids, running.new_block_ids, running.num_computed_tokens, strict=True
        ):
            self.requests[request_id].blocks += blocks[0] if blocks else []
            self.requests[request_id].computed = computed
        self.scheduled = step.num_scheduled_tokens
        return None if self.scheduled else ModelRunnerOutput(req_ids=[])

    def admit(self, new: Any) -> None:
        params = new.sampling_params
        self.state.add_request(
            new.req_id, new.prompt_len, new.prefill_token_ids, new.num_computed_tokens, params.max_tokens
        )
        slot = self.state.req_id_to_index[new.req_id]
        self.sampler.add_request(slot, params)
        self.requests[new.req_id] = Request(new.req_id, slot, list(new.block_ids[0]), new.num_computed_tokens)

    def sample_tokens(self, grammar: Any) -> Any:
        # Those that decode come together, and so fall into one attention tile.
        requests = [self.requests[name] for name in sorted(self.scheduled, key=self.scheduled.__getitem__)]
        spans = [
            Span(request.computed + np.arange(self.scheduled[request.id]), np.array(request.blocks))
            for request in requests
        ]
        with torch.inference_mode():
            batch = self._batch(requests, spans)
            logits = self.logits(batch, spans)
            if grammar:
                self.grammars.apply_grammar_bitmask(
                    logits, batch, grammar.structured_output_request_ids, grammar.grammar_bitmask
                )
            return self._accept(batch, self.sampler(logits, batch))

    def logits(self, batch: Any, spans: list[Span]) -> torch.Tensor:
        step = PagedStep(self.cache, spans)
        output = self.model(
            batch.input_ids[None],
            position_ids=batch.positions[None],
            logits_to_keep=batch.logits_indices,
            use_cache=False,
            step=step,
        )
        return output.logits[0]

    def _batch(self, requests: list[Request], spans: list[Span]) -> Any:
        """Those fields of vLLM's InputBatch that its sampler and grammar masks read."""
        slots = torch.tensor([request.slot for request in requests])
        sizes = torch.tensor([len(span.positions) for span in spans])
        positions = torch.from_numpy(np.concatenate([span.positions for span in spans]))
        last_rows = sizes.cumsum(0) - 1
        lengths = (positions[last_rows] + 1).int()
        one_logit_each = torch.arange(len(requests) + 1, dtype=torch.int32)
        return SimpleNamespace(
            req_ids=[request.id for request in requests],
            num_reqs=len(requests),
            idx_mapping=slots,
            idx_mapping_np=slots.numpy(),
            expanded_idx_mapping=slots,
            expanded_local_pos=torch.zeros_like(lengths),
            cu_num_logits=one_logit_each,
            cu_num_logits_np=one_logit_each.numpy(),
            positions=positions,
            input_ids=self.state.all_token_ids[slots.repeat_interleave(sizes), positions],
            logits_indices=last_rows,
            seq_lens=lengths,
            seq_lens_cpu_upper_bound=lengths,
        )

    def _accept(self, batch: Any, sampled: Any) -> Any:
        done = sampled.num_sampled.bool()  # false in the middle of a chunked prefill
        slots = batch.idx_mapping[done]
        self.state.all_token_ids[slots, batch.seq_lens[done]] = sampled.sampled_token_ids[done, 0].int()
        self.state.total_len[slots] += 1
        output = ModelRunnerOutput(req_ids=batch.req_ids)
        output.sampled_token_ids = [
            tokens if is_done else []
            for tokens, is_done in zip(sampled.sampled_token_ids.tolist(), done.tolist(), strict=True)
        ]
        if sampled.logprobs_tensors is not None:
            output.logprobs = sampled.logprobs_tensors.tolists()
        return output

    def determine_available_memory(self) -> int:
        return int(self.cache_config.kv_cache_memory_bytes or _DEFAULT_KV_BYTES)

    def get_supported_tasks(self) -> tuple[str, ...]:
        return ("generate",)

    def get_supported_kv_cache_layouts(self) -> list[str]:
        return ["LBNHC"]

    def compile_or_warm_up_model(self) -> Any:
        return CompilationTimes(0.0, 0.0)

    def reset_encoder_cache(self) -> None:
        """Text models have no encoder."""

    def take_draft_token_ids(self) -> None:
        """There is no speculative decoding."""

    def probe_forward(self) -> None:
        """There is no device to probe."""
