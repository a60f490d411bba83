ARG BASE=python:3.11-slim-bookworm

FROM ${BASE} AS build
ARG TORCH_INDEX=https://download.pytorch.org/whl/cpu
ENV PATH=/opt/fairsum/bin:$PATH
WORKDIR /src
COPY requirements/runtime.txt requirements/
# torch goes first, or PyPI's build would bring several GB of CUDA libraries.
# hadolint cannot see that the constraint file pins it.
# hadolint ignore=DL3013
RUN python -m venv /opt/fairsum \
    && pip install --no-cache-dir --no-deps --index-url "$TORCH_INDEX" \
        --constraint requirements/runtime.txt torch \
    && pip install --no-cache-dir --requirement requirements/runtime.txt \
    && python -c "import torch; assert torch.version.cuda is None, 'not a CPU build of torch'"
COPY . .
RUN pip install --no-cache-dir --no-deps . && pip check

FROM ${BASE}
COPY --from=build /opt/fairsum /opt/fairsum
# A new Docker volume takes its owner from the folder that it is mounted on.
RUN groupadd --gid 10001 fairsum \
    && useradd --no-log-init --uid 10001 --gid 10001 --home-dir /var/lib/fairsum fairsum \
    && install -d -o 10001 -g 10001 /var/lib/fairsum /outbox
ENV PATH=/opt/fairsum/bin:$PATH
# By number, so that Kubernetes can tell that it is not root.
USER 10001:10001
WORKDIR /var/lib/fairsum
ENTRYPOINT ["fairsum"]
CMD ["--help"]
