"""What an engine is given."""

import dataclasses

from jaxtyping import Array, Bool, Float, Int


@dataclasses.dataclass(frozen=True)
class Block:
    """Rows, and one query's weights on them.

    Engines are written for one query. Under `vmap`, whatever involves only the rows is computed once, and
    a product with the weights becomes a matrix product over all the queries of a tile.
    """

    y: Float[Array, "n ..."]
    # Rows that are not present have weight 0 and hold a copy of one that is.
    present: Bool[Array, " n"]
    # One vector for each slot, or a single one that every slot shares.
    weights: tuple[Float[Array, " n"], ...]
    # For each of the k slots, the rows outside which its weights are 0.
    support: tuple[slice | Int[Array, " c"], ...]

    @property
    def shared(self) -> bool:
        return len(self.weights) == 1

    @property
    def slots(self) -> tuple[int, ...]:
        """Each slot's index into `weights`."""
        return slot_indices(len(self.weights), len(self.support))


def slot_indices(vectors: int, order: int) -> tuple[int, ...]:
    return (0,) * order if vectors == 1 else tuple(range(order))
