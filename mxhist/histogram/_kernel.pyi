import numpy as np

_Sums = tuple[int, float, float, float, float, float]

def scan(
    level: int,
    threads: int,
    values: np.ndarray,
    scale: float,
    only_counts: bool = ...,
    counts: np.ndarray = ...,
    cells: np.ndarray | bytes = ...,
    low: float = ...,
    high: float = ...,
    width: float = ...,
    /,
) -> _Sums: ...
def scan_default(
    level: int, threads: int, values: np.ndarray, scale: float, cells: np.ndarray, /
) -> tuple[_Sums, int, bytes]: ...
def scan_difference(level: int, threads: int, values: np.ndarray, less: np.ndarray, /) -> _Sums: ...
def squeeze(
    edges: np.ndarray | bytes, counts: np.ndarray | bytes, limit: float, /
) -> tuple[bytes, bytes]: ...
