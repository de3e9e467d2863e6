import numpy as np

def scan(
    level: int,
    values: np.ndarray,
    scale: float,
    counts: np.ndarray = ...,
    cells: np.ndarray | bytes = ...,
    low: float = ...,
    high: float = ...,
    width: float = ...,
    /,
) -> tuple[int, float, float, float, float, float]: ...
