"""What is particular to pretrained mixtures of experts. `test_families` checks their tokens."""

import dataclasses
import re
import shutil

import pytest
import safetensors.torch
import torch
import transformers

import sut_runtime
from sut_kernels.spec import TopK
from sut_runtime import SutError
from sut_runtime.checkpoints.folder import open_folder
from sut_runtime.engine.messages import Sequence
from tests.families.tiny import edit_json
from tests.models import make_engine, random_reference, rotary_spec

SMALL = {"dtype": "float32", "max_batch": 4, "cache_tokens": 256}
GREEDY = {"temperature": 0, "ignore_eos": True, "max_tokens": 3}
LAYER = "model.layers.1"


@pytest.fixture
def copied(chat_model, tmp_path):
    return lambda variant: shutil.copytree(chat_model(variant), tmp_path / variant)


def test_a_trace_has_the_experts_that_transformers_chooses_in_each_layer(chat_model):
    folder = chat_model("qwen3_moe")
    reply = sut_runtime.load(folder, **SMALL).generate("The red dog", trace=True, **GREEDY)
    inputs, outputs = (reply["results"][0][side] for side in ("input_tokens", "output_tokens"))
    ids = torch.tensor([[token["id"] for token in inputs + outputs[:-1]]])
    theirs = transformers.AutoModelForCausalLM.from_pretrained(folder)
    logits = torch.stack(theirs(ids, output_router_logits=True).router_logits, dim=1)
    expected = logits.topk(3).indices[:, :, None].tolist()  # by position, layer and router
    assert [token["experts"] for token in inputs[1:] + outputs] == expected
    assert all(token["halts"] == [] for token in outputs)


def mixture(experts, top_k):
    routing = TopK(experts=experts, top_k=top_k, router_width=0)
    return random_reference(rotary_spec(ff_width=400, routing=routing))


def test_drafts_and_a_reused_prefix_change_no_bit_and_only_rows_that_ran_are_counted():
    engine = make_engine(mixture(5, 3), "native", "int8")
    fields = {"max_tokens": 60, "min_tokens": 61, "shares_cache": True}
    first = Sequence(id=0, prompt_ids=[*range(10, 30)], **fields)
    (plain,) = engine.run([first])
    counts = engine.take_assignments()["decoder.feed_forward"]
    assert (len(counts), sum(counts)) == (5, (20 + 60) * 2 * 3)  # positions, layers and choices
    (again,) = engine.run([first])
    assert (again.reused_tokens, again.output) == (16, plain.output)
    assert sum(engine.take_assignments()["decoder.feed_forward"]) == (4 + 60) * 2 * 3
    (drafted,) = engine.run([dataclasses.replace(first, drafts=True)])
    assert drafted.draft_work.kept
    assert drafted.output == plain.output


def test_a_doubtful_proposal_is_not_made_where_its_row_would_need_more_experts():
    """The last two tokens occur earlier in the prompt, which is a lookup's weakest match."""
    prompt = [10, 11, 12, 13, 14, 10, 11]
    sequence = Sequence(id=0, prompt_ids=prompt, max_tokens=2, min_tokens=3, drafts=True)
    every, few = (make_engine(mixture(n, 2), "native").run([sequence])[0] for n in (2, 40))
    assert every.draft_work.proposed > 0
    assert few.draft_work is None


@pytest.mark.parametrize(
    ("variant", "tensor", "shape"),
    [
        ("granite", f"{LAYER}.block_sparse_moe.input_linear.weight", [5, 112, 48]),
        ("granite", f"{LAYER}.block_sparse_moe.output_linear.weight", [5, 48, 56]),
        ("mixtral", f"{LAYER}.block_sparse_moe.experts.4.w2.weight", [48, 56]),
        ("qwen3_moe", f"{LAYER}.mlp.experts.10.up_proj.weight", [20, 48]),
    ],
)
def test_a_transposed_matrix_is_refused_by_its_published_name(copied, variant, tensor, shape):
    path = copied(variant) / "model.safetensors"
    tensors = safetensors.torch.load(path.read_bytes())
    safetensors.torch.save_file(tensors | {tensor: tensors[tensor].mT.contiguous()}, path)
    with pytest.raises(SutError, match=f"{tensor} has shape .* not {re.escape(str(shape))}"):
        sut_runtime.load(path.parent, **SMALL)


def test_qwens_published_form_of_a_config_is_read(copied):
    folder = copied("qwen3_moe")
    published = {"num_local_experts": None, "num_experts": 11, "norm_topk_prob": True}
    edit_json(folder / "config.json", **published)
    routing = open_folder(folder).spec.decoder.block.feed_forward.routing
    assert (routing.experts, routing.top_k, routing.normalised) == (11, 3, True)


@pytest.mark.parametrize(
    ("variant", "changes", "cause"),
    [
        ("granite", {"num_experts_per_tok": 6}, "num_experts_per_tok is larger than the number"),
        ("granite", {"logits_scaling": 0}, "logits_scaling must be greater than 0"),
        ("mixtral", {"sliding_window": 512}, "sliding_window shorter than the context"),
        ("mixtral", {"num_local_experts": 10**6}, "num_local_experts must be at most 512"),
        ("qwen3_moe", {"mlp_only_layers": [0]}, "mlp_only_layers is not supported"),
        ("qwen3_moe", {"decoder_sparse_step": 2}, "decoder_sparse_step must be 1"),
    ],
)
def test_what_is_not_supported_is_refused_by_name(copied, variant, changes, cause):
    folder = copied(variant)
    edit_json(folder / "config.json", **changes)
    with pytest.raises(SutError, match=cause):
        open_folder(folder)
