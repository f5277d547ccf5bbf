"""The engine on bare tokens, against plain passes of the backbone."""

import copy
import random
from dataclasses import dataclass

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from peft import LoraConfig, get_peft_model
from torch.nn.attention import SDPBackend, sdpa_kernel
from transformers import AutoConfig, AutoModelForCausalLM

from rapcal_hf.backends.architecture import decoder_layers, max_positions
from rapcal_hf.backends.engine import attention, packed
from rapcal_hf.backends.engine.distributions import Distributions
from rapcal_hf.backends.engine.engine import Engine
from rapcal_hf.backends.engine.jobs import Job
from rapcal_hf.backends.engine.states import StateReader, trial_width
from rapcal_hf.backends.engine.store import KeyValueStore
from rapcal_hf.backends.engine.tree import PrefixTree
from rapcal_hf.core.trace import LOG_FLOOR
from rapcal_hf.errors import InputError
from tests.support.tiny import ARCHITECTURES, RECENT_ARCHITECTURES, tiny_backbone

STOPS = [1, 201]
quick = settings(max_examples=25, deadline=None, derandomize=True, database=None)


@dataclass
class UpTo:
    limit: int
    sampler: object = None

    def finish(self, reply, token):
        return reply if len(reply) == self.limit else None


def plain_statistics(logits, tokens):
    log_probs = logits.double().log_softmax(-1)
    own = torch.cat([log_probs[range(len(tokens)), tokens], torch.zeros(1)])
    entropy = torch.special.entr(log_probs.exp()).sum(-1)
    columns = [own, entropy, log_probs.topk(2).values[:, 1], log_probs[:, STOPS].logsumexp(-1)]
    return torch.stack(columns, 1).clamp(min=LOG_FLOOR).numpy()


@torch.no_grad()
def check(backbone, job):
    """Assert that a job holds what one plain pass gives, and return that pass's likeliest tokens."""
    seen, start = [], len(job.prompt) - 1
    with decoder_layers(backbone)[0].register_forward_hook(lambda _, __, out: seen.append(out)):
        output = backbone(torch.tensor([job.prompt + job.reply]), use_cache=False)
    hidden = seen[0][0] if isinstance(seen[0], tuple) else seen[0]
    np.testing.assert_allclose(job.statistics, plain_statistics(output.logits[0, start:], job.reply), atol=5e-4)
    if job.states[0].size:
        np.testing.assert_allclose(np.array(job.states)[:, 0], hidden[0, start:], atol=5e-4)
    return output.logits[0, start:-1].argmax(-1).tolist()


def finish(engine, jobs, batch_size=64):
    assert sorted(id(job) for done in engine.run(jobs, batch_size) for job in done) == sorted(map(id, jobs))
    assert not len(engine)
    return jobs


def branching_prompts(count, seed=0):
    draw, prompts = random.Random(seed), [[7, 8, 9]]
    while len(prompts) < count:
        stem = draw.choice(prompts)
        prompts.append(stem[: draw.randint(1, len(stem))] + draw.choices(range(10, 14), k=draw.randint(0, 20)))
    return prompts


def count_tokens(backbone):
    counts = []
    backbone.get_input_embeddings().register_forward_pre_hook(lambda _, ids: counts.append(ids[0].numel()))
    return counts


@pytest.mark.parametrize("architecture", [*ARCHITECTURES, *RECENT_ARCHITECTURES])
def test_writing_and_reading_together_agree_with_plain_passes(architecture):
    backbone = tiny_backbone(architecture)
    engine = Engine(backbone, STOPS, [1])
    for batch_size in 5, 64:  # The second meets a warm cache.
        prompts = branching_prompts(8)
        written = [Job(prompt, writer=UpTo(index % 6)) for index, prompt in enumerate(prompts)]
        read = [Job(prompt, [10, 11, 12][: index % 4]) for index, prompt in enumerate(prompts[:5])]
        finish(engine, written + read, batch_size)
        assert [len(job.reply) for job in written] == [index % 6 for index in range(8)]
        assert [check(backbone, job) for job in written] == [job.reply for job in written]
        for job in read:
            check(backbone, job)


@pytest.fixture(scope="module")
def windowed():
    return tiny_backbone("gemma3_text")


tokens = st.lists(st.integers(10, 11), max_size=16)


@quick
@given(st.lists(st.tuples(tokens, tokens, st.booleans()), min_size=1, max_size=6), st.sampled_from([1, 8000, None]))
def test_any_tree_of_rows_is_exact_in_a_cache_of_any_size(windowed, rows, cache_bytes):
    engine = Engine(windowed, STOPS, [1], cache_bytes)
    for order in rows, rows[::-1]:
        jobs = [Job([9, *prompt], reply, UpTo(len(reply) + 3) if writes else None) for prompt, reply, writes in order]
        finish(engine, [Job(job.prompt, list(job.reply)) for job in jobs], 4)
    for job in finish(engine, jobs, 4):
        check(windowed, job)


