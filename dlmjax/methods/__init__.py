"""Ways to answer a problem. Each is a value, and those that are fields of others form a graph."""

from dlmjax.methods.attempt import Attempt, TooLongError
from dlmjax.methods.beam import Beam
from dlmjax.methods.best import Best
from dlmjax.methods.dvts import DVTS
from dlmjax.methods.given import Given
from dlmjax.methods.guess import Guess
from dlmjax.methods.method import Choice, Method, ModelName
from dlmjax.methods.oracle import Oracle
from dlmjax.methods.repair import Repair
from dlmjax.methods.rsd import Speculate
from dlmjax.methods.sample import Sample
from dlmjax.methods.schedule_vote import ScheduleVote
from dlmjax.methods.score import Score
from dlmjax.methods.selectors import AllTraces, BestTrace, Confident
from dlmjax.methods.smc import SMC
from dlmjax.methods.solver import SolverAlone, SolverPool
from dlmjax.methods.stitch import NoEvidence, Stitch
from dlmjax.methods.vote import Vote
from dlmjax.runs.records import Answer, Move, Step
from dlmjax.tasks.wording import Template

__all__ = [
    "DVTS",
    "SMC",
    "AllTraces",
    "Answer",
    "Attempt",
    "Beam",
    "Best",
    "BestTrace",
    "Choice",
    "Confident",
    "Given",
    "Guess",
    "Method",
    "ModelName",
    "Move",
    "NoEvidence",
    "Oracle",
    "Repair",
    "Sample",
    "ScheduleVote",
    "Score",
    "SolverAlone",
    "SolverPool",
    "Speculate",
    "Step",
    "Stitch",
    "Template",
    "TooLongError",
    "Vote",
]
