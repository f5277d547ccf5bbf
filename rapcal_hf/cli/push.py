"""`rapcal push`."""

from collections.abc import Sequence

from rapcal_hf import workflows
from rapcal_hf.cli._flags import command_parser


def run(argv: Sequence[str]) -> None:
    """Upload a head and print the commit's URL."""
    parser = command_parser(
        "push",
        "Upload a head, its LoRA and its model card to the Hugging Face Hub. A new repo is private. Rows, checkpoints "
        "and file names are not uploaded, and any text of yours that is uploaded is listed. The token comes from "
        "`hf auth login` or HF_TOKEN.",
    )
    add = parser.add_argument
    add("--model", required=True, metavar="DIR", help="the folder of the head")
    add("--repo", "--repo-id", "--hub-model-id", dest="repo_id", required=True, metavar="ID", help="as in you/my-head")
    add_access = parser.add_mutually_exclusive_group().add_argument
    add_access("--public", dest="private", action="store_false", default=None, help="make a new repo public")
    add_access("--private", action="store_true", default=None, help="stop if the repo exists and is public")
    add("--force", action="store_true", help="overwrite a model card that was edited on the Hub")
    add("--backbone", metavar="ID", help="the Hub id of a backbone that was loaded from disk")
    add("--revision", metavar="BRANCH", help="the branch to commit to; created if it is missing")
    add("--subfolder", metavar="NAME", help="where the head goes in the repo")
    add("--create-pr", action="store_true", help="open a pull request instead of committing")
    add("--commit-message", metavar="TEXT", help="the commit's subject")
    add("--license", metavar="NAME", help="for the model card, such as apache-2.0")
    add("--tag", dest="tags", action="append", default=[], metavar="TAG", help="for the model card; repeatable")
    commit = workflows.push(**vars(parser.parse_args(argv)))
    print(f"Uploaded to {commit.pr_url or commit.commit_url}")
