"""What a column's name says about it."""

import re

from explorer.text.words import normalized

# The names of a log's axis, in the order in which they are preferred.
STEPS = (
    "step",
    "global_step",
    "_step",
    "training_iteration",
    "iteration",
    "iter",
    "iter_num",
    "current_steps",
    "num_updates",
    "epoch",
)
LOSS = re.compile(r"loss|ppl|perplexity|error|mse|nll|bp[bc]")
SCORE = re.compile(r"acc(?!um|el)|score|return|reward|f1|auc|bleu|recall|precision_")
SEED = re.compile(r"(.*[_ ])?seed|run_?id|repeat|rep|replicate|fold")
# The lr itself, as opposed to `min_lr` or `critic_lr`.
PLAIN_LR = re.compile(r"lr|learning[ _-]?rate")
_LR = re.compile(r"(^|[^a-z])(lr|learning[ _-]?rate|step[ _]size)($|[-/]\w+$| ?\(|_(init|max|0)$)")


def last_part(name: str) -> str:
    """A nested field's own name, such as `lr` for `config.opt.lr` or `config/lr`."""
    return re.split("[./]", normalized(name))[-1]


def is_named(name: str, given: str | None) -> bool:
    """A text log's `val loss` is the column `val_loss`."""
    return normalized(name).replace(" ", "_") == normalized(given or "").replace(" ", "_")


def is_lr(name: str, given: str | None) -> bool:
    """Whether this is the column given as --lr or, if none was given, is named like an lr."""
    return bool(_LR.search(normalized(name))) if given is None else is_named(name, given)


def is_result(name: str, given: str | None) -> bool:
    """Likewise for --loss."""
    if given is None:
        return bool(LOSS.search(name.lower()) or SCORE.search(name.lower()))
    return is_named(name, given)
