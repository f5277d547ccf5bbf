"""Check the engine on a GPU, on random weights in the shape of Llama 3.1 8B. It downloads nothing.

    make gpu-check
    python -m scripts.gpu_check --small   # a small shape, on the CPU

The exit status is 1 if a check fails, and 2 if there is no GPU.
"""

import argparse
import gc
import random
import sys
import tempfile
import time
import traceback
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np
import torch
from transformers import AutoModelForCausalLM, ByT5Tokenizer, LlamaConfig, PreTrainedModel

from rapcal_hf import CalibratedCausalLM, EMCalibrationConfig, EMCalibrationTrainer, PromptConfig
from rapcal_hf.backends.architecture import Backbone
from rapcal_hf.backends.backend import Decoding
from rapcal_hf.backends.engine.distributions import Sampler, sample
from rapcal_hf.backends.engine.engine import Engine
from rapcal_hf.backends.engine.jobs import Job
from rapcal_hf.training.config import paper_lora_config
from studies.speed import peers

# In bfloat16, by how much a reply's log-probabilities may differ from the reference's, as a mean over its tokens.
TOLERANCE = 0.15
STOP_IDS = [1]


@dataclass(frozen=True)
class Shape:
    """The sizes of the model and of the work. A prompt is a shared prefix and up to as many tokens of its own."""

    layers: int
    width: int
    mlp_width: int
    heads: int
    key_heads: int
    vocabulary: int
    rows: int
    prefix: int
    reply: int


LARGE = Shape(32, 4096, 14336, 32, 8, 128_256, rows=64, prefix=192, reply=32)
SMALL = Shape(2, 64, 128, 4, 2, 512, rows=6, prefix=24, reply=6)


@dataclass
class FixedLength:
    """A `Writer` that ignores stop tokens."""

    length: int
    sampler: Sampler | None

    def finish(self, reply: list[int], token: int) -> list[int] | None:
        return reply if len(reply) == self.length else None


@torch.no_grad()
def random_backbone(shape: Shape, device: torch.device) -> PreTrainedModel:
    """Weights that act like trained ones: distributions are peaked and follow the context, but not the rounding."""
    config = LlamaConfig(
        num_hidden_layers=shape.layers,
        hidden_size=shape.width,
        intermediate_size=shape.mlp_width,
        num_attention_heads=shape.heads,
        num_key_value_heads=shape.key_heads,
        vocab_size=shape.vocabulary,
        max_position_embeddings=8192,
        rope_parameters={"rope_type": "default", "rope_theta": 500_000.0},
        eos_token_id=STOP_IDS[0],
    )
    with device:
        backbone = AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16)
    gains = {"q_proj": 2.0, "o_proj": 2 * shape.layers**-0.5, "down_proj": shape.layers**-0.5, "lm_head": 3.0}
    generator = torch.Generator(device).manual_seed(0)
    for name, module in backbone.named_modules():
        if isinstance(module, torch.nn.Linear):
            gain = gains.get(name.rpartition(".")[2], 1.0)
            module.weight.normal_(std=gain * module.in_features**-0.5, generator=generator)
    backbone.get_input_embeddings().weight.normal_(generator=generator)
    return backbone.eval()


@torch.no_grad()
def own_log_probs(backbone: Backbone, prompt: list[int], reply: list[int]) -> np.ndarray:
    """`(reply, 2)`: the log-probabilities of each token and of the likeliest, by the model's own forward pass."""
    ids = torch.tensor([prompt + reply], device=backbone.device)
    logits = backbone(ids, use_cache=False, logits_to_keep=len(reply) + 1).logits[0, :-1]
    log_probs = logits.float().log_softmax(-1)
    return torch.cat([log_probs.gather(1, ids[0, len(prompt) :, None]), log_probs.amax(-1, True)], 1).cpu().numpy()


def log_probs_of(job: Job) -> np.ndarray:
    return np.array(job.statistics)[:-1, 0]


def within_tolerance(differences: Sequence[np.ndarray]) -> str:
    worst = np.max([np.abs(own).mean() for own in differences])
    require(worst <= TOLERANCE, f"a reply is off by {worst:.3f} a token")
    return f"the worst reply is off by {worst:.3f} a token"


def require(holds: object, fault: str) -> None:
    if not holds:
        raise AssertionError(fault)