@quick
@given(st.lists(st.tuples(st.integers(0, 2), tokens, st.none() | st.integers(0, 20)), max_size=20), st.integers(1, 20))
def test_the_tree_never_gives_a_slot_two_meanings_and_keeps_its_bound(steps, capacity):
    tree, paths, meaning, most_held = PrefixTree(capacity), [[], [], []], {}, 0
    for row, wanted, shrunk in steps:
        tree.trim(paths[row])
        if shrunk is not None:
            meaning = {slot: meaning[former] for slot, former in enumerate(tree.shrink(shrunk, paths))}
            assert len(tree) <= max(shrunk, tree.held)
            assert all(len(meaning[slot]) == depth for path in paths for depth, slot in enumerate(path, 1))
        for position, token in enumerate(wanted):
            known = tree.find(paths[row], token)
            tree.extend(paths[row], token)
            assert known is None or meaning[known] == wanted[: position + 1]
            meaning[paths[row][-1]] = wanted[: position + 1]
        assert tree.held == len({slot for path in paths for slot in path})
        most_held = max(most_held, tree.held)
    assert len(tree) <= max(capacity, most_held)


@pytest.mark.parametrize("size", [256, 300])
def test_statistics_with_ties_and_impossible_tokens(size):
    logits = 20 + 5 * torch.randn(6, size, generator=torch.Generator().manual_seed(0))
    logits[0, [3, 250]], logits[1, [130, 131]], logits[2, -1], logits[3, 5:] = 60, 60, 60, -torch.inf
    distributions, chosen = Distributions(logits, torch.tensor(STOPS)), [3, 7, size - 1, 9, 0]
    assert distributions.likeliest == logits.argmax(-1).tolist()
    found = distributions.statistics(range(6), [*chosen, None])
    np.testing.assert_allclose(found, plain_statistics(logits, chosen), atol=1e-5)


def test_the_statistics_have_the_gradients_of_their_definitions():
    logits = torch.randn(3, 300, generator=torch.Generator().manual_seed(0), requires_grad=True)
    found = Distributions(logits, torch.tensor(STOPS)).statistics(range(3), [9] * 3)
    own = logits.log_softmax(-1)
    expected = own[:, 9], -(own.exp() * own).sum(-1), own.topk(2).values[:, 1], own[:, STOPS].logsumexp(-1)
    for ours, plain in zip(found.T, expected, strict=True):
        torch.testing.assert_close(*(torch.autograd.grad(y.sum(), logits, retain_graph=True) for y in (ours, plain)))


@pytest.mark.parametrize("architecture", ["llama", "bloom"])
def test_jobs_join_and_leave_a_running_batch(architecture):
    backbone, done = tiny_backbone(architecture), []
    engine = Engine(backbone, STOPS)
    long, dropped, late = (Job([7, n], writer=UpTo(limit), on_done=done.append) for n, limit in enumerate([60, 60, 2]))
    engine.add([long, dropped])
    engine.step()
    engine.add([late], recheck=False)
    engine.cancel([dropped])
    while len(engine):
        engine.step()
    assert done == [late, long]
    assert len(dropped.reply) == 1
    assert [check(backbone, job) for job in done] == [late.reply, long.reply]


@pytest.mark.parametrize("architecture", ["llama", "bloom"])
def test_a_writer_that_fails_ends_only_its_own_job(architecture):
    engine = Engine(tiny_backbone(architecture), STOPS)
    sound = Job([7, 8], writer=UpTo(20))
    running = engine.run([sound])
    next(running)
    with pytest.raises(ZeroDivisionError):
        finish(engine, [Job([7, 9], writer=UpTo(5, lambda *_: 1 / 0))])
    assert [job for done in running for job in done] == [sound]


@pytest.mark.parametrize("whole", [[], [10, 10], [10, 10, 11, 12], [10] * 6])
def test_a_reply_that_ends_as_other_tokens_is_described_as_those(whole):
    class Revising(UpTo):
        def finish(self, reply, token):
            return list(whole) if len(reply) == self.limit else None

    backbone = tiny_backbone()
    (job,) = finish(Engine(backbone, STOPS, [1]), [Job([7, 8], writer=Revising(4, lambda *_: 10))])
    assert job.reply == whole
    check(backbone, job)


