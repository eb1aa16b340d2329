"""A task's limits on time, cores and solver iterations."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Self

from fastrbf._runtime.deadline import Deadline
from fastrbf._runtime.progress import Progress
from fastrbf._runtime.team import SpareCores

# Of the remaining time, for a stage that a later one depends on: a pilot, a search, or a round of reweighting.
PRELIMINARY_TIME_FRACTION = 0.3
OPTIONAL_STEP_SECONDS = 0.03  # about what a few searches for a covariance take, which cannot be cut short


@dataclass(frozen=True)
class Budget:
    deadline: Deadline
    cores: int
    steps: int  # the maximum solver iterations for each base model
    progress: Progress = Progress()  # noqa: RUF009, since it is frozen
    spare_cores: SpareCores = field(default_factory=SpareCores)

    @property
    def available_cores(self) -> int:
        return self.cores + self.spare_cores.cores

    @property
    def is_short(self) -> bool:
        """Whether an optional step should be skipped."""
        return self.deadline.passed() or self.deadline.remaining < OPTIONAL_STEP_SECONDS

    def with_time_fraction(self, fraction: float) -> Self:
        """A copy with only `fraction` of the remaining time."""
        return replace(self, deadline=self.deadline.create_child(fraction))

    def for_preliminary_stage(self) -> Self:
        return self.with_time_fraction(PRELIMINARY_TIME_FRACTION)

    def with_steps(self, steps: int) -> Self:
        return replace(self, steps=steps)

    def with_error_formatter(self, describe: Callable[[float], str]) -> Self:
        return replace(self, progress=self.progress.with_error_formatter(describe))

    def with_cores(self, cores: int) -> Self:
        """A copy with exactly `cores` cores, and no spare cores."""
        return replace(self, cores=cores, spare_cores=SpareCores())

    def split(self, n_tasks: int) -> tuple[int, list[Self]]:
        """The number of concurrent tasks, and each task's budget. The first tasks get the remainder of the cores."""
        cores = self.available_cores
        if (workers := min(cores, n_tasks)) <= 1:
            return 1, [self] * n_tasks
        cores_per_task, remainder = divmod(cores, workers)
        return workers, [self.with_cores(cores_per_task + (i < remainder)) for i in range(n_tasks)]


def reassign_idle_cores(cores: int, budgets: Sequence[Budget]) -> None:
    """Distribute the idle cores, out of `cores` in total, among the `budgets` of the unfinished tasks."""
    idle_cores = max(0, cores - sum(budget.cores for budget in budgets))
    for i, budget in enumerate(reversed(budgets)):  # the last tasks started last, or have the fewest cores
        budget.spare_cores.cores = idle_cores // len(budgets) + (i < idle_cores % len(budgets))
