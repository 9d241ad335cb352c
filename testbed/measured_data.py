"""Laboratory data sets, which are not distributed with the repository."""

from pathlib import Path

import scipy

import parc_dash as parc

DATA_DIRECTORY = Path(__file__).parents[2] / "shared" / "data"


def load_wind_tunnel(subdirectory):
    """Return the pitch and heave recordings in `subdirectory` of the flutter-onset data set."""
    paths = sorted((DATA_DIRECTORY / "flutter-onset" / subdirectory).glob("*.mat"))
    labels = parc.Labels(("pitch", "heave"), (), "wind", "m/s", "s")
    recordings = []
    for path in paths:
        wind_speed = int(path.name.split("_V")[1][:3]) / 10
        values = scipy.io.loadmat(path)["data"][:2].T
        recordings.append(parc.Recording(wind_speed, values, 0.004, labels))
    return recordings
