"""Triage as tables, and as a command."""

from etscope import Inspector
from etscope.support.frames import records
from tests.retiming import retimed
from tests.stored import stored


def test_the_findings_carry_the_delegation_table():
    inspector = Inspector.open(stored("conv_xnnpack"))
    assert inspector.triage().attrs["delegation"] == records(inspector.delegation())


def test_every_convolution_of_the_model_is_counted_on_its_side():
    def convolutions(name):
        row = Inspector.open(stored(name)).delegation().set_index("op").loc["convolution"]
        return row["delegated"], row["undelegated"]

    assert convolutions("conv") == (0, 6)
    assert convolutions("conv_xnnpack") == (6, 0)


def test_top_limits_the_findings_and_not_their_delegation_table(cli, tmp_path):
    folder = retimed(stored("chain"), tmp_path / "capture", seed=0)
    everything = cli("triage", folder, "--format", "json").json
    first = cli("triage", folder, "--top", 1, "--format", "json").json
    assert len(everything["rows"]) > 1
    assert first["rows"] == everything["rows"][:1]
    assert first["delegation"] == everything["delegation"]
    assert cli("triage", folder, "--delegation", "--top", 2, "--format", "json").json["rows"] == first["delegation"][:2]


def test_a_clock_rate_for_nanoseconds_is_noted_once(cli):
    outcome = cli("triage", stored("external"), "--clock-hz", "1e6")
    assert (outcome.out + outcome.err).count("--clock-hz has no effect") == 1


def test_the_clock_rate_counts_when_the_clock_counts_cycles(cli):
    outcome = cli("triage", stored("chain"), "--ticks", "cycles", "--clock-hz", "1e6")
    assert "has no effect" not in outcome.out + outcome.err
