from fastrbf._solver.objective import Objective
from fastrbf._types import Floats, Indices

class Step:
    def __init__(self, objective: Objective, precision: Floats) -> None: ...

class DenseStep(Step):
    def __init__(self, objective: Objective, precision: Floats, damping: float = ...) -> None: ...

class BlockStep(Step):
    def __init__(
        self,
        objective: Objective,
        precision: Floats,
        starts: Indices,
        damping: float = ...,
        memory: int = ...,
        period: int = ...,
    ) -> None: ...
