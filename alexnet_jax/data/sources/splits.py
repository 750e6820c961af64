"""What a split is for, told from the name of its folder or from a cell of a table."""

import re
from collections.abc import Mapping

from alexnet_jax.data.dataset import Dataset, Examples
from alexnet_jax.data.sources.stores import Named

TRAIN, VAL, TEST, UNLABELLED = "train", "val", "test", "unlabelled"
WHOLE = "whole"  # The images of a source that has no splits.

_WORDS = {
    TRAIN: "train|training|trainval",
    VAL: "val|valid|validation|validate|validating|dev",
    TEST: "test|testing",
    UNLABELLED: "pred|predict|prediction|predictions|unlabell?ed",
}
_FILLER = r"(?:[\W_\d]|set|data|dataset|split|images?|imgs?)*"


def plain_role(name: str) -> str | None:
    """The role of a name that says nothing else: `Training`, `test_set`, `val2017`."""
    for role, words in _WORDS.items():
        if re.fullmatch(f"{_FILLER}(?:{words}){_FILLER}", name, re.IGNORECASE):
            return role
    return None


def role_in(name: str) -> str | None:
    """The one role that a name's words mention: `seg_train`, but `bullet train` too."""
    words = re.findall("[A-Z]?[a-z]+|[A-Z]+(?![a-z])", name)
    roles = {role for word in words if (role := plain_role(word))}
    return roles.pop() if len(roles) == 1 else None


def dataset_of(splits: Mapping[str, tuple[Named, Examples]]) -> Dataset:
    """Joins the splits of a source, given by role."""
    examples = {role: split[1] for role, split in splits.items()}
    # Runs resume by the fingerprint, which covers a test split only where there is no validation.
    covered = [role for role in (WHOLE, TRAIN, VAL if VAL in splits else TEST) if role in splits]
    identity = (part for role in covered for part in splits[role][0].identity())
    if WHOLE in splits:
        return Dataset.without_splits(examples[WHOLE], identity)
    return Dataset.of(examples.get(TRAIN), examples.get(VAL), identity, examples.get(TEST))
