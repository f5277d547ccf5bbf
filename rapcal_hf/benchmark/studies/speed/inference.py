"""`answer` and `score` against plain transformers and LM-Polygraph."""

import json
import random
import subprocess
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from rapcal_hf.backends.architecture import input_device, lies_on_cpu
from rapcal_hf.baselines.rapcal import sharing_weights
from rapcal_hf.benchmark.studies._common import Record
from rapcal_hf.benchmark.studies.speed import hardware, plain
from rapcal_hf.benchmark.studies.speed.timing import alternate, figure, times
from rapcal_hf.benchmark.studies.speed.workload import Workload, warmed
from rapcal_hf.errors import RapcalError
from rapcal_hf.modeling.adapters import merge_if_exact
from rapcal_hf.modeling.answers import Assessment, as_rows
from rapcal_hf.modeling.model import CalibratedCausalLM
from rapcal_hf.training.presets import paper_lora_config


def shared_prefix(workload: Workload) -> list[Record]:
    """Every prompt opens with the same instruction and examples."""
    settings, questions, bare = workload.settings, workload.questions, workload.model()
    model = workload.with_head(workload.model())
    prompts, answers = [model.render_prompt(question) for question in questions], model.answer(questions)
    texts, loras = [answer.text for answer in answers], _with_loras(bare)
    contenders: dict[str, Callable[[], Any]] = {
        "generate": partial(plain.generate, model, prompts),
        "answer": partial(model.answer, questions),
        "answer without a head": partial(bare.answer, questions),
        **{f"answer with {name}": partial(own.answer, questions) for name, own in loras.items()},
        "rate": partial(hardware.matrix_rate, model.backbone),
        "score": partial(model.score, questions, texts),
        "forward": partial(plain.forward, model, [f"{p} {text}" for p, text in zip(prompts, texts, strict=True)]),
    }
    with ExitStack() as stack:
        if settings.polygraph_python is not None:
            contenders = {"LM-Polygraph": stack.enter_context(_polygraph(workload, prompts)), **contenders}
        seconds, results = alternate(contenders, settings.rounds)
    del seconds["rate"]
    ours, rates = seconds["answer"], np.array(results["rate"])
    bound = hardware.needed_operations(model, questions, texts) / rates.max()

    def cost(name: str) -> Any:
        return 100 * (seconds[name] / seconds["answer without a head"] - 1)

    rivals = [name for name in ("generate", "LM-Polygraph") if name in seconds]
    return [
        *(figure(f"answer against {name}", seconds[name] / ours, "times", ("at least", 5)) for name in rivals),
        figure("answer's share of the matrix-multiply bound", 100 * bound / ours, "%", ("at least", 60)),
        figure("score against a forward pass", seconds["forward"] / seconds["score"], "times", ("at least", 4)),
        _same_answers("answers that are generate's", texts, results["generate"][0]),
        figure("largest change of a confidence", _largest_change(model, questions, answers), goal=("at most", 1e-4)),
        *(figure(f"the cost of {name}", cost(f"answer with {name}"), "%") for name in loras),
        *times(seconds, f"{len(questions)} rows"),
        *_one_question(model, questions[0], prompts[0], settings.rounds),
        figure("matrix-multiply rate", rates / 1e9, "GFLOPS"),
        *_profile("answer", partial(model.answer, questions), model),
    ]


def head_cost(workload: Workload) -> list[Record]:
    """Many short turns on the same few rows, since a machine drifts by more than the goal within a long one."""
    models, questions = {"with": workload.with_head(workload.model()), "without": workload.model()}, workload.questions
    contenders = {name: partial(model.answer, questions[:8]) for name, model in models.items()}
    seconds, _ = alternate(contenders, 10 * workload.settings.rounds)
    by_round = (seconds["with"] / seconds["without"]).reshape(-1, 10)
    # The one step in which the two models differ, timed apart from the backbone's noise.
    model, (rows, _) = models["with"], as_rows(questions[:8])
    made = model.engine.answer(rows)
    assess = partial(Assessment.of, model.head, rows, made.texts, made.readings, made.truncated)
    alone, _ = alternate({"head": assess}, workload.settings.rounds)
    return [
        figure("the head's cost", 100 * (np.median(by_round, axis=1) - 1), "%", ("at most", 3)),
        figure("the features and the head alone", 100 * alone["head"] / np.median(seconds["without"]), "%"),
    ]


def longer_call(workload: Workload) -> list[Record]:
    """The bound on four times the rows, where the last few passes of a call weigh less."""
    model = workload.with_head(workload.model())
    questions = [row["question"] for row in workload.rows[: 4 * workload.settings.rows]]
    contenders = {"answer": partial(model.answer, questions), "rate": partial(hardware.matrix_rate, model.backbone)}
    seconds, results = alternate(contenders, workload.settings.rounds)
    texts = [answer.text for answer in results["answer"][0]]
    bound = hardware.needed_operations(model, questions, texts) / max(results["rate"])
    share = figure(f"answer's share of the bound, {len(questions)} rows", 100 * bound / seconds["answer"], "%")
    return [share, *times({"answer": seconds["answer"]}, f"{len(questions)} rows")]


