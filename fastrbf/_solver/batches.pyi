from fastrbf._solver.objective import BatchedObjective
from fastrbf._solver.result import Result
from fastrbf._types import Floats, Indices

class BatchDescent:
    def __init__(self, rows: BatchedObjective, precision: Floats, prior_mean: Floats, starts: Indices) -> None: ...
    def minimize(
        self,
        start: Floats,
        row_count: int,
        batch_rows: int,
        first_row: int = ...,
        first_scale: float = ...,
        last_scale: float = ...,
    ) -> tuple[Floats, Result]: ...
