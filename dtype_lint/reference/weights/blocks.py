"""Rows of a matrix in the form that the kernels take, and cutting them into blocks."""

from collections.abc import Iterable, Iterator, Sequence

import numpy as np

from dtype_lint.numerics.kernels.rows import RowCodes, decode_rows
from dtype_lint.weights.tile import TILE_VALUES, RowTile, Tile


def block_height(width: int) -> int:
    return max(TILE_VALUES // width, 1)


def tiles_in_blocks(tiles: Iterable[Tile], width: int) -> Iterator[RowCodes]:
    """Without the columns of padding after `width`."""

    def codes(tile: Tile) -> RowCodes:
        if isinstance(tile, RowTile) and tile.shape[1] == width:
            return tile.codes
        return RowCodes.of(tile.values()[:, :width])

    return in_blocks(map(codes, tiles), width)


def in_blocks(bands: Iterable[RowCodes], width: int) -> Iterator[RowCodes]:
    """Only a block that lies across two bands is decoded."""
    held: list[RowCodes] = []
    lacking = height = block_height(width)
    for band in bands:
        first = 0
        while first < len(band.raw):
            held.append(_rows(band, slice(first, first + lacking)))
            first, lacking = first + lacking, lacking - len(held[-1].raw)
            if not lacking:
                yield _joined(held)
                held, lacking = [], height
    if held:
        yield _joined(held)


def _rows(codes: RowCodes, rows: slice) -> RowCodes:
    scales, zeros = (None if each is None else each[rows] for each in (codes.scales, codes.zeros))
    return codes._replace(raw=codes.raw[rows], scales=scales, zeros=zeros)


def _joined(pieces: Sequence[RowCodes]) -> RowCodes:
    return pieces[0] if len(pieces) == 1 else RowCodes.of(np.concatenate([decode_rows(piece) for piece in pieces]))
