"""Winograd's convolution F(m×m, 3×3), in float32."""

import numpy as np

_POINTS = [0, 1, -1, 2, -2, 0.5, -0.5]


def _transforms(tile):
    """Return Aᵀ, G and Bᵀ, by Toom and Cook's construction on the usual points and infinity."""

    def evaluation(terms):
        finite = np.array(_POINTS[: tile + 1], float)[:, None] ** np.arange(terms)
        return np.vstack([finite, np.eye(terms)[-1]])

    matrices = evaluation(tile).T, evaluation(3), np.linalg.inv(evaluation(tile + 2)).T
    return [matrix.astype(np.float32) for matrix in matrices]


def winograd_conv(x, w, tile):
    """Return the convolution with no padding, for a picture whose result is whole tiles."""
    a, g, b = _transforms(tile)
    windows = np.lib.stride_tricks.sliding_window_view(x, (tile + 2, tile + 2), (2, 3))
    products = np.einsum(
        "ncyxij,mcij->nmyxij", b @ windows[:, :, ::tile, ::tile] @ b.T, g @ w @ g.T
    )
    tiles = (a @ products @ a.T).swapaxes(3, 4)
    return tiles.reshape(len(x), len(w), x.shape[2] - 2, x.shape[3] - 2)
