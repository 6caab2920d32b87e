"""Three peaks on a sloping baseline, from a file as an instrument might save it, with no guess."""

import sys
from pathlib import Path

import numpy as np

import gdjax

PEAKS = " + ".join(f"a{i}/(1 + ((shift - m{i})/w{i})^2)" for i in (1, 2, 3))


def write_messy_file(path):
    """Synthetic counts, in UTF-16, under a title, with semicolons, decimal commas and a gap."""
    shift = np.linspace(900, 1250, 351)
    peaks = [(900, 1004, 4), (350, 1032, 7), (220, 1158, 11)]
    counts = 200 - 0.1 * shift + sum(a / (1 + ((shift - m) / w) ** 2) for a, m, w in peaks)
    counts += np.random.default_rng(0).normal(0, 12, len(shift))
    rows = [f"{s:.1f};{c:.2f};".replace(".", ",") for s, c in zip(shift, counts, strict=True)]
    rows[40:42] = ["940,0;;", ";;"]
    lines = ["Raman export", "Laser: 785 nm", "", "Shift (1/cm);Counts;", *rows]
    path.write_text("\n".join(lines), encoding="utf-16", newline="\r\n")


def main(folder):
    folder.mkdir(parents=True, exist_ok=True)
    write_messy_file(folder / "spectrum.csv")
    found = gdjax.fit(f"{PEAKS} + base + tilt*shift", y="counts", data=folder / "spectrum.csv")
    print(found)
    gdjax.write_report(found, folder / "spectrum.html")
    return found


if __name__ == "__main__":
    main(Path(sys.argv[1] if sys.argv[1:] else "runs/spectrum"))
