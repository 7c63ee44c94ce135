"""The settings that a run's path spells out, such as `lr=0.001`."""

import re
from collections import Counter
from functools import lru_cache

# A whole number may not run on into another, since `lr1_5e-3` could mean 1.5e-3.
_NUMBER = r"\d+(?:\.\d+(?:e[-+]?\d+)?|e[-+]?\d+|(?!_\d))(?![^\W_]|\.\d)"
_SETTING = re.compile(rf"(?<![^\W_])([a-z]+(?:_[a-z]+)*)[=_-]?({_NUMBER})", re.IGNORECASE)
_LAST_WORDS = re.compile(r"(?:(?:min|final|end|warmup|learning)_)?[a-z]+$", re.IGNORECASE)


@lru_cache(4096)
def settings_in(path: str) -> dict[str, str]:
    """`adam_lr_0.1` gives `path.lr`. If two settings end alike, each keeps its whole name."""
    found = _SETTING.findall(re.sub(r"\.[a-z]+$", "", path))
    short = [_LAST_WORDS.findall(words)[0] for words, _ in found]
    values = Counter(
        name for name, _ in set(zip(short, (value for _, value in found), strict=True))
    )
    return {
        f"path.{name if values[name] == 1 else words}": value
        for name, (words, value) in zip(short, found, strict=True)
    }
