import numpy as np
from nptdms import ChannelObject, GroupObject, RootObject, TdmsWriter

from tests.io.samples import SERIES, TIMES, assert_matches_series

WAVEFORM = {"wf_increment": 0.05, "wf_start_offset": 2.0, "wf_samples": 20, "unit_string": "V"}


def make_writer(*segments):
    def write(path):
        with TdmsWriter(path) as writer:
            for segment in segments:
                writer.write_segment(segment)

    return write


def make_channels(group, values, properties=WAVEFORM):
    pairs = zip(("Dev1/ai0", "Dev1/ai1"), values.T, strict=True)
    return [ChannelObject(group, name, column.copy(), properties) for name, column in pairs]


def test_segments_are_joined_and_timed_by_their_waveform_properties(read):
    def make_run(eps):
        first, second = (make_channels("rig", half) for half in np.split(SERIES[eps], 2))
        return make_writer([RootObject({"Parameter": str(eps)}), *first], second)

    assert_matches_series(reading := read({"a.tdms": make_run(1.5), "b.tdms": make_run(2.5)}))
    assert (reading.variables, reading.labels.time_unit) == (("Dev1/ai0 (V)", "Dev1/ai1 (V)"), "s")


def test_like_groups_are_runs(read):
    segments = (
        [GroupObject(f"Run {number}", {"wind": eps}), *make_channels(f"Run {number}", SERIES[eps])]
        for number, eps in enumerate(SERIES, start=1)
    )
    assert_matches_series(read({"sweep.tdms": make_writer(*segments)}, parameter_from="wind"))


def test_a_timestamp_channel_overrides_the_default_increment(read):
    stamps = np.datetime64("2024-05-03", "us") + np.arange(40) * np.timedelta64(50, "ms")

    def make_run(eps):
        channels = make_channels("rig", SERIES[eps], {"wf_increment": 1.0})
        return make_writer([ChannelObject("rig", "Stamp", stamps), *channels])

    assert_matches_series(read({f"U_{eps}.tdms": make_run(eps) for eps in SERIES}))


def test_a_channel_at_another_rate_is_left_out_and_named(read_series):
    slow = ChannelObject("climate", "humidity", np.cos(TIMES), {"wf_increment": 10.0})
    timeline = read_series(make_writer([slow, *make_channels("rig", SERIES[1.5])]))
    np.testing.assert_array_equal(timeline.values, SERIES[1.5])
    assert timeline.dt == 0.05
    assert "left out humidity" in timeline.notes[0]


def test_raw_counts_are_scaled(read_series):
    counts = SERIES[1.5][:, 0].astype("i2")
    scaling = {
        "NI_Number_Of_Scales": 1,
        "NI_Scale[0]_Scale_Type": "Linear",
        "NI_Scale[0]_Linear_Slope": 0.5,
        "NI_Scale[0]_Linear_Y_Intercept": 3.0,
    }
    timeline = read_series(make_writer([ChannelObject("rig", "x", counts, WAVEFORM | scaling)]))
    np.testing.assert_array_equal(timeline.values[:, 0], 0.5 * counts + 3)


def test_an_interrupted_file_gives_its_complete_samples(read_series):
    def write(path):
        halves = np.split(SERIES[1.5][:, 0], 2)
        make_writer(*([ChannelObject("rig", "x", half, WAVEFORM)] for half in halves))(path)
        path.write_bytes(path.read_bytes()[:-20])

    timeline = read_series(write)
    np.testing.assert_array_equal(timeline.values[:, 0], SERIES[1.5][:37, 0])
    assert "incomplete segment" in timeline.notes[0]
