"""A task in a package of its own: translate each `question` into its row's `language`."""

from collections import Counter

from rapcal_hf import PromptConfig
from rapcal_hf.tasks import Task, TaskReport


class TranslateReport(TaskReport):
    def add_metrics(self, result, answers, labelled, n_bins):
        if errors := Counter(row["language"] for row in labelled if row.get("language") and not row["correct"]):
            result["errors_by_language"] = dict(errors)


class Translate(Task):
    name = "translate"
    input_columns = ("language",)
    prompt = PromptConfig("Translate.", examples=(), template="{question}\nTranslation:", max_new_tokens=8)
    statistics = ("joint_logit", "mean_entropy")
    report = TranslateReport()

    def shown(self, row):
        language = row.get("language") or "English"
        if turns := row.get("messages"):
            return {**row, "messages": [{"role": "system", "content": f"Translate into {language}."}, *turns]}
        return {**row, "question": f"Into {language}: {row['question']}"}
