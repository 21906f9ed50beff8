import gzip
import json
import subprocess
import sys

import pytest
import torch
from torch.nn import functional

import sut_runtime
from sut_runtime.errors import SutError
from sut_runtime.text.corpus import Line, read_corpus
from sut_runtime.training.losses import smoothed_cross_entropy
from sut_runtime.training.recipe import read_recipe
from sut_runtime.training.state import STATE_FILE, TrainingState
from sut_runtime.training.trainer import open_run
from tests.server.command import succeeds
from tests.server.running import SUT, serving, wait_until
from tests.training.toy import TOY_SETTINGS, flags, run, weights, write_pairs

EVERY_OPTION = {
    "loss.dropout": 0.05,
    "data.join_share": 0.1,
    "loss.exit_weight": 0.1,
    "loss.depth_weight": 0.02,
    "loss.step_price": 0.01,
}


@pytest.fixture
def toy(tmp_path):
    return TOY_SETTINGS | {"data.train": [str(write_pairs(tmp_path))], "schedule.updates": 3}


def test_a_killed_run_resumes_to_the_same_weights_then_calibrates_and_serves(tmp_path, toy):
    settings = (
        toy
        | EVERY_OPTION
        | {"schedule.updates": 200, "schedule.save_every": 7, "schedule.validate_every": 50}
    )
    unbroken, out = run(tmp_path / "unbroken", settings), tmp_path / "killed"
    arguments = ["train", "--out", str(out), "--threads", "1", "--device", "cpu", *flags(settings)]
    with subprocess.Popen([*SUT, *arguments], stderr=subprocess.DEVNULL) as process:
        try:
            wait_until(
                lambda: (out / STATE_FILE).exists() and TrainingState.load(out).update > 20, 200
            )
        finally:
            process.kill()
    assert TrainingState.load(out).update < 200
    succeeds(*arguments)
    torch.testing.assert_close(weights(out), unbroken, rtol=0, atol=0)

    table = succeeds("calibrate", out, "--data", write_pairs(tmp_path, 40, "dev.tsv", seed=1))
    assert "balanced" in table
    assert "max_steps=2" in table
    assert "<svg" in (out / "calibration.svg").read_text()
    presets = json.loads((out / "calibration.json").read_text())["presets"]
    with serving(out, "--preset", "fastest") as server:
        assert server.post("translate", text="cat")["halting_threshold"] == presets["fastest"]
        reply = server.post("translate", text="dog sees cat", preset="best")
        assert reply["halting_threshold"] == presets["best"]
        assert reply["results"][0]["text"] == "Hund sieht Katze"


GRADIENTS = """
import json, sys, torch
from pathlib import Path
from sut_runtime.training.recipe import read_recipe
from sut_runtime.training.trainer import open_run

torch.distributed.init_process_group("gloo")
out = Path(sys.argv[1])
trainer = open_run(read_recipe(None, json.loads(sys.argv[2])), out, torch.device("cpu"))
trainer.accumulate_gradients()
torch.save(trainer.optimiser.gradients, out / f"{torch.distributed.get_rank()}.pt")
torch.distributed.destroy_process_group()
"""


def torchrun(*arguments):
    launcher = [
        sys.executable,
        "-m",
        "torch.distributed.run",
        "--nproc-per-node=2",
        "--rdzv-backend=c10d",
    ]
    launcher += ["--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1"]
    done = subprocess.run(
        [*launcher, *map(str, arguments)], capture_output=True, text=True, timeout=300, check=False
    )
    assert done.returncode == 0, done.stderr[-3000:]


