"""Training does not share its memory with models that it no longer needs."""

import gc
import weakref

from rapcal_hf import RankPushTrainer, workflows
from rapcal_hf.modeling import model as modeling
from tests.support.tiny import questions, save_backbone, tiny_model


def test_adapt_frees_its_source_and_teacher_before_training(head_folder, tmp_path, monkeypatch):
    weights, alive = [], []
    sharing_copy, train = modeling.weight_sharing_copy, RankPushTrainer.train

    def watched_copy(backbone):
        copy = sharing_copy(backbone)
        weights.append(weakref.ref(copy.get_input_embeddings().weight))
        return copy

    def watched_train(trainer, **options):
        gc.collect()
        alive.extend(weight() is not None for weight in weights)
        return train(trainer, **options)

    student, rows = tiny_model(), [{"question": question} for question in questions(12)]
    save_backbone(tmp_path / "teacher", seed=1)
    monkeypatch.setattr(modeling, "weight_sharing_copy", watched_copy)
    monkeypatch.setattr(RankPushTrainer, "train", watched_train)
    workflows.adapt(rows, model=student, source=head_folder, teachers=[tmp_path / "teacher"], disable_tqdm=True)
    assert alive == [False, False]
