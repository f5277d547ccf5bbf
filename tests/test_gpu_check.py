"""`make gpu-check` passes in its small shape, and each of its checks fails on the fault that it looks for."""

from contextlib import nullcontext

import pytest
import torch

from rapcal_hf.backends.engine import engine, padded
from rapcal_hf.backends.engine.store import KeyValueStore
from scripts import gpu_check


def test_the_small_shape_passes(capsys):
    assert gpu_check.main(["--small"]) == 0
    printed = capsys.readouterr().out
    assert (printed.count("\nok "), printed.count("tokens/s")) == (8, 3)


def test_the_status_tells_a_failed_check_from_a_missing_gpu(monkeypatch, capsys):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    assert gpu_check.main([]) == 2
    assert "Nothing was checked" in capsys.readouterr().out
    monkeypatch.setattr(gpu_check.Checks, "all", lambda _: {"a check": lambda: gpu_check.require(False, "a fault")})
    monkeypatch.setattr(gpu_check.Checks, "speeds", lambda _: ())
    assert gpu_check.main(["--small"]) == 1
    assert "FAILED  a check: a fault" in capsys.readouterr().out


def ignore_the_context(patch, checks):
    for layer in checks.backbone.model.layers:
        layer.self_attn.o_proj.weight.data.zero_()


def lose_cached_values(patch, checks):
    write = KeyValueStore.write

    def forget(store, layer, slots, *pair):
        if layer < len(store.layers):
            store.layers[layer][1].zero_()
        return write(store, layer, slots, *pair)

    patch.setattr(KeyValueStore, "write", forget)


def pad_on_the_wrong_side(patch, checks):
    pad = padded._padded
    patch.setattr(engine, "_packing_is_exact", lambda _: True)
    patch.setattr(padded, "_padded", lambda jobs, _: pad(jobs, "left"))


def draw_otherwise(patch, checks):
    tokens = iter([[3], [4]])
    patch.setattr(gpu_check, "sample", lambda *_: next(tokens))


def never_run_out(patch, checks):
    patch.setattr(checks, "little_memory", lambda: nullcontext(lambda: 0))


def cut_the_gradient(patch, checks):
    checks.backbone.model.layers[0].register_forward_hook(lambda _, __, output: output.detach())


@pytest.mark.parametrize(
    ("name", "fault", "message"),
    [
        ("the prompt matters", ignore_the_context, "by only"),
        ("packed path against the model's own", lose_cached_values, "is off by"),
        ("padded path against the model's own", pad_on_the_wrong_side, "is off by"),
        ("batched against alone", lose_cached_values, "is off by"),
        ("samples against the CPU's", draw_otherwise, "other tokens"),
        ("out of memory, packed", lose_cached_values, "is off by"),
        ("out of memory, padded", never_run_out, "never ran out"),
        ("a LoRA step", cut_the_gradient, "no gradient"),
    ],
)
def test_each_check_can_fail(monkeypatch, name, fault, message):
    checks = gpu_check.Checks(gpu_check.SMALL, torch.device("cpu"))
    monkeypatch.setattr("gc.collect", lambda: 0)  # It is slow.
    fault(monkeypatch, checks)
    with pytest.raises(AssertionError, match=message):
        checks.all()[name]()
