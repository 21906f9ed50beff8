# docker build -t sut-serve .                       the CPU image
# docker build -t sut-serve:cuda --target cuda .    the GPU image
# docs/docker.md has the arguments.

# Debian, with `python` 3.11 or newer, its headers and its venv module.
ARG BASE_IMAGE=python:3.12-slim-bookworm

FROM $BASE_IMAGE AS base
ENV PATH=/opt/sut/bin:$PATH \
    PIP_DISABLE_PIP_VERSION_CHECK=1

FROM base AS build
# Debian drops superseded versions, so pinning them would break the build.
# hadolint ignore=DL3008
RUN apt-get update \
    && apt-get install -y --no-install-recommends g++ \
    && rm -rf /var/lib/apt/lists/*
WORKDIR /src
COPY . .
RUN pip wheel --no-cache-dir --no-deps --wheel-dir /wheels . \
    && python -m venv /opt/sut

FROM build AS install-cpu
ARG TORCH_INDEX=https://download.pytorch.org/whl/cpu
# The import fails the build if the native backend did not compile.
RUN pip install --no-cache-dir --no-deps --index-url "$TORCH_INDEX" torch==2.13.0 \
    && pip install --no-cache-dir -c constraints.txt "$(echo /wheels/*.whl)[moses]" \
    && python -P -c "import sut_kernels.native"

FROM build AS install-cuda
# With no index this is pip's own torch, which is built for CUDA 13 and needs driver 580.
ARG TORCH_INDEX
# hadolint ignore=DL3013
RUN pip install --no-cache-dir ${TORCH_INDEX:+--index-url "$TORCH_INDEX"} torch==2.13.0 \
    && pip install --no-cache-dir -c constraints.txt "$(echo /wheels/*.whl)[moses]" \
    && python -P -c "import sut_kernels.native, triton"

FROM base AS runtime
RUN useradd --uid 10001 --create-home sut \
    && install -d -o sut /models
# Baked models get a cache outside the volume, which would hide them, and the hub is not asked.
ARG BAKE_MODELS
ARG BAKED_HOME=${BAKE_MODELS:+/opt/baked}
ENV HF_HOME=${BAKED_HOME:-/home/sut/.cache/huggingface} \
    HF_HUB_OFFLINE=${BAKE_MODELS:+1} \
    SUT_HOST=0.0.0.0 \
    SUT_PORT=8000
# Hugging Face's cache, and Triton's.
VOLUME /home/sut
WORKDIR /models
EXPOSE 8000
# A first start downloads 1.1 GB. The start period ends as soon as a check passes.
HEALTHCHECK --interval=15s --timeout=5s --start-period=30m \
    CMD ["python", "-P", "-m", "sut_server.probe"]
ENTRYPOINT ["sut"]
CMD ["serve"]

FROM runtime AS cuda
# Triton compiles a small launcher at run time.
# hadolint ignore=DL3008
RUN apt-get update \
    && apt-get install -y --no-install-recommends gcc libc6-dev \
    && rm -rf /var/lib/apt/lists/*
COPY --from=install-cuda /opt/sut /opt/sut
ARG BAKE_MODELS
ARG HF_ENDPOINT
# hadolint ignore=SC2086
RUN --mount=type=secret,id=hf_token \
    [ -z "$BAKE_MODELS" ] || HF_HUB_OFFLINE=0 HF_TOKEN_PATH=/run/secrets/hf_token sut pull $BAKE_MODELS
# GKE mounts the driver there, and does not tell the loader.
ENV SUT_DEVICE=cuda \
    LD_LIBRARY_PATH=/usr/local/nvidia/lib64
USER 10001

FROM runtime AS cpu
COPY --from=install-cpu /opt/sut /opt/sut
ARG BAKE_MODELS
ARG HF_ENDPOINT
# hadolint ignore=SC2086
RUN --mount=type=secret,id=hf_token \
    [ -z "$BAKE_MODELS" ] || HF_HUB_OFFLINE=0 HF_TOKEN_PATH=/run/secrets/hf_token sut pull $BAKE_MODELS
USER 10001
