"""What optuna-dashboard shows of a study."""

from __future__ import annotations

from collections.abc import Sequence

from optuna import Study

from hblemo_sampler import _private

#: The user attribute that says what a trial is worth.
STATUS_KEY = "hblemo_status"
#: The study's user attribute that says at which trial the sampler last stopped it, and why.
STOP_KEY = "hblemo_stop"
# The dashboard's own keys. It joins a note's numbered pieces.
NOTE_VERSION_KEY = "dashboard:note_ver"
NOTE_PREFIX = "dashboard:note_str:"
MAX_LISTED = 200

NOTE = f"""\
## Which trials are solutions

Only the solutions of this bilevel problem are complete. The other trials keep their values but are
pruned. Each trial's user attribute `{STATUS_KEY}` says which it is.

- `solution`: the reply is certified as the follower's optimum, and the leader's constraints hold.
- `infeasible`: the reply is certified, but a constraint of the leader is broken.
- `refuted`: the follower has a better reply, so it would never give this one.
- `uncertified`: the reply has not been shown to be the follower's optimum.

`hblemo_sampler.archive(study)` gives the best solutions, and `copy_archive` a study of those alone.
"""


def write_note(study: Study) -> None:
    """A note that the study has already, which may be the user's own, is left as it is."""
    if _private.get_study_attr(study, NOTE_VERSION_KEY) is None:
        _append(study, NOTE)


def note_refuted(study: Study, numbers: Sequence[int]) -> None:
    for start in range(0, len(numbers), MAX_LISTED):
        listed = ", ".join(map(str, numbers[start : start + MAX_LISTED]))
        _append(study, f"\n**Refuted after finishing**: trial {listed}.\n")


def _append(study: Study, text: str) -> None:
    attrs = _private.get_study_attrs(study)
    n_pieces = sum(key.startswith(NOTE_PREFIX) for key in attrs)
    _private.set_study_attr(study, f"{NOTE_PREFIX}{n_pieces}", text)
    # The version stays as it is: the dashboard refuses to save an edit of an older one.
    if NOTE_VERSION_KEY not in attrs:
        _private.set_study_attr(study, NOTE_VERSION_KEY, 0)
