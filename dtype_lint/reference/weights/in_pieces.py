"""Measuring pairs of weights from the pieces in which a run reads them, on several threads and in any order."""

from collections import defaultdict
from collections.abc import Iterable, Sequence

from dtype_lint.numerics.kernels.pairs import PairEnergies, pair_energies
from dtype_lint.reference.weights.blocks import tiles_in_blocks
from dtype_lint.reference.weights.measure import MatrixFit, PairMeasurement
from dtype_lint.reference.weights.parts import PartPair
from dtype_lint.weights.tile import Tile


class PieceMeasurer:
    """Factors are fitted block after block, so a pair that shows some is not measured here."""

    def __init__(self, pairs: Sequence[PartPair]) -> None:
        self.measured: dict[PartPair, PairMeasurement] = {}
        # By our weight and theirs.
        self.pairs = {(pair.ours.weight, pair.theirs.weight): pair for pair in pairs if _is_read_alike(pair)}
        self._fits: dict[PartPair, MatrixFit] = {}
        # The blocks after the first, by their first rows.
        self._blocks: dict[PartPair, dict[int, PairEnergies]] = defaultdict(dict)

    def see(self, pair: PartPair, start: int, ours: Iterable[Tile], theirs: Iterable[Tile]) -> None:
        """The tiles of one piece, whose rows start with a block at `start`. Those of a broken weight end early."""
        width = pair.theirs.shape[1]
        for our_block, their_block in zip(tiles_in_blocks(ours, width), tiles_in_blocks(theirs, width), strict=False):
            fit = self._fits.get(pair)
            if len(our_block.raw) != len(their_block.raw) or (fit and fit.has_factors):
                return
            if start:
                self._blocks[pair][start] = pair_energies(our_block, their_block)
            else:
                self._fits[pair] = MatrixFit(pair, our_block, their_block)
            start += len(our_block.raw)

    def finish_pieces(self) -> None:
        """When every piece that was begun has been seen."""
        for pair, fit in self._fits.items():
            later = [energies for _, energies in sorted(self._blocks[pair].items())]
            if not fit.has_factors and all(map(fit.add_unfitted, later)) and fit.rows == pair.ours.stop:
                self.measured[pair] = fit.measurement()
        self._fits.clear()
        self._blocks.clear()


def _is_read_alike(pair: PartPair) -> bool:
    """Whether the two are whole matrices of one shape, whose tiles hold the very values that are compared."""
    parts = pair.ours, pair.theirs
    are_whole = all(part.is_as_tiled and part.expert is None and part.shape == part.weight.matrix for part in parts)
    return are_whole and pair.ours.shape == pair.theirs.shape and not pair.ours.weight.scale("smoothing")