class Checks:
    """Each check returns what it found, or raises."""

    def __init__(self, shape: Shape, device: torch.device) -> None:
        self.shape, self.device, self.backbone = shape, device, random_backbone(shape, device)
        draw = random.Random(0)
        tokens = partial(draw.choices, range(2, shape.vocabulary))
        self.prefix = tokens(k=shape.prefix)
        self.prompts = [self.prefix + tokens(k=draw.randint(2, shape.prefix)) for _ in range(shape.rows)]

    def all(self) -> dict[str, Callable[[], str]]:
        return {
            "the prompt matters": self.sensitivity,
            "packed path against the model's own": lambda: self.agreement(self.written),
            "padded path against the model's own": lambda: self.agreement(self.write(self.engine(packs=False))),
            "batched against alone": self.batching,
            "samples against the CPU's": self.sampling,
            "out of memory, packed": partial(self.recovery, packs=True),
            "out of memory, padded": partial(self.recovery, packs=False),
            "a LoRA step": self.training,
        }

    def engine(self, *, packs: bool = True) -> Engine:
        engine = Engine(self.backbone, STOP_IDS, [self.shape.layers // 2, self.shape.layers])
        require(engine.packs, "the model failed the trial for the packed path")
        engine.packs = packs
        return engine

    def write(self, engine: Engine, *, greedy: bool = False) -> list[Job]:
        """A reply to each prompt. Those in odd places are sampled."""
        jobs, decoding = [], Decoding(temperature=1.0, top_p=0.9)
        for row, prompt in enumerate(self.prompts):
            sampler = Sampler(decoding, str(row)) if row % 2 and not greedy else None
            jobs.append(Job(prompt, writer=FixedLength(self.shape.reply, sampler)))
        list(engine.run(jobs, self.shape.rows))
        return jobs

    @cached_property
    def written(self) -> list[Job]:
        return self.write(self.engine())

    def sensitivity(self) -> str:
        """Agreement would prove nothing on a model that ignores what it has read."""
        job = self.written[0]
        other = job.prompt[: -self.shape.prefix // 2][::-1] + job.prompt[-self.shape.prefix // 2 :]
        moved = np.abs(own_log_probs(self.backbone, other, job.reply)[:, 0] - log_probs_of(job)).mean()
        require(moved > 3 * TOLERANCE, f"a reordered prompt moves a reply by only {moved:.3f} a token")
        return f"a reordered prompt moves a reply by {moved:.3f} a token"

    def agreement(self, jobs: Sequence[Job]) -> str:
        require(all(len(job.reply) == self.shape.reply for job in jobs), "a reply has the wrong length")
        require(all(np.isfinite(job.states).all() for job in jobs), "a state is not finite")
        own = [own_log_probs(self.backbone, job.prompt, job.reply) for job in jobs]
        # Rounding may turn a near tie, so a greedy token need only be about as likely as the best.
        regrets = [both[:, 1] - both[:, 0] for both in own[::2]]
        errors = [log_probs_of(job) - both[:, 0] for job, both in zip(jobs, own, strict=True)]
        return within_tolerance(regrets + errors)

    def batching(self) -> str:
        engine, differences = self.engine(), []
        for job in self.written:
            engine.clear_cache()
            list(engine.run([alone := Job(job.prompt, job.reply)]))
            differences.append(log_probs_of(alone) - log_probs_of(job))
        return within_tolerance(differences)

    def sampling(self) -> str:
        size, generator = self.shape.vocabulary, torch.Generator().manual_seed(0)
        logits, allowed = (3 * torch.randn(8, size, generator=generator)).bfloat16(), torch.arange(size) % 3 > 0
        draws = [
            Sampler(Decoding(temperature=temperature, top_p=top_p), str(row), mask).draw(row, size, [])
            for temperature, top_p in ((0.0, 1.0), (1.0, 1.0), (0.7, 0.9))
            for mask in (None, lambda _: allowed)
            for row in range(len(logits))
        ]
        require(sample(logits.to(self.device), draws) == sample(logits, draws), "other tokens were drawn")
        return f"the same {len(draws)} tokens"

    def recovery(self, *, packs: bool) -> str:
        engine = self.engine(packs=packs)
        with self.little_memory() as failures:
            jobs = self.write(engine)
            require(count := failures(), "memory never ran out")
        return f"failed allocations: {count}; {self.agreement(jobs)}"

    @contextmanager
    def little_memory(self) -> Iterator[Callable[[], int]]:
        """Leave too little for the batch, and yield a count of the allocations that fail."""
        shape = self.shape
        if self.device.type == "cpu":  # It has no limit that is safe to hit, so large passes are made to fail.
            failed = []

            def limit(_: object, given: tuple[torch.Tensor, ...]) -> None:
                if given[0].shape[:2].numel() > 3 * shape.prefix:
                    failed.append(True)
                    raise torch.OutOfMemoryError

            with self.backbone.model.layers[-1].register_forward_pre_hook(limit):
                yield failed.__len__
            return
        # A quarter of the keys and values of the longest rows, besides their shared prefix.
        slot_bytes = 2 * shape.layers * shape.key_heads * (shape.width // shape.heads) * 2
        room = shape.rows * (shape.prefix + shape.reply) * slot_bytes // 4
        self.free_memory()
        total, before = torch.cuda.mem_get_info(self.device)[1], torch.cuda.memory_stats(self.device)["num_ooms"]
        torch.cuda.set_per_process_memory_fraction((torch.cuda.memory_reserved(self.device) + room) / total)
        try:
            yield lambda: torch.cuda.memory_stats(self.device)["num_ooms"] - before
        finally:
            torch.cuda.set_per_process_memory_fraction(1.0)

    def training(self) -> str:
        model = CalibratedCausalLM(self.backbone, ByT5Tokenizer(), PromptConfig("Add.", examples=()))
        rows = [{"question": f"{n} + {n}?", "prediction": str(2 * n + n % 2), "correct": n % 2 == 0} for n in range(8)]
        with tempfile.TemporaryDirectory() as folder:
            steps = {"max_steps": 1, "warmup_steps": 0, "learning_rate": 1e-4, "solve_head": False}
            quiet = {"save_strategy": "no", "disable_tqdm": True, "report_to": "none"}
            args = EMCalibrationConfig(folder, use_cpu=self.device.type == "cpu", **steps, **quiet)
            trainer = EMCalibrationTrainer(model, args, train_dataset=rows, peft_config=paper_lora_config())
            loss = trainer.train().training_loss
        # A LoRA's B starts at zero.
        learned = [weight for name, weight in trainer.model.named_parameters() if "lora_B" in name]
        require(np.isfinite(loss) and all(weight.isfinite().all() for weight in learned), "it is not finite")
        require(learned and all(weight.any() for weight in learned), "some of the LoRA got no gradient")
        jobs = [Job(job.prompt, job.reply) for job in self.written]
        list(trainer.model.engine.run(jobs))
        own = [own_log_probs(trainer.model.backbone, job.prompt, job.reply)[:, 0] for job in jobs]
        found = within_tolerance([log_probs_of(job) - expected for job, expected in zip(jobs, own, strict=True)])
        return f"all {len(learned)} adapters learned; with them, {found}"

    def speeds(self) -> Iterator[str]:
        """Greedy replies to all prompts, from a cache that holds their prefix. Only ours come with statistics."""

        @contextmanager
        def ours(packs: bool) -> Iterator[Callable[[], peers.Tokens]]:
            engine = self.engine(packs=packs)
            list(engine.run([Job(self.prefix)]))
            yield lambda: [job.reply for job in self.write(engine, greedy=True)]

        rows = self.shape.rows
        work = peers.Job(self.prompts, self.prefix, STOP_IDS, False, self.shape.reply, 1, rows, rows)
        writers = {"packed path": partial(ours, True), "padded path": partial(ours, False)}
        for name, writer in (writers | {"generate_batch": partial(peers.generate_batch, self.backbone, work)}).items():
            self.free_memory()
            try:
                with writer() as write:
                    start = time.perf_counter()
                    rate = sum(map(len, write())) / (time.perf_counter() - start)
                del write
            except Exception as error:
                yield f"{name:16}not measured: {error!r}"
                continue
            peak = torch.cuda.max_memory_allocated(self.device) / 1e9 if self.device.type == "cuda" else None
            yield f"{name:16}{rate:8,.0f} tokens/s" + (f"{peak:8.1f} GB at the peak, with the weights" if peak else "")

    def free_memory(self) -> None:
        if self.device.type == "cuda":
            gc.collect()
            torch.cuda.empty_cache()
            torch.cuda.reset_peak_memory_stats(self.device)


def main(argv: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--small", action="store_true", help="a small shape, on the CPU")
    small = parser.parse_args(argv).small
    if not (small or torch.cuda.is_available()):
        print(f"Nothing was checked: torch {torch.__version__} finds no CUDA or ROCm GPU. To use an environment")
        print("with another build of torch, run: make gpu-check GPU_PYTHON=path/to/python")
        return 2
    device, start, failed = torch.device("cpu" if small else "cuda:0"), time.perf_counter(), 0
    checks = Checks(SMALL if small else LARGE, device)
    where = "the CPU" if small else torch.cuda.get_device_name(device)
    print(f"{checks.backbone.num_parameters():,} weights in bfloat16 on {where}, torch {torch.__version__}.")
    print(f"Log-probabilities may be off by {TOLERANCE} a token.")
    for name, check in checks.all().items():
        checks.free_memory()
        try:
            print(f"ok      {name}: {check()}", flush=True)
        except Exception as error:
            traceback.print_exc()
            print(f"FAILED  {name}: {error}", flush=True)
            failed += 1
    print(*checks.speeds(), sep="\n")
    print(f"{failed} of {len(checks.all())} checks failed, in {time.perf_counter() - start:.0f} s.")
    return 1 if failed else 0


if __name__ == "__main__":
    sys.exit(main())
