"""What `answer` and `score` cost in time and memory, and whether their confidences depend on how they are called."""

from contextlib import ExitStack
from functools import partial
from itertools import cycle, islice
from typing import Any

import numpy as np

from rapcal_hf import Answer, CalibratedCausalLM, paper_lora_config
from rapcal_hf.backends import Decoding
from rapcal_hf.backends.backend import write_in_order
from rapcal_hf.baselines.rapcal import sharing_weights
from rapcal_hf.benchmark.results import Record
from rapcal_hf.data import Row, Table
from rapcal_hf.modeling.adapters import merge_if_exact
from studies.speed import hardware, peers, plain
from studies.speed.timing import Contender, agreement, alternate, measurement, ready, times
from studies.speed.workload import Workload, from_cold, job_for


def long_row(workload: Workload) -> list[Record]:
    """The tensors that answering one long row holds at once, with all that it leaves in the cache."""
    model, longest = workload.model(), workload.settings.long_row_tokens
    filler = model.tokenizer.encode(" ".join(row["question"] for row in workload.rows[:50]), add_special_tokens=False)
    around, peaks = len(job_for(model, [{"question": "Why?", "context": "."}]).prompts[0]), []
    for tokens in longest // 10, longest:
        context = model.tokenizer.decode(list(islice(cycle(filler), max(1, tokens - around))))
        rows = [{"question": "Why?", "context": context}]
        model.backend.clear_cache()
        peaks.append((len(job_for(model, rows).prompts[0]), hardware.peak_bytes(partial(model.answer, rows)) / 1e6))
    (fewer, less), (tokens, more) = peaks
    return [
        measurement(f"extra memory of a row of {tokens:,} tokens against {fewer:,}", more / less, "times"),
        *(measurement(f"extra memory of a row of {tokens:,} tokens", peak, "MB") for tokens, peak in peaks),
    ]


def invariance(workload: Workload) -> list[Record]:
    """The same rows, with and without passages, answered in ways that must not matter."""
    model, rows = workload.model(), workload.questions(6) + workload.on_passages(10)

    def answer(asked: list[Row], *, cold: bool = True, batch_size: int = 64) -> list[Answer]:
        if cold:
            model.backend.clear_cache()
        return model.answer(asked, batch_size=batch_size)

    expected = answer(rows)
    ways = {
        "a full cache": answer(rows, cold=False),
        "reverse order": answer(rows[::-1])[::-1],
        "batches of 3": answer(rows, batch_size=3),
        "a call for each row": [answer([row], cold=index == 0)[0] for index, row in enumerate(rows)],
    }
    pairs = [pair for found in ways.values() for pair in zip(found, expected, strict=True)]
    texts = zip(*((found.text, first.text) for found, first in pairs), strict=True)
    records = [agreement(f"replies unchanged by {', '.join(ways)}", *texts)]
    # A head that learned from arbitrary labels may be nearly constant, which a likelihood is not.
    for name in "confidence", "likelihood":
        change = max(abs(getattr(found, name) - getattr(first, name)) for found, first in pairs)
        records.append(measurement(f"largest change of a {name} among those", change))
    return records