def test_a_row_of_several_passes_is_exact():
    backbone = tiny_backbone(max_position_embeddings=2048)
    prompt, counts = random.Random(0).choices(range(10, 300), k=1200), count_tokens(backbone)
    jobs = finish(Engine(backbone, STOPS, [1]), [Job(prompt, writer=UpTo(2)), Job(prompt[:500], prompt[500:700])])
    assert max(counts) <= 512
    for job in jobs:
        check(backbone, job)


def test_a_row_that_outgrows_the_short_rotary_positions_is_still_generates():
    factors = {"short_factor": [1.0] * 4, "long_factor": [4.0] * 4, "original_max_position_embeddings": 16}
    rope = {"rope_type": "longrope", "rope_theta": 10000.0, **factors}
    backbone = tiny_backbone("phi3", rope_parameters=rope, original_max_position_embeddings=16)
    jobs = [Job(list(range(10, 10 + length)), writer=UpTo(6)) for length in (4, 13, 20)]
    for job in finish(Engine(backbone, STOPS), jobs):
        check(backbone, job)
        plain = backbone.generate(torch.tensor([job.prompt]), max_new_tokens=6, do_sample=False, eos_token_id=[0])
        assert job.prompt + job.reply == plain[0].tolist()


def test_drafts_save_passes_and_change_nothing(monkeypatch):
    backbone = tiny_backbone(tie_word_embeddings=True, max_position_embeddings=60)
    counts, found = count_tokens(backbone), []
    for least_bytes in 2**40, 0:
        monkeypatch.setattr(packed, "_DRAFTING_BYTES", least_bytes)
        engine, jobs = Engine(backbone, STOPS, [1]), [Job(prompt, writer=UpTo(35)) for prompt in branching_prompts(2)]
        assert engine.packs
        counts.clear()
        for job in jobs:
            finish(engine, [job])
        found.append((len(counts), sum(counts)))
        assert [check(backbone, job) for job in jobs] == [job.reply for job in jobs]
    (passes, tokens), (drafted_passes, drafted_tokens) = found
    assert drafted_passes < passes, "some drafts were right"
    assert drafted_tokens > tokens, "and some wrong"


def wide_backbone(published_as):
    sizes = {"hidden_size": 256, "intermediate_size": 256, "num_hidden_layers": 2, "initializer_range": 0.05}
    backbone = tiny_backbone(**sizes, mlp_bias=True)
    for layer in backbone.model.layers:
        layer.mlp.up_proj.bias.data += 0.5
    return backbone.to(published_as).float()


def plain_products(call):
    with torch.profiler.profile() as profiler:
        call()
    return sum(event.name() == "aten::linear" for event in profiler.profiler.kineto_results.events())


@pytest.mark.skipif(torch.backends.quantized.engine != "x86", reason="FBGEMM needs an x86 CPU")
def test_only_weights_that_lose_nothing_by_it_are_copied_in_16_bits():
    engines = [Engine(wide_backbone(dtype), STOPS) for dtype in (torch.bfloat16, torch.float32)]
    assert all(engine.packs for engine in engines)
    compact, full = (plain_products(lambda engine=engine: finish(engine, [Job([7, 8])])) for engine in engines)
    # Two passes of two layers.
    assert (compact, full) == (0, 2 * (2 * 7 + 1))


def test_copied_weights_follow_changes_hooks_and_adapters_and_leave_the_model_alone():
    backbone = wide_backbone(torch.bfloat16)
    engine, last, before = Engine(backbone, STOPS), backbone.model.layers[-1].mlp, copy.deepcopy(backbone.state_dict())

    def agrees():
        for job in finish(engine, [Job([7, 8, 9], writer=UpTo(2)), Job([7, 8], [11, 12])]):
            check(backbone, job)

    agrees()
    torch.testing.assert_close(backbone.state_dict(), before, rtol=0, atol=0)
    assert not any("forward" in vars(module) for module in backbone.modules())
    finish(copy.deepcopy(engine), [Job([7, 8])])
    for change in (
        lambda: last.down_proj.weight.data[:, 3].mul_(-8),
        lambda: backbone.lm_head.weight.data[11].mul_(1.3),
        lambda: last.up_proj.bias.data.add_(1),
        lambda: last.gate_proj.register_forward_hook(lambda _, __, output: 2 * output),
        lambda: get_peft_model(backbone, LoraConfig(target_modules=["up_proj"], init_lora_weights=False)),
        lambda: last.up_proj.merge(),
        backbone.double,
    ):
        change()
        agrees()


