"""Strategies for awkward specs, with the features in any combination."""

import dataclasses

from hypothesis import strategies as st

from sut_kernels import spec


@st.composite
def routings(draw):
    experts = draw(st.sampled_from([1, 3, 5, 7, 19]))
    top_k = min(draw(st.integers(1, 5)), experts)
    width, normalised = draw(st.sampled_from([(48, True), (0, True), (9, False), (0, False)]))
    return spec.TopK(experts=experts, top_k=top_k, router_width=width, normalised=normalised)


ROUTING = routings() | st.none()
RELATIVE = st.builds(spec.Relative, st.sampled_from([63, 1, 3]))
BUCKETS = st.builds(spec.BucketBias, buckets=st.sampled_from([4, 10]), max_distance=st.just(9))


@st.composite
def stacks(draw):
    head_width = draw(st.sampled_from([12, 16, 5, 40, 72]))
    attention = spec.Attention(
        heads=draw(st.integers(1, 3)),
        head_width=head_width,
        scale=draw(st.sampled_from([head_width**-0.5, 0.5])),
        bias=draw(st.booleans()),
        positions=draw(RELATIVE | BUCKETS | st.none()),
        routing=draw(ROUTING),
    )
    feed_forward = spec.FeedForward(
        width=draw(st.sampled_from([48, 7, 80])),
        activation=draw(st.sampled_from(["gelu", "gelu_tanh", "relu", "swish"])),
        gated=draw(st.booleans()),
        bias=draw(st.booleans()),
        routing=draw(ROUTING),
    )
    norm = spec.Norm(
        kind=draw(st.sampled_from(["layer", "rms"])),
        epsilon=draw(st.sampled_from([1e-5, 0.1])),
        placement=draw(st.sampled_from(["post", "pre"])),
    )
    layers, loops = draw(st.sampled_from([(1, 4), (2, 1), (1, 2), (3, 1), (1, 1), (1, 3), (2, 2)]))
    gates = st.builds(
        spec.Mixture, gate_width=st.sampled_from([16, 48, 3]), gate_norm=st.booleans()
    )
    sinusoids = st.builds(spec.Sinusoids, first_position=st.integers(0, 2), endpoint=st.booleans())
    return spec.Stack(
        vocab_size=draw(st.sampled_from([17, 64, 301])),
        max_positions=96,
        width=draw(st.sampled_from([48, 80, 21, 32])),
        block=spec.Block(norm=norm, self_attention=attention, feed_forward=feed_forward),
        layers=layers,
        loops=loops,
        embedding_scale=draw(st.sampled_from([7.0, 1.0])),
        positions=draw(sinusoids | st.none()),
        final_norm=draw(st.booleans()),
        halting=draw(gates) if layers == 1 and draw(st.integers(0, 3)) < 3 else None,
    )


@st.composite
def rotary_stacks(draw):
    stack, head_width = draw(stacks()), draw(st.sampled_from([12, 64, 6, 40]))
    group, block = draw(st.sampled_from([1, 3, 2, 7])), stack.block
    attention = spec.Attention(
        heads=group * draw(st.integers(1, 2)),
        head_width=head_width,
        scale=head_width**-0.5,
        bias=draw(st.booleans()),
        positions=spec.Rotary(frequencies=tuple(0.7**i for i in range(head_width // 2))),
        group=group,
        head_norm=draw(st.booleans()),
    )
    placement = draw(st.sampled_from(["pre", "sandwich"]))
    routing = block.feed_forward.routing if placement == "pre" else None
    block = spec.Block(
        norm=dataclasses.replace(block.norm, placement=placement),
        self_attention=attention,
        feed_forward=dataclasses.replace(block.feed_forward, routing=routing),
    )
    exits = stack.loops > 1 and draw(st.booleans())
    return dataclasses.replace(stack, block=block, halting=spec.Exit() if exits else stack.halting)


@st.composite
def language_model_specs(draw):
    special = draw(st.sampled_from([(1, 2, None, ()), (0, 0, None, (3, 9)), (4, 2, 1, (16,))]))
    return spec.ModelSpec(
        encoder=None,
        decoder=draw(rotary_stacks()),
        special_tokens=spec.SpecialTokens(
            **dict(zip(("start", "end", "pad", "other_ends"), special, strict=True))
        ),
        tie_output_embedding=draw(st.booleans()),
        w8a16=draw(st.booleans()),
    )


@st.composite
def model_specs(draw):
    decoder = draw(stacks())
    encoder = draw(st.one_of(stacks(), st.just(decoder), st.none()))
    tied = encoder == decoder and draw(st.booleans())
    if encoder is not None:
        block = decoder.block
        cross = dataclasses.replace(block.self_attention, positions=None, routing=draw(ROUTING))
        decoder = dataclasses.replace(
            decoder, block=dataclasses.replace(block, cross_attention=cross)
        )
    start, end, pad = draw(st.sampled_from([(2, 2, 1), (0, 1, 0), (16, 0, 16), (3, 11, 5)]))
    return spec.ModelSpec(
        encoder=encoder,
        decoder=decoder,
        special_tokens=spec.SpecialTokens(start=start, end=end, pad=pad),
        tie_source_embedding=tied,
        tie_output_embedding=draw(st.booleans()),
        logit_bias=draw(st.booleans()),
    )


@st.composite
def neighbour_specs(draw):
    """Exits after layers, and each part of the simplified block."""
    model = draw(model_specs())
    stack, layers = model.decoder, draw(st.sampled_from([3, 2]))
    dense = {k: dataclasses.replace(p, routing=None) for k, p in stack.block.sublayers.items()}
    block, changes = dataclasses.replace(stack.block, **dense), {}
    if model.encoder is None:
        flags = {name: draw(st.booleans()) for name in ("projects_values", "shaped", "skip")}
        attention = dataclasses.replace(block.self_attention, **flags)
        block = spec.Block(
            norm=dataclasses.replace(block.norm, placement="pre"),
            self_attention=attention,
            feed_forward=dataclasses.replace(block.feed_forward, gain=draw(st.booleans())),
            parallel=draw(st.booleans()),
        )
        changes["width"] = attention.width
    if model.encoder is not None or draw(st.booleans()):
        changes |= {"layers": layers, "loops": 1, "halting": spec.LayerExit()}
    return dataclasses.replace(model, decoder=dataclasses.replace(stack, block=block, **changes))
