"""Prompts and answers as the padded tensors that `forward` takes, and back."""

from collections.abc import Sequence

import torch
from torch.nn.utils.rnn import pad_sequence


def pad_rows(
    prompts: Sequence[list[int]], answers: Sequence[list[int]], side: str = "right"
) -> dict[str, torch.Tensor]:
    """`input_ids` and the two masks. No pad token is needed: masked positions are never read."""
    pairs = list(zip(prompts, answers, strict=True))
    columns = {
        "input_ids": [prompt + answer for prompt, answer in pairs],
        "attention_mask": [[1] * (len(prompt) + len(answer)) for prompt, answer in pairs],
        "answer_mask": [[0] * len(prompt) + [1] * len(answer) for prompt, answer in pairs],
    }
    return {
        name: pad_sequence([torch.tensor(row) for row in rows], batch_first=True, padding_side=side)
        for name, rows in columns.items()
    }


def unpad_rows(
    input_ids: torch.Tensor, attention_mask: torch.Tensor | None, answer_mask: torch.Tensor
) -> tuple[list[list[int]], list[list[int]]]:
    """The prompts and the answers of a batch that is padded on either side."""
    ids, in_answer = input_ids.cpu(), answer_mask.cpu().bool()
    in_prompt = ~in_answer if attention_mask is None else attention_mask.cpu().bool() & ~in_answer
    prompts, answers = (
        [row[keep].tolist() for row, keep in zip(ids, mask, strict=True)] for mask in (in_prompt, in_answer)
    )
    return prompts, answers
