"""Writes one small matrix in each of the SciPy formats that `apply` reads."""

import sys
from pathlib import Path

import numpy as np
import scipy.sparse

if __name__ == "__main__":
    folder = Path(sys.argv[1])
    matrix = np.array([[0, 1.5, 0, 0], [0, 0, 0, 0], [-2, 0, 0, 3]], dtype=np.float32)
    for name in ("csr", "csc", "coo"):
        scipy.sparse.save_npz(folder / name, scipy.sparse.coo_array(matrix).asformat(name))
    scipy.sparse.save_npz(folder / "stored", scipy.sparse.csr_matrix(matrix), compressed=False)
