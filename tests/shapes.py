"""Strategies for awkward model shapes."""

from hypothesis import strategies as st

from sut_kernels.shapes import ModelShape, StackShape


@st.composite
def stack_shapes(draw):
    attention_experts, ff_experts = draw(st.integers(1, 7)), draw(st.sampled_from([1, 3, 5, 19]))
    pre_norm = draw(st.booleans())
    return StackShape(
        vocab_size=draw(st.sampled_from([17, 64, 301])),
        max_positions=96,
        width=draw(st.sampled_from([48, 80, 21, 32])),
        steps=draw(st.integers(1, 4)),
        heads=draw(st.integers(1, 3)),
        head_width=draw(st.sampled_from([12, 16, 5, 40])),
        attention_experts=attention_experts,
        attention_top_k=min(draw(st.integers(1, 5)), attention_experts),
        ff_experts=ff_experts,
        ff_top_k=min(draw(st.integers(1, 3)), ff_experts),
        ff_width=draw(st.sampled_from([48, 7, 80])),
        router_width=draw(st.sampled_from([48, 0, 9])),
        gate_width=draw(st.sampled_from([16, 48, 3, 0])),
        pre_norm=pre_norm,
        final_norm=pre_norm and draw(st.booleans()),
        gate_norm=draw(st.booleans()),
    )


@st.composite
def model_shapes(draw):
    decoder = draw(stack_shapes())
    encoder = draw(st.one_of(stack_shapes(), st.just(decoder), st.none()))
    return ModelShape(
        encoder=encoder,
        decoder=decoder,
        activation=draw(st.sampled_from(["gelu", "relu"])),
        scale_embeddings=draw(st.booleans()),
        add_positions=draw(st.booleans()),
        tie_source_embedding=encoder == decoder and draw(st.booleans()),
        tie_output_embedding=draw(st.booleans()),
    )
