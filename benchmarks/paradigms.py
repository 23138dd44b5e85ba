"""NASR, abductive learning and new concepts, each on its published tasks.

Every figure is a mean over the seeds in the environment variable SEEDS, which is 0,1,2 if unset.
The sections `addition` and `abduction_speed` need the peer: `pip install ablkit`.
"""

from harness import main
from paradigms_abduction import (
    abduction_speed,
    addition,
    any_start,
    best_start,
    formulas,
    long_addition,
)
from paradigms_concepts import chess, less_than, multiples_of_three, nothing_hidden, two_hidden
from paradigms_nasr import photos, relations, sudoku, teeth

if __name__ == "__main__":
    main(
        __doc__,
        *(photos, teeth, sudoku, relations),
        *(addition, long_addition, any_start, best_start, abduction_speed, formulas),
        *(less_than, two_hidden, nothing_hidden, chess, multiples_of_three),
    )