def test_two_torchrun_processes_give_one_processs_gradients(tmp_path, toy, monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    settings = toy | EVERY_OPTION | {"schedule.batches_per_update": 4}
    (tmp_path / "gradients.py").write_text(GRADIENTS)
    torchrun(tmp_path / "gradients.py", tmp_path / "two", json.dumps(settings))
    alone = open_run(read_recipe(None, settings), tmp_path / "one", torch.device("cpu"))
    alone.accumulate_gradients()
    assert all(gradient.any() for gradient in alone.optimiser.gradients)
    for rank in (0, 1):
        torch.testing.assert_close(
            torch.load(tmp_path / "two" / f"{rank}.pt"), alone.optimiser.gradients
        )

    torchrun(
        "-m", "sut_server", "train", "--out", tmp_path / "two", "--device", "cpu", *flags(settings)
    )
    assert TrainingState.load(tmp_path / "two").update == 3


@pytest.mark.parametrize("precision", ["float32", "bfloat16"])
def test_a_pre_norm_language_model_learns_plain_text(tmp_path, toy, precision):
    lines = [f"{word} one two three four five" for word in "abcdefghijklmnopqrst"]
    (tmp_path / "text").write_text("\n".join([*lines, "z " * 200]))
    settings = {key: value for key, value in toy.items() if key not in ("source", "target")}
    settings |= {"task": "generate", "model.pre_norm": True, "data.train": [str(tmp_path / "text")]}
    run(tmp_path / "run", settings | {"schedule.updates": 60, "precision": precision})
    result = sut_runtime.load(tmp_path / "run").generate("c one two", temperature=0)["results"][0]
    assert (result["text"], result["finish_reason"]) == (" three four five", "stop")


@pytest.mark.parametrize(
    ("part", "prefix"), [("gate", ("encoder.gate", "decoder.gate")), ("embeddings", "embeddings")]
)
def test_fine_tuning_an_import_can_freeze_all_but_one_part(
    tmp_path, toy, conformance_model, part, prefix
):
    settings = {"init": str(conformance_model), "train_only": part, "data.train": toy["data.train"]}
    before, after = (
        weights(conformance_model),
        run(tmp_path / "run", settings | {"schedule.updates": 2}),
    )
    changed = {name for name in before if not torch.equal(before[name], after[name])}
    assert changed == {name for name in before if name.startswith(prefix)}


def test_a_gate_and_more_steps_can_be_added_to_a_model_without_halting(tmp_path, toy):
    run(tmp_path / "fixed", toy | {"depth.gate_width": 0, "depth.steps": 2})
    assert (
        sut_runtime.load(tmp_path / "fixed").translate("dog", halting_threshold=0)[
            "halting_threshold"
        ]
        is None
    )
    settings = {
        "init": str(tmp_path / "fixed"),
        "data.train": toy["data.train"],
        "schedule.updates": 2,
    }
    run(tmp_path / "gated", settings | {"depth.gate_width": 4, "depth.steps": 5})
    model = sut_runtime.load(tmp_path / "gated")
    assert [model.translate("dog", halting_threshold=t)["usage"]["mean_steps"] for t in (0, 1)] == [
        1,
        5,
    ]


def test_adams_second_moment_decays_as_the_recipe_says(tmp_path, toy):
    moments = []
    for beta in (0.9, 0.99):
        run(tmp_path / str(beta), toy | {"schedule.updates": 1, "schedule.adam_beta2": beta})
        moments.append(TrainingState.load(tmp_path / str(beta)).optimiser["adam"]["state"][0])
    assert moments[0]["exp_avg_sq"].any()
    torch.testing.assert_close(
        moments[0]["exp_avg_sq"], 10 * moments[1]["exp_avg_sq"], atol=0, rtol=1e-4
    )


def test_worse_weights_do_not_replace_the_best(tmp_path, toy):
    best = run(tmp_path / "run", toy)
    state = TrainingState.load(tmp_path / "run")
    state.best_loss = 0.0
    state.save(tmp_path / "run")
    torch.testing.assert_close(
        run(tmp_path / "run", toy | {"schedule.updates": 5}), best, rtol=0, atol=0
    )
    assert TrainingState.load(tmp_path / "run").update == 5


@pytest.mark.parametrize(("rate", "worse"), [(0.002, False), (3.0, True)])
def test_a_fine_tune_warns_if_it_ends_worse_than_it_began(tmp_path, toy, caplog, rate, worse):
    run(tmp_path / "base", toy)
    settings = {"init": str(tmp_path / "base"), "data.train": toy["data.train"]}
    settings |= {"schedule.matrix_rate": rate, "schedule.other_rate": rate}
    for updates in (3, 4):  # the second resumes
        caplog.clear()
        run(
            tmp_path / "tuned",
            settings | {"schedule.updates": updates, "schedule.warmup_updates": 1},
        )
        assert ("is worse than" in caplog.text) == worse


def test_a_refused_start_leaves_no_folder_in_the_way(tmp_path, toy):
    plain = toy | {"task": "generate", "source": None, "target": None}
    plain["data.train"] = [str(tmp_path / "text")]
    (tmp_path / "text").write_text("".join(f"the dog sees {n} cats\n" for n in range(50)))
    with pytest.raises(SutError, match="for translators"):
        run(tmp_path / "run", plain | {"data.quote_share": 0.5})
    assert run(tmp_path / "run", plain)


def test_a_run_is_not_resumed_with_other_settings_data_or_a_bad_state(tmp_path, toy):
    out = tmp_path / "run"
    run(out, toy)
    with pytest.raises(SutError, match=r"has loss\.dropout = 0\.0"):
        run(out, toy | {"loss.dropout": 0.3})
    with pytest.raises(SutError, match="other data"):
        run(out, toy | {"data.train": [str(write_pairs(tmp_path, name="other", seed=4))]})
    torch.save({"format_version": 2}, out / STATE_FILE)
    with pytest.raises(SutError, match="newer than this release"):
        run(out, toy)
    (out / STATE_FILE).write_bytes(b"PK")
    with pytest.raises(SutError, match="damaged"):
        run(out, toy)


@pytest.mark.parametrize(
    ("change", "complaint"),
    [
        ({"schedule.updats": 3}, r"did you mean 'schedule\.updates'"),
        ({"model.top_k": 9}, r"model\.top_k is larger"),
        ({"init": "en-de"}, "together with init"),
        ({"target": None}, "--source and --target"),
        ({"depth.gate_width": 0, "train_only": "gate"}, "there is none"),
        ({"depth.steps": 1, "train_only": "gate"}, "there is none"),
        ({"depth.gate_width": 0, "loss.step_price": 0.1}, "there is none"),
        ({"loss.drawn_share": 0, "loss.step_price": 0.1}, "drawn_share above 0"),
        ({"schedule.other_rate": 1e30}, "diverged"),
    ],
)
def test_a_wrong_recipe_is_explained(tmp_path, toy, change, complaint):
    with pytest.raises(SutError, match=complaint):
        run(tmp_path / "run", toy | change)


def test_tsv_and_aligned_files_read_alike_gzipped_or_saved_on_windows(tmp_path):
    (tmp_path / "a.tsv.gz").write_bytes(
        gzip.compress("\ufeffone\teins\r\n\r\nbig\tgroß\r\n".encode())
    )
    (tmp_path / "a.en").write_text("one\nbig")
    (tmp_path / "a.de").write_bytes("eins\rgroß\r".encode())
    expected = [Line("one", "eins"), Line("big", "groß")]
    assert read_corpus("translate", [str(tmp_path / "a.tsv.gz")]) == expected
    assert read_corpus("translate", [str(tmp_path / "a.en")], [str(tmp_path / "a.de")]) == expected


@pytest.mark.parametrize(
    ("content", "partner", "complaint"),
    [
        (b"a\tb\nno tab\n", None, "line 2: expected source TAB target"),
        (b"a\tb\nc\td\ne\t \n", None, "line 3: one side"),
        (b"a\tb\ngro\xdf\tbig\n", None, "line 2: not UTF-8"),
        (gzip.compress(b"a\tb\n" * 99, mtime=0)[:-12], None, "ended before"),
        (b"\n", None, "no text"),
        (b"a\nb\n", b"c\n", "partner ends after line 1"),
    ],
)
def test_a_bad_line_is_reported_with_its_number(tmp_path, content, partner, complaint):
    (tmp_path / "data").write_bytes(content)
    (tmp_path / "partner").write_bytes(partner or b"")
    with pytest.raises(SutError, match=complaint):
        read_corpus(
            "translate", [str(tmp_path / "data")], [str(tmp_path / "partner")] if partner else []
        )


@pytest.mark.parametrize(("last", "warned"), [("No.\tNein.", True), ("No tab here.", False)])
def test_pairs_given_to_a_language_model_are_kept_with_a_warning(tmp_path, caplog, last, warned):
    path = tmp_path / "text.txt"
    path.write_text(f"Yes.\tJa.\n\n{last}\n")
    assert read_corpus("generate", [str(path)]) == [Line("", "Yes.\tJa."), Line("", last)]
    assert ("looks like TSV pairs" in caplog.text) == warned


def test_the_cross_entropy_and_its_gradient_are_torchs():
    logits, targets = (30 * torch.randn(9, 40)).requires_grad_(), torch.randint(40, (9,))
    ours, likelihood = smoothed_cross_entropy(logits, targets, 0.1)
    theirs = functional.cross_entropy(logits, targets, label_smoothing=0.1, reduction="none")
    upstream = torch.rand(9)
    torch.testing.assert_close(ours, theirs)
    torch.testing.assert_close(
        likelihood, -functional.cross_entropy(logits, targets, reduction="none")
    )
    torch.testing.assert_close(
        *(torch.autograd.grad(loss, logits, upstream) for loss in (ours, theirs))
    )