def shared_prefix(workload: Workload) -> list[Record]:
    """On five-shot prompts: `answer` against LM-Polygraph, `score` against a forward pass, and what a LoRA costs."""
    settings, model, headless = workload.settings, workload.model(), workload.without_head()
    rows, loras = workload.questions(settings.rows), _with_loras(headless)
    job, answers = job_for(model, rows), model.answer(rows)
    texts = [answer.text for answer in answers]
    models = {
        "answer": model,
        "answer without a head": headless,
        **{f"answer with {name}": loras[name] for name in loras},
    }
    contenders: dict[str, Contender[Any]] = {
        "generate": ready(peers.generate, model.backbone, job),
        **{name: from_cold(own, own.answer, rows) for name, own in models.items()},
        "rate": ready(hardware.matrix_rate, model.backbone),
        "score": from_cold(model, model.score, rows, texts),
        "forward": ready(plain.forward, model, rows, texts),
    }
    with ExitStack() as stack:
        if settings.polygraph_python is not None:
            worker = peers.polygraph(settings, model.backbone, job, list(map(model.render_prompt, rows)))
            contenders["LM-Polygraph"] = ready(stack.enter_context(worker))
        seconds, results = alternate(contenders, settings.rounds)
    del seconds["rate"]
    one = {
        "generate": ready(peers.generate, model.backbone, job_for(model, rows[:1])),
        "answer": from_cold(model, model.answer, rows[:1]),
    }
    expected, _ = plain.confidence_and_nll(model, rows[: plain.BATCH_SIZE], texts[: plain.BATCH_SIZE])
    change = max(abs(own - answer.confidence) for own, answer in zip(expected.tolist(), answers, strict=False))
    generated = [job.text_of(reply, model.tokenizer) for reply in results["generate"][0]]
    ours, without = seconds["answer"], seconds["answer without a head"]
    others = [name for name in ("generate", "LM-Polygraph") if name in seconds]
    return [
        *(measurement(f"answer against {name}", seconds[name] / ours, "times") for name in others),
        *hardware.share_of_bound("answer", model, rows, texts, ours, results["rate"]),
        measurement("score against a forward pass", seconds["forward"] / seconds["score"], "times"),
        agreement("answers that are generate's", texts, generated),
        measurement("largest change of a confidence", change),
        *(
            measurement(f"the cost of {name}", 100 * (seconds[f"answer with {name}"] / without - 1), "%")
            for name in loras
        ),
        *times(seconds, f"{len(rows)} rows"),
        *times(alternate(one, settings.rounds)[0], "one question"),
        *hardware.time_shares("answer", model, rows),
    ]


def head_cost(workload: Workload) -> list[Record]:
    """Many short turns on the same few rows, since a machine drifts by more than that cost within a long one."""
    models, rows = {"with": workload.model(), "without": workload.without_head()}, workload.questions(8)
    contenders = {name: from_cold(model, model.answer, rows) for name, model in models.items()}
    seconds, _ = alternate(contenders, 10 * workload.settings.rounds)
    by_round = (seconds["with"] / seconds["without"]).reshape(-1, 10)
    # The one step in which the two models differ, timed apart from the backbone's noise.
    scorer = models["with"].scorer
    traces = write_in_order(scorer.backend, Table(rows), scorer.task, Decoding())
    judge = ready(lambda: scorer.answers(rows, scorer.replies_of(Table(rows), traces)))
    alone, _ = alternate({"head": judge}, workload.settings.rounds)
    return [
        measurement("the head's cost", 100 * (np.median(by_round, axis=1) - 1), "%"),
        measurement("the features and the head alone", 100 * alone["head"] / np.median(seconds["without"]), "%"),
    ]


def longer_call(workload: Workload) -> list[Record]:
    """The bound on four times the rows, where the last few passes of a call weigh less."""
    model, rows = workload.model(), workload.questions(4 * workload.settings.rows)
    contenders: dict[str, Contender[Any]] = {
        "answer": from_cold(model, model.answer, rows),
        "rate": ready(hardware.matrix_rate, model.backbone),
    }
    seconds, results = alternate(contenders, workload.settings.rounds)
    texts, of = [answer.text for answer in results["answer"][0]], f"{len(rows)} rows"
    share = hardware.share_of_bound(f"answer, {of}", model, rows, texts, seconds["answer"], results["rate"])
    return [*share, *times({"answer": seconds["answer"]}, of)]


def _with_loras(model: CalibratedCausalLM) -> dict[str, CalibratedCausalLM]:
    """A new LoRA is zero, so the answers stay the same, and so do the shared weights when it is merged."""
    apart, merged = sharing_weights(model), sharing_weights(model)
    for copy in apart, merged:
        copy.new_head(peft_config=paper_lora_config())
    return {"a LoRA": apart} | ({"a merged LoRA": merged} if merge_if_exact(merged.backbone) else {})