def no_prefix(workload: Workload) -> list[Record]:
    """Prompts that share nothing: bare questions, and questions with five examples of their own."""
    draw, rows = random.Random(0), workload.settings.rows
    shots = [f"{row['question']}\nAnswer: {row['answers'][0]}" for row in workload.rows]
    # Long prompts take longer, so fewer of them fill the same time.
    asked = {
        "no examples": workload.questions[: rows // 2],
        "each row's own examples": [
            "\n\n".join([*draw.sample(shots, 5), question]) for question in workload.questions[: rows // 4]
        ],
    }
    bare: dict[str, Any] = {"instruction": "", "examples": (), "template": "{question}\nAnswer:"}
    model = workload.with_head(workload.model(replace(workload.loaded.prompt, **bare, use_chat_template=False)))
    records = []
    for name, questions in asked.items():
        prompts = [model.render_prompt(question) for question in questions]
        contenders = {"generate": partial(plain.generate, model, prompts), "answer": partial(model.answer, questions)}
        seconds, results = alternate(contenders, workload.settings.rounds)
        gain, texts = seconds["generate"] / seconds["answer"], [answer.text for answer in results["answer"][0]]
        records += [
            figure(f"answer against generate, {name}", gain, "times", ("at least", 1.5)),
            _same_answers(f"answers that are generate's, {name}", texts, results["generate"][0]),
            *times(seconds, f"{len(questions)} rows, {name}"),
            *_profile(f"answer, {name}", contenders["answer"], model),
        ]
    return records


def _with_loras(model: CalibratedCausalLM) -> dict[str, CalibratedCausalLM]:
    """A new LoRA is zero, so the answers stay the same, and so do the shared weights when it is merged."""
    apart, merged = sharing_weights(model), sharing_weights(model)
    for copy in apart, merged:
        copy.new_head(peft_config=paper_lora_config())
    return {"a LoRA": warmed(apart)} | ({"a merged LoRA": warmed(merged)} if merge_if_exact(merged.backbone) else {})


def _same_answers(what: str, ours: Sequence[str], theirs: Sequence[str]) -> Record:
    same = [first == second for first, second in zip(ours, theirs, strict=True)]
    return figure(what, 100 * np.mean(same), "%", ("at least", 100))


def _largest_change(model: CalibratedCausalLM, questions: Sequence[str], answers: Sequence[Any]) -> float:
    """Between `answer` and a plain pass, in one batch."""
    first = answers[: plain.BATCH_SIZE]
    batch = plain.encode(model, questions[: len(first)], [answer.text for answer in first])
    expected, _ = plain.confidence_and_nll(model, batch)
    return float(np.abs(np.array(expected.tolist()) - [answer.confidence for answer in first]).max())


def _one_question(model: CalibratedCausalLM, question: str, prompt: str, rounds: int) -> list[Record]:
    contenders = {"generate": partial(plain.generate, model, [prompt]), "answer": partial(model.answer, question)}
    return times(alternate(contenders, rounds)[0], "one question")


def _profile(name: str, call: Callable[[], Any], model: CalibratedCausalLM) -> list[Record]:
    shares = hardware.time_shares(call) if lies_on_cpu(model.backbone) else {}
    return [figure(f"time of {name}: {kind}", 100 * share, "%") for kind, share in shares.items()]


@contextmanager
def _polygraph(workload: Workload, prompts: Sequence[str]) -> Iterator[Callable[[], Any]]:
    """Start the worker, wait until it has loaded the model, and yield a function that has it score the prompts."""
    settings, model = workload.settings, workload.loaded
    job = {
        "model": settings.model,
        "dtype": str(model.backbone.dtype).removeprefix("torch."),
        "device": str(input_device(model.backbone)),
        "threads": settings.threads,
        "stop_ids": model.engine.stop_ids.tolist(),
        "max_new_tokens": model.prompt.max_new_tokens,
        "batch_size": plain.BATCH_SIZE,
        "prompts": prompts,
    }
    # Isolated, so that the modules beside the worker cannot shadow those of its environment.
    command = [str(settings.polygraph_python), "-I", str(Path(__file__).with_name("polygraph_worker.py"))]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as worker:

        def ask(line: str = "") -> Any:
            assert worker.stdout is not None
            print(line, file=worker.stdin, flush=True)
            if not (reply := worker.stdout.readline()):
                raise RapcalError(f"LM-Polygraph stopped under {settings.polygraph_python}. Its error is above.")
            return json.loads(reply)

        ask(json.dumps(job))
        try:
            yield ask
        finally:
            worker.terminate()
