"""A simulated synthesis. The campaign sees only what `synthesize` returns."""

from random import Random


def synthesize(params: dict[str, float], seed: int) -> dict[str, float | str]:
    temperature, pressure = params["temperature"], params["pressure"]
    distance = ((temperature - 220) / 50) ** 2 + ((pressure - 5) / 5) ** 2
    measured = 85 * (1 - min(distance, 1)) + Random(seed).uniform(-2, 2)
    if temperature > 250:
        by_product = "impurity B with decomposition"
    elif pressure > 8:
        by_product = "impurity C"
    else:
        by_product = "trace impurity A"
    return {"yield": round(min(max(measured, 0.0), 99.0), 2), "by-product": by_product}
