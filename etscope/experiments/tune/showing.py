"""A tuning, for people: the choice first, then the candidates."""

from etscope.experiments.tune.result import Candidate, Tuning
from etscope.support.results import PassOrFail
from etscope.support.wording import byte_size, number
from etscope.visualization.junit import Case, junit
from etscope.visualization.terminal import paragraph, table_text, with_notes


def tuning_text(result: Tuning, width: int | None) -> str:
    table = result.to_frame()
    table["candidate"] = [f"{'*' if row.chosen else ' '} {row.candidate}" for row in result.rows]
    table["bytes"] = [byte_size(row.bytes) for row in result.rows]
    table["figures"] = ["measured" if row.measured else "predicted" for row in result.rows]
    table.loc[~table["measured"].astype(bool), ["predicted_time", "predicted_snr_db"]] = None
    columns = (
        "candidate time unit bytes snr_db worst_input score meets_floor figures predicted_time predicted_snr_db layers"
    )
    shown = table.filter(columns.split()).rename(columns={"bytes": "size"})
    text = table_text(shown, width, ["predicted_snr_db", "predicted_time", "layers"])
    return with_notes(paragraph(headline(result), width) + "\n" + text, result.notes, width)


def tuning_junit(result: Tuning) -> str:
    outcome = "passed" if result.verdict is PassOrFail.PASSED else "failure"
    return junit("etscope tune", [Case("tune", f"a program keeps {result.floor}", outcome, headline(result))])


def headline(result: Tuning) -> str:
    plain = result.rows[0]
    chosen = next((row for row in result.rows if row.chosen), None)
    if chosen is None:
        score = "" if plain.score is None else f", with a score of {plain.score:g}"
        return f"No plan keeps {result.floor}. The float program has {_worst(plain)}{score}, on {result.target}."
    facts = f"{number(chosen.time)} ms and {byte_size(chosen.bytes)} on {result.target}, and {_worst(chosen)}"
    if chosen is plain:
        return (
            f"Chose float: {facts}. Nothing {'faster' if result.minimize == 'time' else 'smaller'} kept {result.floor}."
        )
    against = (
        f"{chosen.time / plain.time:.0%} of the float program's time, and {chosen.bytes / plain.bytes:.0%} of its size"
    )
    return f"Chose {chosen.candidate}: {facts}. It keeps {result.floor} in {against}."


def _worst(row: Candidate) -> str:
    return f"{row.snr_db:.1f} dB on its worst input, number {row.worst_input}"
