"""Four threads that would each like a CPU."""
import time
from concurrent.futures import ThreadPoolExecutor


def squares(seconds: float) -> None:
    """Works for a CPU time, so that a fast machine gives as many samples as a slow one."""
    while time.thread_time() < seconds:
        sum(i * i for i in range(10_000))


with ThreadPoolExecutor(4) as pool:
    list(pool.map(squares, [0.4] * 4))
