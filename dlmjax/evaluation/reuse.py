"""Finds the answers in other run folders that this run would make again."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from dlmjax.evaluation.experiment import Experiment
from dlmjax.evaluation.store import Reusable
from dlmjax.progress import say
from dlmjax.runs.folder import Run
from dlmjax.runs.provenance import Provenance, listed, require_same_code
from dlmjax.runs.records import ProblemRecord


@dataclass(frozen=True)
class Reuse:
    answers: Reusable
    provenance: Mapping[str, Sequence[Provenance]]
    """By key, that of the stages which the answers are from."""


def find_reusable(
    experiment: Experiment, problems: Sequence[ProblemRecord], others: Sequence[Run]
) -> Reuse:
    """Returns the other runs' answers, for the problems and stages that are the same as ours.

    Answers that other code of dlmjax's made are refused. A user's edited method is another one.
    """
    answers, provenance = defaultdict(list), defaultdict(list)
    for other in others:
        same = {each.problem for each in set(other.problems).intersection(problems)}
        names = {each.key: name for name, each in other.provenance.items()}
        for node in experiment.nodes if same else ():
            if not (name := names.get(node.provenance.key)):
                continue
            changed = node.provenance.keeping(other.provenance[name]).other_code
            if changed and not experiment.settings.keep_records:
                if any(part.startswith("dlmjax") for part in changed):
                    require_same_code(other.folder, name, changed)
                say(f"Not reusing {name} from {other.folder}: {listed(changed)} changed.")
            elif found := [each for each in other.answers(name) if each.problem in same]:
                answers[node].append((f"{name} from {other.folder}", found))
                provenance[node.provenance.key].append(other.provenance[name])
    return Reuse(answers, provenance)
