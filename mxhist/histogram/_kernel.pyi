import numpy as np

def scan(
    level: int,
    values: np.ndarray,
    counts: np.ndarray = ...,
    table: np.ndarray = ...,
    first: float = ...,
    scale: float = ...,
    /,
) -> tuple[int, float, float, float, float, float]: ...
