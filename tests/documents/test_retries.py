"""An output that fails its check is tried again: in another wording, and then with a beam."""

import pytest

from sut_runtime.engine.messages import Beam, Output, Update
from sut_runtime.jobs.bounds import Bounds
from sut_runtime.registry.routing import Leg
from sut_runtime.schema.requests import TranslateRequest
from tests.documents.fake import plan_job

TEXT, RIGHT = "We will ship it to you tomorrow.", "Wir werden es morgen an Sie senden."
STUTTER = "Wir wollen es morgen Schiff Schiff Schiff machen."


def run(t5, text, *answers, bounds=None, **fields):
    """The result, what was read, and the deltas. An answer is a text, or a beam's list of them.

    A text that starts with ? is written with little confidence.
    """
    job = plan_job(Leg(t5, "en", "de"), TranslateRequest(text=text, **fields), bounds=bounds)
    read, deltas = [], []

    def output(written):
        ids = [*t5.tokenizer.encode(written.lstrip("?"), "target").ids, t5.spec.special_tokens.end]
        return Output(ids, [-1.0 if written[0] == "?" else -0.1] * len(ids), [1] * len(ids))

    while not job.done:
        ((sequence,),) = job.take_unsent().values()
        answer = answers[: len(read) + 1][-1]
        best, *others = map(output, [answer] if isinstance(answer, str) else answer)
        source = t5.tokenizer.decode(sequence.source_ids[:-1]).partition(": ")[2]
        read.append(source + " [beam]" * isinstance(sequence.search, Beam))
        steps = [1] * len(sequence.source_ids)
        if sequence.stream:
            for at in range(len(best.ids) - 1):
                job.feed(Update(sequence.id, best[at : at + 1], False, [] if at else steps, 0, 0))
                deltas += job.take_deltas()
            best, steps = best[-1:], []
        job.feed(Update(sequence.id, best, True, steps, 0, 0, runners_up=others))
        deltas += job.take_deltas()
    (result,) = job.reply()["results"]
    result["warnings"] = [warning["code"] for warning in result["warnings"]]
    return result, read, [delta["delta"] for delta in deltas]


@pytest.mark.parametrize(
    "wrong", [STUTTER, TEXT, "Wir ~ es.", "Am 3. Mai.", "?Die Regierung hat es."]
)
def test_nonsense_is_tried_again_in_brackets_which_are_then_taken_off(t5, wrong):
    result, read, _ = run(t5, TEXT, wrong, f"({RIGHT})")
    assert (result["text"], result["warnings"], read) == (RIGHT, [], [TEXT, f"({TEXT})"])


def test_the_first_hypothesis_of_a_beam_that_passes_is_taken(t5):
    result, read, _ = run(t5, TEXT, STUTTER, STUTTER, [STUTTER, RIGHT, "So."], details=True)
    assert (result["text"], result["warnings"], read[2:]) == (RIGHT, [], [f"{TEXT} [beam]"])
    assert "".join(t["text"] for t in result["output_tokens"] if t["start"] is not None) == RIGHT
    assert "alternatives" not in result


def test_a_label_is_tried_with_another_ending_and_keeps_its_own(t5):
    result, read, _ = run(t5, "No.", "Nr. 108.", "Nr. 108.", "Nein")
    assert (result["text"], read) == ("Nein.", ["No.", "No. [beam]", "No [beam]"])


def test_if_every_try_is_nonsense_the_source_stays_with_its_markup(t5):
    page = "<p><b>We will ship it &amp; go.</b></p>"
    result, read, _ = run(t5, page, STUTTER, format="html")
    assert (result["text"], result["warnings"], len(read)) == (page, ["untranslated"], 3)


def test_a_sentence_that_is_unsure_in_every_try_has_a_warning(t5):
    result, read, _ = run(t5, TEXT, f"?{RIGHT}")
    assert (result["text"], result["warnings"], len(read)) == (RIGHT, ["doubtful"], 3)


def test_a_source_that_repeats_a_word_may_have_it_repeated(t5):
    result, read, _ = run(t5, "No, no, no!", "Nein, nein, nein!")
    assert (result["text"], len(read)) == ("Nein, nein, nein!", 1)


def test_a_raw_text_is_never_checked(t5):
    result, read, _ = run(t5, "It is 2.5 km.", "Es ist 2.5 km km km, 7.", raw=True)
    assert (result["text"], len(read)) == ("Es ist 2.5 km km km, 7.", 1)