_SMALL = {"vocab_size": 32, "hidden_size": 16, "num_hidden_layers": 2, "num_attention_heads": 2, "head_dim": 8}
# With how to get from a layer's output to `(rows, tokens, width)`, and that width.
STREAMS = {
    "deepseek_v4": (
        {"moe_intermediate_size": 8, "n_routed_experts": 2, "num_experts_per_tok": 1, "q_lora_rank": 8, "o_groups": 1}
        | {"o_lora_rank": 8, "index_n_heads": 2, "index_head_dim": 8, "partial_rotary_factor": 0.5},
        lambda hidden: hidden.mean(2),
        16,
    ),
    "gemma3n_text": (
        {"intermediate_size": 8, "vocab_size_per_layer_input": 32, "hidden_size_per_layer_input": 4, "laurel_rank": 4}
        | {"num_kv_shared_layers": 0, "activation_sparsity_pattern": [0.0, 0.0]},
        lambda hidden: hidden[0],
        16,
    ),
    "qwen4_text": (
        {"intermediate_size": 8, "hc_lowrank": 4, "layer_types": ["linear_attention"] * 2, "linear_key_head_dim": 4}
        | {"linear_value_head_dim": 4, "linear_num_key_heads": 2, "linear_num_value_heads": 2},
        lambda hidden: hidden,
        64,
    ),
}


@pytest.mark.parametrize("architecture", STREAMS)
@torch.no_grad()
def test_several_residual_streams_give_the_states_of_the_right_tokens(architecture):
    sizes, per_token, width = STREAMS[architecture]
    backbone = AutoModelForCausalLM.from_config(AutoConfig.for_model(architecture, **_SMALL, **sizes)).eval()
    assert trial_width(backbone, [1]) == width
    # As many rows and tokens as streams, so that no shape tells them apart.
    ids, seen = torch.arange(5, 21).view(4, 4), []
    decoder_layers(backbone)[0].register_forward_hook(lambda _, __, output: seen.append(output))
    _, states = StateReader(backbone, [1])(torch.tensor([1, 14]), ids)
    torch.testing.assert_close(states[:, 0], per_token(seen[0])[[0, 3], [1, 2]])


def test_states_that_cannot_be_matched_to_tokens_or_to_each_other_are_refused():
    with pytest.raises(InputError, match="of one width"):
        trial_width(tiny_backbone("opt"), [1, 3])
    backbone = tiny_backbone()
    backbone.model.norm.register_forward_hook(lambda _, __, output: output.transpose(0, 1))
    with pytest.raises(InputError, match="which hidden state belongs to which token"):
        trial_width(backbone, [3])


def test_a_model_that_reads_its_padding_writes_as_it_would_alone():
    sizes = {"vocab_size": 300, "hidden_size": 16, "num_hidden_layers": 2}
    with torch.random.fork_rng():
        torch.manual_seed(0)
        backbone = AutoModelForCausalLM.from_config(AutoConfig.for_model("rwkv", **sizes)).eval()
    jobs = finish(Engine(backbone, STOPS), [Job(prompt, writer=UpTo(5)) for prompt in branching_prompts(6)])
    assert [check(backbone, job) for job in jobs] == [job.reply for job in jobs]


@pytest.mark.parametrize("architecture", ["roberta", "xlm-roberta-xl"])
def test_a_model_that_counts_its_positions_from_the_pad_token_writes_as_it_reads(architecture):
    sizes = {"vocab_size": 300, "hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1}
    sizes |= {"num_attention_heads": 2, "max_position_embeddings": 20, "initializer_range": 0.5, "is_decoder": True}
    with torch.random.fork_rng():
        torch.manual_seed(0)
        backbone = AutoModelForCausalLM.from_config(AutoConfig.for_model(architecture, **sizes, pad_token_id=1)).eval()
    prompts = [[7, 8], [7, 1, 9, 1, 10], [11] * (max_positions(backbone) - 5)]
    jobs = finish(Engine(backbone, STOPS), [Job(prompt, writer=UpTo(5)) for prompt in prompts])
    assert [check(backbone, job) for job in jobs] == [job.reply for job in jobs]
    assert len(jobs[-1]) == 18


def test_a_pass_avoids_cudnn_and_keeps_the_users_choice_of_attention_kernels():
    backbone, seen, flags = tiny_backbone(), set(), torch.backends.cuda
    engine = Engine(backbone, STOPS)
    assert engine.packs
    backbone.model.register_forward_hook(lambda *_: seen.add((flags.flash_sdp_enabled(), flags.cudnn_sdp_enabled())))
    with sdpa_kernel([SDPBackend.MATH, SDPBackend.CUDNN_ATTENTION]):
        finish(engine, [Job([7, 8], [9])])
        assert seen == {(False, False)}
        # The passes of two threads may end in either order.
        tree = attention.TreeAttention(KeyValueStore(1), [attention.Branch([0], [0], [7])], backbone.device)
        first, second = tree.inputs(backbone), tree.inputs(tiny_backbone())
        first.__enter__()
        with second:
            first.__exit__(None, None, None)
        assert flags.cudnn_sdp_enabled()


def test_a_layer_may_take_a_view_of_the_attentions_output():
    sizes = {"intermediate_size": 8, "num_key_value_heads": 2, "num_attention_heads": 4, "num_dense_layers": 2}
    backbone = AutoModelForCausalLM.from_config(AutoConfig.for_model("afmoe", **{**_SMALL, **sizes})).eval()
    engine = Engine(backbone, [1])
    assert engine.packs
    assert [len(job.reply) for job in finish(engine, [Job([7, 8], writer=UpTo(2))])] == [2]


def test_a_job_may_be_cancelled_in_the_middle_of_a_step():
    engine, dropped = Engine(tiny_backbone(), STOPS), Job([7, 9], writer=UpTo(9))
    engine.add([dropped])
    finish(engine, [Job([7, 8], writer=UpTo(3, lambda *_: engine.cancel([dropped]) or 10))])
    assert len(dropped.reply) == 1


_LATENT = {"q_lora_rank": 8, "kv_lora_rank": 8, "qk_rope_head_dim": 8, "qk_nope_head_dim": 8, "v_head_dim": 8}
_INDEXED = {**_LATENT, "index_n_heads": 2, "index_head_dim": 16, "index_topk": 8, "first_k_dense_replace": 2}
_PLAIN_ROPE = {"rope_type": "default", "rope_theta": 10000.0}
_LONG_ROPE = {"rope_type": "longrope", "short_factor": [1.0] * 4, "long_factor": [4.0] * 4}
_LLAMA4 = {"intermediate_size_mlp": 8, "num_local_experts": 2, "floor_scale": 12, "attn_scale": 2.0}
LENGTH_DEPENDENT = {
    "an indexer": ("deepseek_v32", _INDEXED),
    "a shared indexer": ("glm_moe_dsa", {**_INDEXED, "indexer_types": ["full", "shared"]}),
    "scaled queries": ("llama4_text", {**_LLAMA4, "no_rope_layers": [0, 0]}),
    "scaled queries and chunks": ("llama4_text", {**_LLAMA4, "no_rope_layers": [1, 0], "attention_chunk_size": 6}),
    "LongRoPE in one kind of layer": (
        "gemma3_text",
        {
            "layer_types": ["sliding_attention", "full_attention"],
            "rope_parameters": {
                "sliding_attention": _PLAIN_ROPE,
                "full_attention": {**_PLAIN_ROPE, **_LONG_ROPE, "original_max_position_embeddings": 12},
            },
        },
    ),
}


@pytest.mark.parametrize("kind", LENGTH_DEPENDENT)
def test_attention_that_depends_on_the_length_is_the_models_own_in_any_batch(kind):
    architecture, sizes = LENGTH_DEPENDENT[kind]
    sizes = {**_SMALL, **sizes, "vocab_size": 300, "intermediate_size": 8, "num_key_value_heads": 2}
    with torch.random.fork_rng():
        torch.manual_seed(0)
        config = AutoConfig.for_model(architecture, **sizes, initializer_range=0.4, max_position_embeddings=64)
        backbone = AutoModelForCausalLM.from_config(config).eval()
    prompts = [random.Random(length).choices(range(10, 300), k=length) for length in (2, 5, 7, 11, 21, 34)]
    engine = Engine(backbone, STOPS, [1])
    together, alone = (finish(engine, [Job(prompt, writer=UpTo(5)) for prompt in prompts], size) for size in (64, 1))
    assert [job.reply for job in together] == [job.reply for job in alone]
    for job in together:
        check(backbone, job)
    trained_on = engine.read_batch(prompts, [job.reply for job in together]).log_likelihood
    assert trained_on.tolist() == pytest.approx([sum(row[0] for row in job.statistics) for job in together], abs=1e-3)


def test_rows_are_written_together_up_to_the_length_at_which_they_must_part():
    rope = {**_PLAIN_ROPE, **_LONG_ROPE, "original_max_position_embeddings": 16}
    backbone = tiny_backbone("phi3", rope_parameters=rope, original_max_position_embeddings=16)
    engine, counts = Engine(backbone, STOPS), count_tokens(backbone)
    engine.packs = False
    finish(engine, [Job([7, token], writer=UpTo(3)) for token in range(10, 18)])
    assert counts == [16, 8, 8, 8, 40]