def test_an_alternative_with_a_wrong_number_is_left_out(t5):
    hypotheses = ["Es sind 3 km.", "Es ist 2.5 km.", "Also 2,5 km."]
    result, *_ = run(t5, "It is 2.5 km.", hypotheses, beam_size=3, n_best=3)
    texts = [result["text"], *(own["text"] for own in result["alternatives"])]
    assert texts == ["Es ist 2,5 km.", "Also 2,5 km."]


def test_a_second_try_does_not_count_against_the_limit_on_segments(t5):
    assert run(t5, TEXT, STUTTER, RIGHT, bounds=Bounds(sequences=1))[0]["text"] == RIGHT


def test_a_stream_sends_words_as_they_come_but_numbers_once_they_are_checked(t5):
    assert len(run(t5, TEXT, RIGHT, stream=True)[2]) > 3
    deltas = run(t5, "It is 2.5 km to the next town.", "Es sind 2.5 km.", stream=True)[2]
    assert deltas == ["Es sind 2,5 km."]


def test_a_stream_holds_back_what_is_doubtful_and_starts_again_if_it_must(t5):
    result, _, deltas = run(t5, TEXT, "Wir werden es 3 Mal senden.", RIGHT, stream=True)
    assert ("".join(deltas), result["text"], result["warnings"]) == (RIGHT, RIGHT, [])
    result, _, deltas = run(t5, TEXT, "Am 3. Mai.", RIGHT, stream=True)
    assert "".join(deltas) == result["text"] == f"Am… {RIGHT}"
    assert result["warnings"] == ["restarted"]


def test_a_stream_sends_nothing_of_a_sentence_that_has_wandered(t5):
    result, _, deltas = run(t5, TEXT, "?Die Regierung hat es.", RIGHT, stream=True)
    assert ("".join(deltas), result["warnings"]) == (RIGHT, [])


@pytest.mark.parametrize(
    "copy",
    [
        "We will Ship it to you tomorrow.",
        "will ship it to you",
        "Wir werden ship it to you morgen.",
    ],
)
def test_an_output_that_is_still_partly_english_is_tried_again(t5, copy):
    assert run(t5, TEXT, copy, RIGHT)[0]["text"] == RIGHT


def test_a_short_sentence_that_is_copied_is_tried_again_and_a_title_is_not(t5):
    text, title = "Restart your computer.", "The Lord of the Rings"
    assert run(t5, text, text, "Starten Sie neu.")[0]["text"] == "Starten Sie neu."
    result, read, _ = run(t5, title, title)
    assert (result["text"], result["warnings"], len(read)) == (title, [], 1)


def test_an_output_that_stops_inside_a_percent_sign_is_tried_again(t5):
    text, right = "It fell by 5 percent and then rose.", "Es fiel um 5 Prozent und stieg dann."
    assert run(t5, text, "Es fiel um 5 p.", right)[0]["text"] == right


def test_a_copy_is_tried_again_with_no_dots_in_its_abbreviations(t5):
    text, right = (
        "Mr. Vale will soon go to the U.S. again.",
        "Herr Vale geht bald wieder in die USA.",
    )
    result, read, _ = run(t5, text, "Vale will soon go to the U.S.", right)
    assert (result["text"], read[1:]) == (right, ["Mr Vale will soon go to the US again."])


def test_a_copied_quotation_is_tried_again_with_its_marks_protected(t5):
    text, half = '"Let the old man go," said Kim.', '"Let the old man go", sagte Kim.'
    result, read, _ = run(t5, text, half, f"({half})", "X1 Lass den Alten gehen, X2 sagte Kim.")
    assert '"' not in read[2]
    assert (result["text"], result["warnings"]) == ('"Lass den Alten gehen," sagte Kim.', [])


def test_a_quotation_that_stays_in_english_gets_a_warning_and_a_cut_copy_is_never_used(t5):
    text = 'She said: "we will ship it to you tomorrow".'
    half = 'Sie sagte: "we will ship it to you tomorrow".'
    assert [run(t5, text, half)[0][key] for key in ("text", "warnings")] == [
        half,
        ["partly_untranslated"],
    ]
    cut = run(t5, text, 'Sie sagte: "we will ship it')[0]
    assert (cut["text"], cut["warnings"]) == (text, ["untranslated"])


def test_a_label_that_comes_back_as_the_row_of_a_table_is_tried_again(t5):
    assert run(t5, "Free", "- -Andere:", ["Kostenlos", "Frei"])[0]["text"] == "Kostenlos"
